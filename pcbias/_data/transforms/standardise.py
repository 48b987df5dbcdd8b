from pcbias._data.standardise import standardise  # noqa: F401  # moved
