"""What a model must give for a sweep to plan it and train it.

A sweep is planned, and a store is read, without torch. So a model imports it only to build a
network.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from pcbias._conditions.condition import DEFAULT_EXPERIMENT, LEARNING_TABLES, Condition
from pcbias._conditions.part import Part
from pcbias._conditions.rules import Rule, Setting, Value
from pcbias._data.dataset import Outline
from pcbias._data.prepare import Prepared, Preparer

if TYPE_CHECKING:
    from pcbias._store.schemas import BlockResults

DEPTH = Setting(
    2,
    Rule(int, "a whole number from 1 to 1000", lambda v: 1 <= v <= 1000),
    "Layers, counting the output",
)


class Trainer(Protocol):
    """Trains a block of members. One that is ever `between_epochs` must be `Resumable` too."""

    between_epochs: bool  # Whether it can give a checkpoint now.

    def __iter__(self) -> Iterator[float]:
        """Train, and keep yielding the share of the work that is done."""

    def results(self) -> "BlockResults": ...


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
        return self.weight_bytes * (1 + self.condition.part("optimizer").slots(self.condition))

    @abstractmethod
    def stack(self, on_gpu: bool) -> int:
        """How many members train together."""

    @abstractmethod
    def gpu_share(self, members: int) -> float:
        """The part of a card that a block asks for. With 0 it trains on a CPU."""


@dataclass(frozen=True, eq=False, repr=False)
class Model(Part):
    """Its function makes the trainer. `Classifier`'s makes a network, and shares one trainer."""

    kind = "model"
    supplied = 0

    _: KW_ONLY
    listed_before: str = "init"
    # The general settings and the kinds of part that apply to it, besides those of the data.
    takes: frozenset[str] = frozenset()
    recipe: Mapping[str, Value] = field(default_factory=dict)  # Defaults of its own.
    # Values that its ids leave out, where those aren't the settings' own defaults.
    unstated: Mapping[str, Value] = field(default_factory=dict)
    # Its settings in their stored form, where they can be given in several.
    normalised: Callable[[dict[str, Any]], dict[str, Any]] = lambda settings: settings
    cost: Callable[[Condition, Outline | None], Cost] = lambda *_: NotImplemented
    # Arrays that the head prepares, and the trainer finds in `Prepared.extras`.
    extras: Callable[[Condition, Preparer], dict[str, np.ndarray]] = lambda *_: {}
    # Whether it trains on prepared examples. The settings of the data apply only if it does.
    uses_data: Callable[[Condition], bool] = lambda _: True
    along_pcs: Callable[[Condition], bool] = lambda _: False  # Whether its inputs are the top PCs.
    dtype: str | None = None  # If `precision` has no say in it.
    records: tuple[str, ...] = LEARNING_TABLES  # The tables that every member has rows in.
    experiment: str = DEFAULT_EXPERIMENT  # What the report shows, unless a sweep names another.

    classifier: bool = False  # Whether pcbias trains it to give each example a class.
    layers: str = ""  # "dense" or "convolutional", for a chain of layers that the fast steps know.
    linear: bool = False
    compact: bool = False  # Whether its layers, without their activations, make one matrix.

    def trainer(
        self,
        condition: Condition,
        data: Prepared | None,
        members: Sequence[int],
        device: str = "cpu",
        measurements: Sequence[Any] = (),
    ) -> Trainer:
        return self.function(condition, data, members)
