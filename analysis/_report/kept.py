from pcbias.analysis._report.user_experiments import assess_and_keep  # noqa: F401  # moved
