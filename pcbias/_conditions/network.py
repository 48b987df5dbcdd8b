from pcbias._models.user import (
    Network,  # noqa: F401  # moved
    network,  # noqa: F401  # moved
)
