from pcbias._run.tryout import rehearse  # noqa: F401  # moved
