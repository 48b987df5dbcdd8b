from pcbias._data.transforms import (
    Transform,  # noqa: F401  # moved
    transform,  # noqa: F401  # moved
)
