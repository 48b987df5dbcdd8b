"""Sums over members, so that a large ensemble takes no more memory than a small one."""

import math
from dataclasses import dataclass

import numpy as np

MOST_GROUPS = 200


@dataclass(frozen=True)
class Groups:
    """An ensemble pooled into groups of `size` members. Those left over are in no group.

    The groups are independent and identically distributed, as members are. So an ensemble of groups
    has the same mean, and a statistic of means has the same sampling error.
    """

    sums: np.ndarray  # [groups, ...]
    size: int
    members: int
    seen: np.ndarray | None = None  # How many in each group saw each example, unless all did.

    @classmethod
    def empty(
        cls, members: int, shape: tuple[int, ...], most: int | None = None, partial: bool = False
    ) -> "Groups":
        """To be filled by `add`. If `most` is given, the values are counts no larger than it."""
        size = math.ceil(members / MOST_GROUPS)
        kind = np.float64 if most is None else np.min_scalar_type(most * size)
        seen = np.zeros((members // size, shape[-1]), int) if partial else None
        return cls(np.zeros((members // size, *shape), kind), size, members, seen)

    @classmethod
    def of(cls, values: np.ndarray) -> "Groups":
        """From [members, ...]."""
        size = math.ceil(len(values) / MOST_GROUPS)
        whole = values[: len(values) // size * size]
        return cls(whole.reshape(-1, size, *values.shape[1:]).sum(axis=1), size, len(values))

    def add(self, place: int, values: np.ndarray, seen: np.ndarray | None = None) -> None:
        """Add the values of the member at this position in the ensemble."""
        if (group := place // self.size) < len(self.sums):
            self.sums[group] += values if seen is None else np.where(seen, values, 0)
            if self.seen is not None:
                self.seen[group] += seen

    def __getitem__(self, index: int) -> "Groups":
        """One entry of each member's first axis."""
        return Groups(self.sums[:, index], self.size, self.members, self.seen)

    @property
    def means(self) -> np.ndarray:
        """NaN where no member of a group saw an example."""
        return self.sums / (
            self.size if self.seen is None else np.where(self.seen, self.seen, np.nan)
        )

    @property
    def filled(self) -> np.ndarray:
        """The means, with each NaN replaced by the example's mean, which that leaves unchanged."""
        means = self.means
        return means if self.seen is None else np.where(np.isnan(means), mean_of_seen(means), means)


def mean_of_seen(scores: np.ndarray) -> np.ndarray:
    """The mean over the first axis. An example that no member saw gets the overall mean."""
    seen = (~np.isnan(scores)).sum(axis=0)
    return np.where(seen, np.nansum(scores, axis=0) / np.maximum(seen, 1), np.nanmean(scores))


class Moments:
    """Welford's running mean and sum of squared deviations, for each example. NaN is skipped."""

    def __init__(self, examples: int) -> None:
        self._count, self._mean, self._squares = np.zeros((3, examples))

    def add(self, values: np.ndarray) -> None:
        known = ~np.isnan(values)
        self._count += known
        change = np.where(known, values - self._mean, 0)
        step = change / np.maximum(self._count, 1)
        self._mean += step
        self._squares += change * (change - step)

    @property
    def mean(self) -> np.ndarray:
        return np.where(self._count > 0, self._mean, np.nan)

    @property
    def error(self) -> np.ndarray:
        return np.sqrt(
            self._squares / np.where(self._count > 1, self._count * (self._count - 1), np.nan)
        )
