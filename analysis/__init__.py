"""Statistics and figures. They read a store, and need neither the datasets nor torch.

The names in `__all__` are public.
"""

from pcbias.analysis._read.scores import scores
from pcbias.analysis._stats.loc import Estimate, fastest_loc, loc_between_halves, networks_needed

__all__ = ["Estimate", "fastest_loc", "loc_between_halves", "networks_needed", "scores"]
