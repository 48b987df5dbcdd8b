"""Statistics, claims and figures. They read a store, and need neither the datasets nor torch.

The names in `__all__` are public.
"""

from pcbias.analysis._claims.claim import Claim, above, below, near
from pcbias.analysis._claims.evidence import Evidence, StoredEnsemble
from pcbias.analysis._claims.outputs import Picture, Table
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._stats.loc import Estimate, fastest_loc, loc_between_halves, networks_needed
from pcbias.analysis._tables.scores import scores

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
