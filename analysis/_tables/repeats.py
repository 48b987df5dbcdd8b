from pcbias.analysis._tables.members import REPEATED, without_repeats  # noqa: F401  # moved
