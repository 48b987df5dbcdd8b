"""One run's records, epoch by epoch, whether its model returns logits or probabilities.

An untrained network's logits can all lie between 0 and 1, so one epoch doesn't show which they are.
So the outputs are recorded under each reading (softmax, sigmoid, logits) until an epoch rules it
out, and the first that is left is stored. Logits leave that range as soon as a network learns.
"""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.condition import Condition
from pcbias._data.dataset import Dataset
from pcbias._measurements._probe import Keys
from pcbias._training.outputs import by_class, sum_to_one
from pcbias._training.record import SplitRecorder, learning_tables


class Reading(NamedTuple):
    """A kind of output: whether some rows could be of that kind, and how to get their logits."""

    allows: Callable[[Tensor], bool]
    logits: Callable[[Tensor], Tensor]


def _of_a_softmax(p: Tensor) -> bool:
    """A log may have kept only a few decimals."""
    steps = (s for s in (0.1, 0.01, 0.001) if ((p / s - (p / s).round()).abs() < 1e-3).all())
    return sum_to_one(p, next(steps, 0))


# A probability that has rounded to 0 or 1 gets a large logit, and not an infinite one.
_FLOAT = torch.finfo(torch.float32)
SOFTMAX = Reading(_of_a_softmax, lambda p: p.clamp_min(_FLOAT.tiny).log())
SIGMOID = Reading(lambda p: not ((p < 0) | (p > 1)).any(), lambda p: p.logit(_FLOAT.eps))
LOGITS = Reading(lambda _: True, lambda z: z)
_STATED = {"logits": [LOGITS], "probabilities": [SOFTMAX, SIGMOID]}


def readings_of(outputs: str | None) -> list[Reading]:
    """The readings that the argument `outputs` allows, the most specific first."""
    if outputs not in (None, *_STATED):
        raise unknown("kind of outputs", outputs, _STATED)
    return [SOFTMAX, SIGMOID, LOGITS] if outputs is None else _STATED[outputs]


class History:
    def __init__(
        self, condition: Condition, dataset: Dataset, order: list[int], readings: list[Reading]
    ) -> None:
        """`order` has the model's outputs in the order of the dataset's classes."""
        self.epoch = -1
        self._order, identity = order, torch.eye(len(order))
        labels = {"train": dataset.y_train, "test": dataset.y_test}
        ys = {split: torch.tensor(y) for split, y in labels.items() if len(y)}
        targets = {split: identity[:, y] for split, y in ys.items()}
        self._by_reading = {
            reading: {s: SplitRecorder(s, ys[s], targets[s], condition) for s in ys}
            for reading in readings
        }
        self._sizes = {split: len(y) for split, y in ys.items()}
        self._last: dict[str, Tensor] = {}
        self._test_labels = torch.tensor(dataset.y_test).long()
        self.not_finite: list[int] = []  # The test examples with no finite loss, at this epoch.

    @property
    def is_guessed_sigmoid(self) -> bool:
        """Whether the outputs are taken for a sigmoid's, and could be logits."""
        return list(self._by_reading) == [SIGMOID, LOGITS]

    @property
    def train_loss(self) -> float:
        """At the latest epoch."""
        return float(self._splits["train"].losses[-1][0])

    def add(self, outputs: dict[str, Tensor]) -> None:
        """The next epoch's [examples, outputs] on each split, starting with epoch 0."""
        # A row that isn't finite mustn't change how the others are read.
        finite = [rows[rows.amax(1).isfinite()] for rows in outputs.values()]
        left = {r: own for r, own in self._by_reading.items() if all(map(r.allows, finite))}
        if not left:
            raise InputError(
                "The model's outputs aren't all between 0 and 1, so they aren't probabilities. "
                "Leave out outputs=. Log-probabilities are read as logits."
            )
        self._by_reading, self._last, self.epoch = left, outputs, self.epoch + 1
        for reading, recorders in left.items():
            for split, recorder in recorders.items():
                logits = by_class(reading.logits(outputs[split]))[:, self._order]
                if split == "test":
                    losses = cross_entropy(logits, self._test_labels, reduction="none")
                    self.not_finite = (~losses.isfinite()).nonzero()[:, 0].tolist()
                    logits[self.not_finite] = torch.nan  # A wrong answer, with an unknown margin.
                recorder.record(logits.T.contiguous()[None])

    def add_no_answers(self) -> None:
        """In place of an epoch 0 that wasn't logged. Logits of zero tie, and so count as wrong."""
        self.epoch += 1
        for recorders in self._by_reading.values():
            for split, recorder in recorders.items():
                recorder.record(torch.zeros(1, len(self._order), self._sizes[split]))

    def hold_until(self, epoch: int) -> None:
        """Repeat the last record, since a network that has stopped training keeps its answers."""
        while self.epoch < epoch:
            self.add(self._last)

    def tables(self, id: str) -> dict[str, pa.Table]:
        """As member 0 of this condition. The store gives the run its number."""
        return learning_tables(self._splits.values(), [0], Keys(id, [0]), None)

    @property
    def _splits(self) -> dict[str, SplitRecorder]:
        return next(iter(self._by_reading.values()))
