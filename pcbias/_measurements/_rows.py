from pcbias._measurements._snapshot import KEYS  # noqa: F401  # moved
