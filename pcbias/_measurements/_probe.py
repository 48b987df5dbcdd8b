"""What probes have in common: when they are called, their checkpoints and their rows.

Shapes: M members, K classes, q inputs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from pcbias._conditions.settings import Condition
from pcbias._data.prepare import Prepared
from pcbias._store.schemas import build

if TYPE_CHECKING:
    from torch import Tensor, nn

    from pcbias._training.steps.learner import Learner


@dataclass(frozen=True)
class Setup:
    """The block that a probe reads. The tensors are by split, and on the block's device."""

    condition: Condition
    data: Prepared
    x: dict[str, "Tensor"]
    y: dict[str, "Tensor"]
    steps_per_epoch: int
    members: Sequence[int]
    networks: Sequence["nn.Module"]  # As users know them. They are up to date between epochs.
    diverged: Mapping[int, str]  # By member, so far.
    seen: np.ndarray | None = None  # Under `holdout`: whether each member trains on a row [M, n].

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

    def repeated(self, times: int) -> dict[str, Any]:
        return {"condition": self.condition, "member": np.repeat(self.members, times)}


class Probe:
    """Reads a learner and changes nothing in it. Records stay on the device until the end."""

    schema: pa.Schema

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._records: list[dict[str, Any]] = []
        self._carried: dict[str, Tensor] = {}  # Whatever else a resumed run needs.

    def after_step(self, step: int, learner: "Learner") -> None:
        """Called before the first step too, and at least at the steps that `reads_at` names."""

    def reads_at(self, step: int) -> bool:
        return self._due(step)

    def after_epoch(self, epoch: int, learner: "Learner") -> None:
        """Called before the first epoch too."""

    def rehearse(self, learner: "Learner") -> None:
        """Called on the head, on an untrained network, so that a fault shows before training."""

    def state(self) -> Any:
        return [self._records, self._carried]

    def restore(self, state: Any) -> None:
        self._records = state[0]
        self._carried = {key: t.to(self._setup.x["train"].device) for key, t in state[1].items()}

    def table(self, rows: list[int], keys: Keys) -> pa.Table:
        """The records of the members at these places in the block."""
        columns = self._finish({key: self._column(key, rows) for key in self._records[0]})
        epoch = -(-columns["step"] // self._setup.steps_per_epoch)
        repeated = keys.repeated(len(self._records))
        return build(self.schema, len(epoch), **repeated, epoch=epoch, **columns)

    def _due(self, step: int) -> bool:
        """Steps 0, 1, 2, 4, 8… and the last."""
        last = self._setup.steps_per_epoch * self._setup.condition.epochs
        return step & (step - 1) == 0 or step == last

    def _add(self, **columns: "Tensor | float") -> None:
        """A row for each member. A tensor's first axis is the member, and a number is for all."""
        self._records.append(columns)

    def _finish(self, columns: dict[str, Any]) -> dict[str, Any]:
        """Work that is best done once, on all the rows."""
        return columns

    def _column(self, key: str, rows: list[int]) -> np.ndarray:
        values = [record[key] for record in self._records]
        if np.isscalar(values[0]):
            return np.tile(values, len(rows))
        by_member = np.stack([value.cpu()[rows].numpy() for value in values], 1)
        return by_member.reshape(-1, *by_member.shape[2:])
