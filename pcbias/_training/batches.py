"""An epoch's batches, gathered and augmented on the device that holds the data."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from pcbias._conditions.condition import Condition
from pcbias._data.prepare import Prepared
from pcbias._training.samplers import Order
from pcbias._training.seeds import Seeds


class Batches:
    """Each member has its own order, flips and crops. They go to the device as an epoch starts.

    Batches have one size, since an example in a short one would weigh more than the others. An
    epoch's last batch is filled with its first rows.
    """

    def __init__(
        self, x: Tensor, y: Tensor, data: Prepared, condition: Condition, order: Order
    ) -> None:
        self._x, self._y, self._classes, self._shape = x, y, data.classes, data.shape
        self._condition, self._order = condition, order
        self._augmented = condition.flip or condition.crop > 0

    def rows(self, epoch: int, seeds: Sequence[Seeds]) -> np.ndarray:
        """Each member's order [M, rows]."""
        size = math.prod(self._sizes(epoch))
        return np.stack([np.resize(self._order.rows(each, epoch), size) for each in seeds])

    def epoch(self, epoch: int, seeds: Sequence[Seeds]) -> Iterator[tuple[Tensor, Tensor]]:
        """Inputs [M, B, q] and targets [M, K, B]. Each batch overwrites the last."""
        x, members = self._x, len(seeds)
        if self._sizes(epoch)[0] == 1 and self._order.each_row_once and not self._augmented:
            # A full batch needs no shuffling, so use the data in place.
            yield x.expand(members, -1, -1), self._one_hot(self._y[None]).expand(members, -1, -1)
        else:
            yield from self.gather(**self.draw(epoch, seeds))

    def draw(self, epoch: int, seeds: Sequence[Seeds]) -> dict[str, Tensor]:
        """What is random in an epoch: `rows` [steps, M, B], and any `moves` [steps, M, B, 3]."""
        c, drawn = self._condition, {"rows": self.rows(epoch, seeds)}
        steps, batch = self._sizes(epoch)
        if self._augmented:
            drawn["moves"] = np.stack(
                [s.moves(epoch, steps * batch, c.flip, c.crop) for s in seeds]
            )
        return {name: self._by_step(values, batch) for name, values in drawn.items()}

    def gather(self, rows: Tensor, moves: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """The batches of any of the steps that `draw` gave. It never waits for the device."""
        x, (steps, members, batch) = self._x, rows.shape
        labels = self._y.index_select(0, rows.flatten()).view(-1, batch)
        targets = self._one_hot(labels).unflatten(0, (steps, members))
        buffer = x.new_empty(members * batch, x.shape[1])
        for step, own in enumerate(rows.flatten(1)):
            inputs = torch.index_select(x, 0, own, out=buffer)
            if moves is not None:
                inputs = _moved(inputs.view(-1, *self._shape), moves[step].flatten(0, 1))
            yield inputs.view(members, -1, x.shape[1]), targets[step]

    def _one_hot(self, y: Tensor) -> Tensor:
        return self._x.new_zeros(len(y), self._classes, y.shape[1]).scatter_(1, y[:, None], 1)

    def _sizes(self, epoch: int) -> tuple[int, int]:
        """A whole epoch's steps, and the rows in each."""
        rows = self._order.size_in(epoch)
        batch = min(self._condition.batch_size, rows)
        return math.ceil(rows / batch), batch

    def _by_step(self, values: np.ndarray, batch: int) -> Tensor:
        steps = values.reshape(len(values), -1, batch, *values.shape[2:]).swapaxes(0, 1)
        return torch.from_numpy(np.ascontiguousarray(steps)).to(self._x.device)


def _moved(images: Tensor, moves: Tensor) -> Tensor:
    """Images [n, C, H, W], each shifted and then mirrored as its row of `Seeds.moves` says."""
    _, channels, height, width = images.shape
    down, across, mirrored = moves[:, :, None].unbind(1)
    rows = torch.arange(height, device=images.device) + down
    columns = torch.arange(width, device=images.device)
    columns = torch.where(mirrored > 0, width - 1 - columns, columns) + across
    row, column = rows.clamp(0, height - 1), columns.clamp(0, width - 1)
    source = (width * row[:, :, None] + column[:, None]).flatten(1)
    outside = ((row != rows)[:, :, None] | (column != columns)[:, None]).flatten(1)
    moved = images.flatten(2).gather(2, source[:, None].expand(-1, channels, -1))
    return moved.masked_fill_(outside[:, None], 0)
