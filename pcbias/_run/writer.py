from pcbias._run.head import Head as ResultWriter  # noqa: F401  # moved
