from pcbias._base.terminal import say, table, warn  # noqa: F401  # moved
