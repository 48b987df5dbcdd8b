from pcbias._base.errors import Unsaveable  # noqa: F401  # moved
