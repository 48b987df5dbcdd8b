"""Holds a share of the training rows out from each member, as the audit of labels needs."""

import math
from collections.abc import Sequence

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.condition import Condition
from pcbias._conditions.rules import BELOW_ONE, Setting
from pcbias._data.dataset import Outline
from pcbias._training.samplers import Examples, Order, built_in_sampler
from pcbias._training.seeds import Seeds


def _rows_seen(holdout: float, examples: int) -> int:
    return examples - min(max(1, round(holdout * examples)), examples - 1)


def members_to_cover(holdout: float, examples: int) -> int:
    """The fewest among which every example is both seen and held out."""
    seen = _rows_seen(holdout, examples)
    return math.ceil(examples / min(seen, examples - seen))


def _check(c: Condition, data: Outline, members: int) -> None:
    if members < (needed := members_to_cover(c.holdout, data.train)):
        raise InputError(
            f"With holdout={c.holdout:g}, it takes {needed:,} members for every example to "
            f"be both seen and held out, and there {'is' if members == 1 else 'are'} {members:,}. "
            "Raise members, or bring holdout nearer to 0.5."
        )


@built_in_sampler(
    settings={
        "holdout": Setting(
            0.0, BELOW_ONE, "The share of training examples that each member never sees"
        )
    },
    when=lambda c: c.holdout,
    rows_seen=lambda c, examples: _rows_seen(c.holdout, examples),
    check=_check,
)
def holdout(source: Order, examples: Examples, *, holdout: float) -> Order:
    return OwnShare(holdout, source.size, examples.copies)


class OwnShare(Order):
    """Each member has its own rows. A few members in a row divide one shuffle between them.

    So every example soon has a member that sees it, and one that doesn't. The shuffle is of
    distinct inputs, so that copies are held out together. Shares then differ in their number of
    rows, and an epoch repeats or skips a few to come to `size`.
    """

    def __init__(self, holdout: float, examples: int, copies: np.ndarray | None) -> None:
        self.size = _rows_seen(holdout, examples)
        self._round = members_to_cover(holdout, examples)
        # For each row, the number of its input among the distinct ones.
        self._input = np.arange(examples)
        if copies is not None and copies.any():  # A single input can't be divided.
            self._input = np.unique(copies, return_inverse=True)[1]

    def rows(self, seeds: Seeds, epoch: int) -> np.ndarray:
        own = self._own(seeds)
        return np.resize(own[seeds.order(epoch, len(own))], self.size)

    def seen(self, seeds: Sequence[Seeds]) -> np.ndarray:
        return np.array([np.isin(np.arange(len(self._input)), self._own(each)) for each in seeds])

    def _own(self, seeds: Seeds) -> np.ndarray:
        """The smaller of its two shares is a window on the shuffle, next to its neighbour's."""
        n, inputs = len(self._input), int(self._input.max()) + 1
        round, place = divmod(seeds.member, self._round)
        window = min(self.size, n - self.size)
        start, stop = (edge * window * inputs // n for edge in (place, place + 1))
        shuffle = np.roll(Seeds(seeds.entropy, round).shares(inputs), -start)
        position = np.empty(inputs, int)
        position[shuffle] = np.arange(inputs)
        rows = np.argsort(position[self._input], kind="stable")
        inside = np.count_nonzero(position[self._input] < max(1, stop - start))
        return rows[:inside] if window == self.size else rows[inside:]
