from pcbias._base.terminal import positive  # noqa: F401  # moved
