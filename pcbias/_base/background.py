from pcbias._base.interruption import in_background  # noqa: F401  # moved
