from pcbias._base.environment import quieten  # noqa: F401  # moved
