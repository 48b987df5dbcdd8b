"""What measurements have in common: when they are called, their checkpoints and their rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pcbias._data.prepare import Prepared
from pcbias._spec.settings import Condition
from pcbias._store.schemas import build
from pcbias._training.record import Keys
from pcbias._training.steps.learner import Learner


@dataclass(frozen=True)
class Setup:
    """A block's surroundings. The tensors are by split, and on its device."""

    condition: Condition
    data: Prepared
    x: dict[str, Tensor]
    y: dict[str, Tensor]
    steps_per_epoch: int

    def on_device(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.x["train"].device)


class Measure:
    """Reads a learner and changes nothing in it. Records stay on the device until the end."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._records: list[dict[str, Any]] = []
        self._carried: dict[str, Tensor] = {}  # Whatever else a resumed run needs.

    def after_step(self, step: int, learner: Learner) -> None:
        """Called before the first step too."""

    def after_epoch(self, epoch: int, learner: Learner) -> None:
        """Called before the first epoch too."""

    def state(self) -> Any:
        return [self._records, self._carried]

    def restore(self, state: Any) -> None:
        self._records = state[0]
        self._carried = {key: t.to(self._setup.x["train"].device) for key, t in state[1].items()}

    def table(self, name: str, rows: list[int], keys: Keys) -> pa.Table:
        columns = self._finish({key: self._column(key, rows) for key in self._records[0]})
        epoch = -(-columns["step"] // self._setup.steps_per_epoch)
        return build(name, len(epoch), **keys.repeated(len(self._records)), epoch=epoch, **columns)

    def _due(self, step: int) -> bool:
        """Steps 0, 1, 2, 4, 8… and the last."""
        last = self._setup.steps_per_epoch * self._setup.condition.epochs
        return step & (step - 1) == 0 or step == last

    def _add(self, **columns: Tensor | float) -> None:
        """A row for each member. A tensor's first axis is the member, and a number is for all."""
        self._records.append(columns)

    def _finish(self, columns: dict[str, Any]) -> dict[str, Any]:
        """Work that is best done once, on all the rows."""
        return columns

    def _column(self, key: str, rows: list[int]) -> np.ndarray:
        values = [record[key] for record in self._records]
        if not isinstance(values[0], Tensor):
            return np.tile(values, len(rows))
        return torch.stack([value.cpu()[rows] for value in values], 1).flatten(0, 1).numpy()
