"""The sampler seam: which training rows a member sees in an epoch, and in what order."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from pcbias._conditions.settings import Condition
from pcbias._measurements.held_out import members_to_cover
from pcbias._training.seeds import Seeds


class Sampler(ABC):
    """Every member and epoch gets `size` rows, so that members can be stacked."""

    size: int
    each_row_once = False  # If so, a full batch is the data as they lie.

    @abstractmethod
    def rows(self, seeds: Seeds, epoch: int) -> np.ndarray:
        """Indices [size]. They may depend on the member's seeds and the epoch, and on no state."""

    def seen(self, seeds: Sequence[Seeds]) -> np.ndarray | None:
        """Whether each member ever trains on each row, as [M, n]. None if they all do."""
        return None

    def steps(self, batch_size: int) -> int:
        return math.ceil(self.size / batch_size)


class Permutation(Sampler):
    each_row_once = True

    def __init__(self, examples: int) -> None:
        self.size = examples

    def rows(self, seeds: Seeds, epoch: int) -> np.ndarray:
        return seeds.order(epoch, self.size)


class OwnShare(Sampler):
    """Each member has its own rows. A few members in a row divide one shuffle between them.

    So every example soon has a member that sees it, and one that doesn't. The shuffle is of
    distinct inputs, so that copies are held out together. Shares then differ in their number of
    rows, and an epoch repeats or skips a few to come to `size`.
    """

    def __init__(self, condition: Condition, examples: int, copies: np.ndarray | None) -> None:
        self.size = condition.rows_seen(examples)
        self._round = members_to_cover(condition, examples)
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


class Balanced(Sampler):
    """Evens the classes among another sampler's rows, repeating the rare ones.

    Classes of nearly one size are drawn equally often, and others by the square roots of their
    sizes. Wrong labels can be most of a rare class, and at equal shares they would rival the
    class that they came from. It reads only those rows' labels, so a held-out label has no effect.
    """

    def __init__(self, source: Sampler, labels: np.ndarray) -> None:
        self.size, self._source, self._labels = source.size, source, labels

    def rows(self, seeds: Seeds, epoch: int) -> np.ndarray:
        rows = self._source.rows(seeds, epoch)
        labels = self._labels[rows]
        by_class = np.argsort(labels, kind="stable")
        _, starts, sizes = np.unique(labels[by_class], return_index=True, return_counts=True)
        uneven = sizes.max() > min(2 * sizes.min(), 0.6 * self.size)
        shares = np.sqrt(sizes) if uneven else np.ones(len(sizes))
        # A class's turns come at intervals of 1 / share, and go round its rows.
        turns = np.ceil(self.size * shares / shares.sum()).astype(int)
        drawn = np.repeat(np.arange(len(sizes)), turns)
        turn = np.concatenate([np.arange(each) for each in turns])
        draws = np.argsort(turn / shares[drawn], kind="stable")[seeds.order(epoch, self.size)]
        turn, drawn = turn[draws], drawn[draws]
        return rows[by_class[starts[drawn] + turn % sizes[drawn]]]

    def seen(self, seeds: Sequence[Seeds]) -> np.ndarray | None:
        return self._source.seen(seeds)


def sampler_for(
    condition: Condition, labels: np.ndarray, copies: np.ndarray | None = None
) -> Sampler:
    """`copies` has, for each row, the first row with the same input."""
    n = len(labels)
    sampler = OwnShare(condition, n, copies) if condition.holdout else Permutation(n)
    return Balanced(sampler, labels) if condition.balance else sampler
