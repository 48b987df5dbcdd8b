from pcbias._cli.run import find_sweep as find  # noqa: F401  # moved
