from pcbias._base.interruption import terminable  # noqa: F401  # moved
