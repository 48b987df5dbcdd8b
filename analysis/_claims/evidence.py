from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble, Unscored, scale_of  # noqa: F401  # moved
