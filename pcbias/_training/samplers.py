"""The sampler seam: which training rows a member sees in an epoch, and in what order."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from pcbias._measure.held_out import members_to_cover
from pcbias._spec.settings import Condition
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

    So every example soon has a member that sees it, and one that doesn't.
    """

    def __init__(self, condition: Condition, examples: int) -> None:
        self.size, self._examples = condition.rows_seen(examples), examples
        self._round = members_to_cover(condition, examples)

    def rows(self, seeds: Seeds, epoch: int) -> np.ndarray:
        return self._own(seeds)[seeds.order(epoch, self.size)]

    def seen(self, seeds: Sequence[Seeds]) -> np.ndarray:
        return np.array([np.isin(np.arange(self._examples), self._own(each)) for each in seeds])

    def _own(self, seeds: Seeds) -> np.ndarray:
        """The smaller of its two shares is a window on the shuffle, next to its neighbour's."""
        n, (round, place) = self._examples, divmod(seeds.member, self._round)
        window = min(self.size, n - self.size)
        shuffle = np.roll(Seeds(seeds.entropy, round).shares(n), -place * window)
        return shuffle[:window] if window == self.size else shuffle[window:]


def sampler_for(condition: Condition, labels: np.ndarray) -> Sampler:
    if condition.holdout:
        return OwnShare(condition, len(labels))
    return Permutation(len(labels))
