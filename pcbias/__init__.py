"""Sweeps that measure the order in which ensembles of networks learn their examples.

The names in `__all__` are public. Modules whose names start with an underscore are not.
"""

from pcbias._errors import Error, InputError
from pcbias._source import Data
from pcbias._sweep import Grid, Sweep
from pcbias._version import VERSION as __version__

__all__ = ["Data", "Error", "Grid", "InputError", "Sweep", "__version__"]
