"""The family seam: what a kind of model must give for a sweep to plan it and train it.

A sweep is planned without torch, so a family imports it only when it is asked for a trainer.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from pcbias._conditions.settings import Condition
from pcbias._data.dataset import Outline
from pcbias._data.prepare import Prepared, Preparer
from pcbias._measurements._measurement import Measurement
from pcbias._store.schemas import BlockResults


class Trainer(Protocol):
    """Trains a block of members. One that is ever `between_epochs` must be `Resumable` too."""

    between_epochs: bool  # Whether it can give a checkpoint now.

    def __iter__(self) -> Iterator[float]:
        """Train, and keep yielding the share of the work that is done."""

    def results(self) -> BlockResults: ...


@runtime_checkable
class Resumable(Protocol):
    def checkpoint(self) -> bytes: ...
    def restore(self, checkpoint: bytes) -> None: ...


@dataclass(frozen=True)
class Cost(ABC):
    """Rough sizes of one member. They order the work, size blocks and weight the progress bar."""

    condition: Condition
    outline: Outline | None

    @property
    def data(self) -> Outline:
        assert self.outline is not None
        return self.outline

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.condition.rows_seen(self.data.train) / self.condition.batch_size)

    @property
    @abstractmethod
    def steps(self) -> int: ...

    @property
    @abstractmethod
    def seconds(self) -> float:
        """On one core."""

    @property
    @abstractmethod
    def memory(self) -> float:
        """Bytes that one member can't do without."""

    @property
    def shared_memory(self) -> float:
        """Bytes that a block needs besides, however many its members are."""
        return 0

    @property
    @abstractmethod
    def disk(self) -> float:
        """Bytes in the tables that every member has rows in."""

    @property
    @abstractmethod
    def weight_bytes(self) -> float: ...

    @property
    def checkpoint_bytes(self) -> float:
        c = self.condition
        return self.weight_bytes * (3 if c.optimizer == "adamw" else 2 if c.momentum else 1)

    @abstractmethod
    def stack(self, on_gpu: bool) -> int:
        """How many members train together."""

    @abstractmethod
    def gpu_share(self, members: int) -> float:
        """The part of a card that a block asks for. With 0 it trains on a CPU."""


class Family(ABC):
    """`data` is None for a condition that uses none."""

    cost: type[Cost]

    @abstractmethod
    def validate(self, condition: Condition, data: Outline | None) -> None:
        """Raise an InputError if the condition can't be trained on this data."""

    def warnings(self, conditions: Sequence[Condition], data: Outline) -> Iterator[str]:
        """About a sweep's conditions on one dataset."""
        return iter(())

    def try_out(
        self,
        conditions: Sequence[Condition],
        data: Outline,
        rows: Callable[[Condition], np.ndarray],
    ) -> Iterator[str]:
        """Run code that may be faulty on a few of its `rows`. Raise, or yield warnings."""
        return iter(())

    def extras(self, condition: Condition, preparer: Preparer) -> dict[str, np.ndarray]:
        """Arrays that the head prepares, and the trainer finds in `Prepared.extras`."""
        return {}

    @abstractmethod
    def trainer(
        self,
        condition: Condition,
        data: Prepared | None,
        members: Sequence[int],
        device: str,
        measurements: Sequence[Measurement],
    ) -> Trainer: ...


def whitening_warning(condition: Condition, data: Outline) -> str | None:
    """For a model that trains on all the whitened features."""
    n, q = data.train, math.prod(data.shape)
    if condition.whitened and n <= q and not 0 < condition.whiten_rank < n - 1:
        return (
            f"{data.name} has {n:,} training examples in {q:,} dimensions, so whitening "
            f"makes them nearly orthogonal. Cap the rank, say with --set whiten_rank={n // 5 + 1}."
        )
    return None


def too_few_pcs(key: str, wanted: int, data: Outline) -> str | None:
    if wanted > min(data.train - 1, math.prod(data.shape)) > 0:
        return f"{data.name} has fewer PCs than {key}={wanted}, so all of them are used."
    return None
