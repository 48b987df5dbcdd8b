from pcbias._data.inputs import (
    Inputs,  # noqa: F401  # moved
    Splits,  # noqa: F401  # moved
    rescaled_spectrum,  # noqa: F401  # moved
)
