from pcbias.analysis._claims.findings import Finding, white_already  # noqa: F401  # moved
