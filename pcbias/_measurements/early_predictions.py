"""Which training examples each member has right, at log-spaced steps early in training.

Much of the order is settled within the first epoch, where `predictions` has no record. Every
classifier that pcbias trains records this table, but no member is trained again for lack of it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pcbias._conditions.condition import Condition
from pcbias._measurements._cadence import LOG_STEPS, Cadence, Moment
from pcbias._measurements._declaration import measurement
from pcbias._measurements._probe import Columns, Probe, Setup, Sizes, Stack
from pcbias._measurements._stored import exploded
from pcbias._measurements._timetable import Timetable
from pcbias._store.meanings import list_of
from pcbias._store.schemas import per_step

EARLY = "early_predictions"
_MOST = 10  # Records.
_WIDEST = 2.5  # The greatest ratio between the steps of two records.


def early_steps(condition: Condition, timetable: Timetable) -> list[int]:
    """As many steps as add under a tenth to the time of training, and none that ends an epoch.

    A record is a pass over the training split. That is a quarter of an epoch's work in a non-linear
    network, and a sixth or less in a linear one, whose layers are multiplied together first.
    """
    per_epoch = timetable.steps_in(1)
    count = min(_MOST, timetable.epochs // (2 if condition.linear else 3))
    last = max(1, per_epoch * (1.5 if count > _MOST / 2 else 1 / _WIDEST))
    steps = np.geomspace(max(1, last / _WIDEST ** (count - 1)), last, count).round().astype(int)
    return sorted(set(steps.tolist()) - set(timetable.ends))


@dataclass(frozen=True)
class _AtSteps(Cadence):
    steps: frozenset[int]

    def includes(self, moment: Moment) -> bool:
        return moment.step in self.steps


@measurement(steps="log")
class EarlyPredictions(Probe):
    schema = per_step(
        "member and recorded step early in training",
        list_of(pa.bool_(), "correct", "Whether it gets each training example right"),
    )

    @staticmethod
    def bytes_per_reading(sizes: Sizes) -> float:
        return sizes.data.train / 8

    @staticmethod
    def tidy(files: Iterable[pa.Table], condition: Condition) -> Iterator[pa.Table]:
        return exploded(files, ["correct"], example=0)

    def __init__(self, setup: Setup, cadence: Cadence) -> None:
        if cadence == LOG_STEPS:  # A sweep that asks for the table must get a row.
            steps = early_steps(setup.condition, setup.timetable) or [0]
            cadence = _AtSteps("steps", "log", frozenset(steps))
        super().__init__(setup, cadence)

    def read(self, moment: Moment, stack: Stack) -> Iterator[Columns]:
        import torch

        correct = self._setup.margins(stack.shifted_logits(self._setup.x["train"])) > 0
        yield {"correct": torch.from_numpy(np.packbits(correct.cpu().numpy(), axis=1))}

    def _finish(self, columns: Columns) -> Columns:
        examples = len(self._setup.y["train"])
        return columns | {"correct": np.unpackbits(columns["correct"], 1, examples).view(bool)}
