from pcbias._models.trained import trained_network  # noqa: F401  # moved
