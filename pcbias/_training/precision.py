from pcbias._training.device import (
    apply_precision,  # noqa: F401  # moved
    autocast,  # noqa: F401  # moved
    default_arithmetic,  # noqa: F401  # moved
    layout,  # noqa: F401  # moved
)
