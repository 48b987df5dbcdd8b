from pcbias._data.choices import Choices  # noqa: F401  # moved
