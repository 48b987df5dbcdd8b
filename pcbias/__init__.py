"""Sweeps that measure the order in which ensembles of networks learn their examples.

The names in `__all__` are public. Modules whose names start with an underscore are not.
"""

import importlib
from typing import TYPE_CHECKING

from pcbias import _built_in  # noqa: F401  # It lists the parts, which all else asks for.
from pcbias._base.errors import Error, InputError
from pcbias._base.version import VERSION as __version__
from pcbias._conditions.data import Data
from pcbias._conditions.grid import Grid
from pcbias._data.transforms import transform
from pcbias._models.user import network
from pcbias._sweep.sweep import Sweep
from pcbias._training.losses import loss
from pcbias._training.optimisers.own import optimizer
from pcbias._training.samplers.curriculum import curriculum
from pcbias._training.samplers.own import sampler
from pcbias._training.samplers.prune import prune

# These need numpy, Arrow or torch, so each is imported when it is first used.
_LAZY = {
    "Recorder": "_recorder.recorder",
    "Results": "_results",
    "Snapshot": "_measurements._snapshot",
    "TrainingSplit": "_data.training_split",
    "experiment": "analysis._claims.experiment",
    "measurement": "_measurements._declaration",
}

if TYPE_CHECKING:
    from pcbias._data.training_split import TrainingSplit
    from pcbias._measurements._declaration import measurement
    from pcbias._measurements._snapshot import Snapshot
    from pcbias._recorder.recorder import Recorder
    from pcbias._results import Results
    from pcbias.analysis._claims.experiment import experiment
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'pcbias' has no attribute {name!r}")
        return getattr(importlib.import_module(f"pcbias.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Data",
    "Error",
    "Grid",
    "InputError",
    "Recorder",
    "Results",
    "Snapshot",
    "Sweep",
    "TrainingSplit",
    "__version__",
    "curriculum",
    "experiment",
    "loss",
    "measurement",
    "network",
    "optimizer",
    "prune",
    "sampler",
    "transform",
]
