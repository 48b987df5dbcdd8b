from pcbias._data.loading import default_name as title  # noqa: F401  # moved
