"""The figures, by subject."""

from pcbias.analysis._figures import plots as parts  # noqa: F401  # moved
