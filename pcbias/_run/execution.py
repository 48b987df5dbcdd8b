"""What both executors are told."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pcbias._run.ensemble import PlannedEnsemble

# Work on an ensemble whose members are all stored. Its second argument calls a function with some
# arguments, in another process if there is one.
FollowUp = Callable[[PlannedEnsemble, Callable[..., Any]], object]


@dataclass(frozen=True)
class Execution:
    """A run's options. None of them changes its members' results."""

    inline: bool
    checkpoint_every: float  # Seconds.
    patience: float  # Seconds to wait when no worker takes a trial.
    neighbours: bool | None = None  # None leaves it to the sweep and the size of the data.
