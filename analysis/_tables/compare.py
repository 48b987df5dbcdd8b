from pcbias.analysis._stats.loc import Change, change  # noqa: F401  # moved
from pcbias.analysis._tables.derived.comparisons import (  # noqa: F401  # moved
    MOST_CORRELATED,
    at_accuracy,
    shared_accuracy,
)
