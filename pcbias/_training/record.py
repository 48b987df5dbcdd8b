"""What is recorded of a block of members as they train, apart from how they are trained.

Each recorder keeps arrays whose first axis is the member, and makes rows of the members asked for.
"""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pcbias._settings import Condition
from pcbias._tables import build
from pcbias._training.learner import mean_loss


class SplitRecorder:
    """Verdicts, curves and per-example statistics on one split, after every epoch."""

    def __init__(self, split: str, y: Tensor, targets: Tensor, condition: Condition) -> None:
        self._split, self._y, self._targets = split, y, targets  # [n], and one-hot [K, n]
        self._condition = condition
        self._correct: list[np.ndarray] = []  # [M, n] for each epoch
        self.losses: list[np.ndarray] = []  # [M] for each epoch
        self._sums: Tensor | float = 0.0  # Of p, p² and the margin, [3, M, n]
        self._el2n = torch.empty(0)

    def record(self, logits: Tensor) -> None:
        """Take the logits [M, K, n] of the next epoch, starting with epoch 0."""
        epoch = len(self._correct)
        label = self._y.expand(len(logits), 1, -1)
        rivals = logits.scatter(1, label, -math.inf).amax(1)
        margin = logits.gather(1, label)[:, 0] - rivals
        self._correct.append((margin > 0).cpu().numpy())  # A tie is not a correct answer.
        self.losses.append(mean_loss(logits, self._targets, self._condition.loss).cpu().numpy())
        if epoch == 0:
            return
        probabilities = logits.softmax(1)
        p = probabilities.gather(1, label)[:, 0].double()
        self._sums += torch.stack([p, p * p, margin.double()])
        if epoch == math.ceil(self._condition.epochs / 10):
            self._el2n = (probabilities - self._targets).square().sum(1).sqrt()

    def state(self) -> list[Any]:
        history = (torch.from_numpy(np.stack(each)) for each in (self._correct, self.losses))
        return [*history, self._sums, self._el2n]

    def restore(self, state: list[Any]) -> None:
        self._correct, self.losses = (list(each.numpy()) for each in state[:2])
        self._sums, self._el2n = (each.to(self._y.device) for each in state[2:])

    def tables(self, rows: list[int], keys: "Keys", steps_per_epoch: int) -> dict[str, pa.Table]:
        assert isinstance(self._sums, Tensor)
        correct = np.stack(self._correct, axis=1)[rows]  # [M, epochs + 1, n]
        members, records, n = correct.shape
        p, p_squared, margin = (self._sums[:, rows] / (records - 1)).cpu().numpy()
        epoch = np.tile(np.arange(records), members)
        by_epoch = {**keys.repeated(records), "split": self._split, "epoch": epoch}
        return {
            "predictions": build(
                "predictions", len(epoch), **by_epoch, correct=correct.reshape(-1, n)
            ),
            "curves": build(
                "curves",
                len(epoch),
                **by_epoch,
                step=epoch * steps_per_epoch,
                loss=np.stack(self.losses, axis=1)[rows].ravel(),
                accuracy=correct.mean(axis=2).ravel(),
            ),
            "accessibility": build(
                "accessibility",
                members * n,
                **keys.repeated(n),
                split=self._split,
                example=np.tile(np.arange(n), members),
                label=np.tile(self._y.cpu().numpy(), members),
                accessibility=correct[:, 1:].mean(axis=1).ravel(),
                confidence=p.ravel(),
                variability=np.sqrt(np.maximum(p_squared - p * p, 0)).ravel(),
                margin=margin.ravel(),
                el2n=self._el2n[rows].cpu().numpy().ravel(),
            ),
        }


class Keys:
    """The two columns that every row of a measurement starts with."""

    def __init__(self, condition: str, members: list[int]) -> None:
        self._condition, self._members = condition, members

    def repeated(self, times: int) -> dict[str, Any]:
        return {"condition": self._condition, "member": np.repeat(self._members, times)}
