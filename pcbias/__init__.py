"""Sweeps that measure the order in which ensembles of networks learn their examples.

The names in `__all__` are public. Modules whose names start with an underscore are not.
"""

from typing import TYPE_CHECKING

from pcbias._base.errors import Error, InputError
from pcbias._base.version import VERSION as __version__
from pcbias._spec.data import Data
from pcbias._sweep import Grid, Sweep

if TYPE_CHECKING:
    from pcbias._run.recorder import Recorder
else:

    def __getattr__(name: str) -> type:
        if name != "Recorder":
            raise AttributeError(f"module 'pcbias' has no attribute {name!r}")
        from pcbias._run.recorder import Recorder  # It needs torch, which takes seconds to import.

        return Recorder


__all__ = ["Data", "Error", "Grid", "InputError", "Recorder", "Sweep", "__version__"]
