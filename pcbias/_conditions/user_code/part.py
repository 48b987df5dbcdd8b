from pcbias._conditions.part import Part  # noqa: F401  # moved
