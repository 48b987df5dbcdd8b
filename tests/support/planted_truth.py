"""What the planted experiments share: the worlds that they plant, and the rows that they expect.

A planter takes a `Planted` store and a `World`. It writes what its paper says, or the lack of it,
and yields the `Expected` rows. Each claim has an effect of its own size, and what the claim doesn't
speak of (the other split, another step, another condition) shows something else. So an experiment
that reads the wrong thing gets the wrong number, even where it gets the right verdict.
"""

from enum import Enum
from typing import NamedTuple

import numpy as np


class World(Enum):
    HOLDS = 1
    ABSENT = 0
    REVERSED = -1  # For a claim with no direction, it is wrong in a second way.

    def pick(self, holds, absent, reversed):
        return (absent, holds, reversed)[self.value]


class Expected(NamedTuple):
    claim: str
    part: str
    conditions: list[str]
    value: float
    within: float = 0.01


def correlated(x, r, rng, apart=()):
    """Standard scores whose correlation with x is exactly r. The rest is unrelated to `apart`."""
    known = np.column_stack([np.ones(len(x)), x, *apart])
    rest = rng.uniform(size=len(x))
    rest -= known @ np.linalg.lstsq(known, rest)[0]
    return r * (x - x.mean()) / x.std() + np.sqrt(1 - r * r) * rest / rest.std()
