"""What is recorded of a block of members as they train, apart from how they are trained.

Each recorder keeps arrays whose first axis is the member, and makes rows of the members asked for.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pcbias._conditions.condition import Condition
from pcbias._measurements._probe import Keys
from pcbias._store.schemas import build
from pcbias._training.criterion import Criterion

_UNPACKED = 2**22  # The most answers that are unpacked from bits to bytes at once, for Arrow.


class SplitRecorder:
    """Which examples are correct, the curves and per-example statistics, on one split."""

    def __init__(
        self,
        split: str,
        y: Tensor,
        targets: Tensor,
        condition: Condition,
        seen: np.ndarray | None = None,
    ) -> None:
        """With `seen` [M, n], a member's curves and statistics are of its own rows alone."""
        self._seen = seen
        self._seen_rows = None if seen is None else torch.from_numpy(seen).to(y.device)
        self._split, self._y, self._targets = split, y, targets  # [n], and one-hot [K, n]
        self._condition = condition
        # Cross-entropy needs no call, since the confidence is made from it.
        self._criterion = None if condition.part("loss").softmax else Criterion(condition)
        # Flat indices are several times quicker than gather and scatter along the classes.
        self._own_places = y * len(y) + torch.arange(len(y), device=y.device)
        self._not_own = torch.zeros_like(targets).masked_fill_(targets > 0, -math.inf)
        self._sums = torch.empty(0)  # Of p, p² and the margin, [3, M, n]
        self._el2n = torch.empty(0)
        self._records = 0
        self._reserve(members=0)

    @property
    def losses(self) -> np.ndarray:
        """[epochs so far, M]"""
        return self._losses[: self._records]

    def margins(self, logits: Tensor) -> Tensor:
        return self._own(logits) - (logits + self._not_own).amax(1)

    def record(self, logits: Tensor) -> None:
        """Take the logits [M, K, n] of the next epoch, starting with epoch 0."""
        epoch, self._records = self._records, self._records + 1
        if epoch == 0:
            self._reserve(len(logits))
        margin = self.margins(logits)
        correct = (margin > 0).cpu().numpy()  # A tie is not a correct answer.
        self._correct[epoch] = np.packbits(correct, axis=1)
        log_p = self._own(logits.log_softmax(1))
        if self._criterion:
            loss = self._criterion.mean(logits, self._y, self._seen_rows)
        elif self._seen_rows is None:
            loss = -log_p.mean(1)
        else:
            loss = -log_p.masked_fill(~self._seen_rows, 0).sum(1) / self._seen_rows.sum(1)
        self._losses[epoch] = loss.cpu().numpy()
        if epoch == 0:
            self._sums = logits.new_zeros(3, *margin.shape, dtype=torch.float64)
            return
        p = log_p.exp().double()
        self._sums[0] += p
        self._sums[1].addcmul_(p, p)
        self._sums[2] += margin
        if epoch == math.ceil(self._condition.epochs / 10):
            self._el2n = (logits.softmax(1) - self._targets).square().sum(1).sqrt()

    def state(self) -> list[Any]:
        history = (torch.tensor(each[: self._records]) for each in (self._correct, self._losses))
        return [*history, self._sums, self._el2n]

    def restore(self, state: list[Any]) -> None:
        self._records, members = state[1].shape
        self._reserve(members)
        self._correct[: self._records], self.losses[:] = (each.numpy() for each in state[:2])
        self._sums, self._el2n = (each.to(self._y.device) for each in state[2:])

    def tables(
        self, rows: list[int], keys: Keys, ends: Sequence[int] | None
    ) -> dict[str, pa.Table]:
        members, records, n = len(rows), self._records, len(self._y)
        predictions, accuracy, accessibility = [], [], []
        packed, at_once = self._correct[:records].swapaxes(0, 1), max(1, _UNPACKED // (records * n))
        for part in (slice(first, first + at_once) for first in range(0, members, at_once)):
            correct = np.unpackbits(packed[rows[part]], 2, n).view(bool)  # [M, epochs + 1, n]
            epoch = np.tile(np.arange(records), len(correct))
            by_epoch = {**keys[part].repeated(records), "split": self._split, "epoch": epoch}
            flat = correct.reshape(-1, n)
            predictions.append(build("predictions", len(epoch), **by_epoch, correct=flat))
            accuracy.append(self._accuracy(packed[rows[part]], rows[part]).ravel())
            accessibility.append(correct[:, 1:].sum(1, np.int32).ravel() / (records - 1))
        p, p_squared, margin = (self._sums[:, rows] / (records - 1)).cpu().numpy()
        epoch = np.tile(np.arange(records), members)
        by_epoch = {**keys.repeated(records), "split": self._split, "epoch": epoch}
        scores = {
            "accessibility": np.concatenate(accessibility),
            "confidence": p.ravel(),
            "variability": np.sqrt(np.maximum(p_squared - p * p, 0)).ravel(),
            "margin": margin.ravel(),
            "el2n": self._el2n[rows].cpu().numpy().ravel(),
        }
        if self._seen is not None:
            scores = {
                key: np.ma.array(v, mask=~self._seen[rows].ravel()) for key, v in scores.items()
            }
        return {
            "predictions": pa.concat_tables(predictions),
            "curves": build(
                "curves",
                len(epoch),
                **by_epoch,
                step=ends and np.take(ends, epoch),
                loss=self.losses.T[rows].ravel(),
                accuracy=np.concatenate(accuracy),
            ),
            "accessibility": build(
                "accessibility",
                members * n,
                **keys.repeated(n),
                split=self._split,
                example=np.tile(np.arange(n), members),
                label=np.tile(self._y.cpu().numpy(), members),
                **scores,
            ),
        }

    def _accuracy(self, packed: np.ndarray, rows: list[int]) -> np.ndarray:
        """From these members' answers [M, epochs + 1, bytes]."""
        if self._seen is None:
            return np.bitwise_count(packed).sum(axis=2) / len(self._y)
        seen = self._seen[rows][:, None]
        return np.bitwise_count(packed & np.packbits(seen, axis=2)).sum(axis=2) / seen.sum(axis=2)

    def _reserve(self, members: int) -> None:
        """Room for every epoch. Small arrays kept among large temporary ones fragment the heap."""
        shape = self._condition.epochs + 1, members
        self._correct = np.zeros((*shape, math.ceil(len(self._y) / 8)), np.uint8)  # A bit each.
        self._losses = np.zeros(shape)

    def _own(self, values: Tensor) -> Tensor:
        """From values [M, K, n], each example's at its own label."""
        return values.flatten(1).index_select(1, self._own_places)


def learning_tables(
    recorders: Iterable[SplitRecorder], rows: list[int], keys: Keys, ends: Sequence[int] | None
) -> dict[str, pa.Table]:
    """The tables of all the splits together. `ends` has each epoch's last step, if it is known."""
    splits = [recorder.tables(rows, keys, ends) for recorder in recorders]
    return {name: pa.concat_tables(split[name] for split in splits) for name in splits[0]}
