"""The protocol of all measurements. A probe reads a block of networks as they train.

Shapes: M members, K classes, q inputs, n examples.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa

from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.calling import seeded
from pcbias._data.dataset import Outline, example_shape
from pcbias._data.prepare import Prepared, Preparer
from pcbias._measurements._cadence import LAST, Cadence, Moment
from pcbias._measurements._timetable import Timetable
from pcbias._store.schemas import STEP_KEYS, build

if TYPE_CHECKING:
    from torch import Tensor, nn


Columns = dict[str, Any]


class Stack(Protocol):
    """What a probe may read of a block's networks, all at once and in eval mode."""

    def logits(self, x: "Tensor") -> "Tensor":
        """[M, K, n], from rows x [n, q]."""

    def shifted_logits(self, x: "Tensor") -> "Tensor":
        """The same, perhaps with a constant added to each example's. It can be quicker."""

    def compact(self) -> "Tensor":
        """The product of the layers [M, K, q], with any activations left out."""

    def jacobian(self, x: "Tensor") -> "Tensor":
        """For networks with no compact matrix: the logits' mean derivative in x, as [M, K, q]."""

    def layers(self) -> list["Tensor"]:
        """A dense network's weights [M, out, in], first layer first."""

    def features(self, x: "Tensor") -> "Tensor":
        """The input of a non-linear network's last layer [M, n, width]."""


class Sizes(Protocol):
    """What a probe's use of the disk is estimated from."""

    @property
    def condition(self) -> Condition: ...
    @property
    def data(self) -> Outline: ...
    @property
    def weight_bytes(self) -> float: ...


@dataclass(frozen=True)
class Setup:
    """The block that a probe reads. The tensors are by split, and on the block's device."""

    condition: Condition
    data: Prepared
    x: dict[str, "Tensor"]
    y: dict[str, "Tensor"]
    timetable: Timetable
    members: Sequence[int]
    networks: Sequence["nn.Module"]  # As users know them. They share the stack's weights.
    diverged: Mapping[int, str]  # By member. Training adds to it at the end of each epoch.
    # From training logits, the lead of each example's label over the next class [M, n].
    margins: Callable[["Tensor"], "Tensor"]
    seen: np.ndarray | None = None  # Whether each member trains on a row [M, n]. None if all do.

    @property
    def last(self) -> Moment:
        return self.timetable.moment(self.timetable.steps)

    @property
    def data_id(self) -> str:
        return self.data.data_id

    def inputs(self, split: str) -> "Tensor":
        """A copy, with each example in its own shape."""
        return self.x[split].reshape(-1, *example_shape(self.data.shape)).clone()

    def labels(self, split: str) -> "Tensor":
        return self.y[split].clone()

    def one_hot(self) -> "Tensor":
        """The training labels [n, K], in float64."""
        y = self.y["train"]
        return y.new_zeros(len(y), self.data.classes).scatter_(1, y[:, None], 1).double()


class Keys:
    """The two columns that every row of a measurement starts with."""

    def __init__(self, condition: str, members: list[int]) -> None:
        self.condition, self.members = condition, members

    def __getitem__(self, part: slice) -> "Keys":
        return Keys(self.condition, self.members[part])

    def repeated(self, times: int) -> Columns:
        return {"condition": self.condition, "member": np.repeat(self.members, times)}


class Probe:
    """A built-in measurement is a subclass with a `schema` and a `read`, under `@measurement`.

    A user's function is called by the subclass `SnapshotProbe`. The static methods are asked on
    the head, with no network. Records stay on the device until `table` is called.
    """

    schema: ClassVar[pa.Schema]
    # A measurement that needs no network names the tables that it fills, and has `in_advance`.
    tables_in_advance: ClassVar[tuple[str, ...]] = ()

    @staticmethod
    def in_advance(preparer: Preparer, condition: Condition) -> dict[str, pa.Table]:
        raise NotImplementedError

    @staticmethod
    def suits(condition: Condition) -> bool:
        return condition.classifier

    @staticmethod
    def cadence_under(condition: Condition, asked: Cadence) -> Cadence:
        return asked

    @staticmethod
    def extras(condition: Condition, preparer: Preparer) -> dict[str, np.ndarray]:
        """Arrays that the head prepares, and the probe finds in `setup.data.extras`."""
        return {}

    @staticmethod
    def bytes_per_reading(sizes: Sizes) -> float:
        """For one member. Small tables leave it at 0."""
        return 0.0

    @staticmethod
    def tidy(files: Iterable[pa.Table], condition: Condition) -> Iterable[pa.Table]:
        """From a condition's stored files to the rows that `Results.table` gives."""
        return files

    def __init__(self, setup: Setup, cadence: Cadence) -> None:
        self._setup, self._cadence = setup, self.cadence_under(setup.condition, cadence)
        self._records: list[Columns] = []
        self._carried: dict[str, Tensor] = {}  # Any other state that a resumed run needs.
        modules = (module for network in setup.networks for module in network.modules())
        self._with_buffers = [module for module in modules if list(module.buffers(recurse=False))]

    def read(self, moment: Moment, stack: Stack) -> Iterable[Columns]:
        """Each dict is a row for every member. A tensor's first axis is M; a number is for all."""
        raise NotImplementedError

    def rehearse(self, stack: Stack) -> None:
        """Called on an untrained network that is then discarded, so that a fault shows early."""

    def needs(self, moment: Moment) -> bool:
        """Whether to call `observe` then. Otherwise the fused kernel takes many steps in a call."""
        return self._cadence.includes(moment)

    def observe(self, moment: Moment, stack: Stack) -> None:
        """Called at least at each moment that it `needs`, and at the end of each epoch."""
        if self._cadence.includes(moment):
            with self._leaving_training_alone(moment):
                when = {"epoch": moment.epoch, "step": moment.step}
                self._records += [when | row for row in self.read(moment, stack)]

    def state(self) -> Any:
        """For a checkpoint, so tensors and plain values alone."""
        return [self._records, self._carried]

    def restore(self, state: Any) -> None:
        self._records = state[0]
        self._carried = {key: t.to(self._setup.x["train"].device) for key, t in state[1].items()}

    def table(self, rows: list[int], keys: Keys) -> pa.Table:
        """The records of the members at these places in the block."""
        columns = self._finish({key: self._column(key, rows) for key in self._records[0]})
        columns |= keys.repeated(len(self._records))
        return build(self._table_schema(), len(columns["step"]), **columns)

    def _finish(self, columns: Columns) -> Columns:
        """Work that is quicker done once, on all the rows."""
        return columns

    def _table_schema(self) -> pa.Schema:
        """A table of the trained network alone gains `epoch` and `step` at any other cadence."""
        return self.schema if self._cadence == LAST else pa.unify_schemas([STEP_KEYS, self.schema])

    def _column(self, key: str, rows: list[int]) -> np.ndarray:
        values = [record[key] for record in self._records]
        if np.isscalar(values[0]):
            return np.tile(values, len(rows))
        by_member = np.stack([value.cpu()[rows].numpy() for value in values], 1)
        return by_member.reshape(-1, *by_member.shape[2:])

    @contextlib.contextmanager
    def _leaving_training_alone(self, moment: Moment) -> Iterator[None]:
        """Even in eval mode, a user's network may update its buffers or draw random numbers."""
        with contextlib.ExitStack() as undo:
            if not moment.ends_epoch:  # The next epoch seeds the generators anew.
                undo.enter_context(seeded(0))
            for module in self._with_buffers:
                for name, buffer in list(module.named_buffers(recurse=False)):
                    undo.callback(setattr, module, name, buffer)
                    setattr(module, name, buffer.clone())
            yield
