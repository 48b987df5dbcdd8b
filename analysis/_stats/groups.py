"""Pools a large ensemble into groups, so that its statistics cost no more than a small one's.

The groups are independent and alike, as members are. So an ensemble of groups has the same mean,
and a statistic of means has the same sampling error.
"""

import math
from dataclasses import dataclass

import numpy as np

MOST_GROUPS = 200


@dataclass(frozen=True)
class Groups:
    """Sums over runs of `size` members. The last few members, short of a run, are in none."""

    sums: np.ndarray  # [groups, ...]
    size: int
    members: int

    @classmethod
    def empty(cls, members: int, shape: tuple[int, ...], most: int | None = None) -> "Groups":
        """To be filled by `add`. With `most`, the values are counts up to that."""
        size = math.ceil(members / MOST_GROUPS)
        kind = np.float64 if most is None else np.min_scalar_type(most * size)
        return cls(np.zeros((members // size, *shape), kind), size, members)

    @classmethod
    def of(cls, values: np.ndarray) -> "Groups":
        """From [members, ...]."""
        size = math.ceil(len(values) / MOST_GROUPS)
        whole = values[: len(values) // size * size]
        return cls(whole.reshape(-1, size, *values.shape[1:]).sum(axis=1), size, len(values))

    def add(self, place: int, values: np.ndarray) -> None:
        """The values of the member at this place in the ensemble."""
        if (group := place // self.size) < len(self.sums):
            self.sums[group] += values

    def __getitem__(self, index: int) -> "Groups":
        """One entry of each member's first axis."""
        return Groups(self.sums[:, index], self.size, self.members)

    @property
    def means(self) -> np.ndarray:
        return self.sums / self.size
