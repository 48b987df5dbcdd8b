"""Statistics and figures. They read a store, and need neither the datasets nor torch.

The names in `__all__` are public.
"""

from pcbias.analysis._loc import Estimate, fastest_loc, loc_between_halves, networks_needed
from pcbias.analysis._scores import scores

__all__ = ["Estimate", "fastest_loc", "loc_between_halves", "networks_needed", "scores"]
