from pcbias._models.deep_lda.training import _SCHEMA  # noqa: F401  # moved
