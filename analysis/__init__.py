"""Statistics, claims and figures. They read a store, and need neither the datasets nor torch.

The names in `__all__` are public.
"""

from pcbias.analysis._claims.claim import Claim, above, below, near
from pcbias.analysis._claims.outputs import Picture, Table
from pcbias.analysis._stats.interval import Estimate, Interval
from pcbias.analysis._stats.loc import fastest_loc, loc_between_halves, networks_needed
from pcbias.analysis._tables.derived.scores import scores
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble

__all__ = [
    "Claim",
    "Estimate",
    "Evidence",
    "Interval",
    "Picture",
    "StoredEnsemble",
    "Table",
    "above",
    "below",
    "fastest_loc",
    "loc_between_halves",
    "near",
    "networks_needed",
    "scores",
]
