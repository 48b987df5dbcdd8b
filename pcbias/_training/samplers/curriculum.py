"""A curriculum: start with the examples at one end of a score, and admit the rest by epoch."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pcbias._conditions.catalogue import built_in
from pcbias._conditions.part import Part
from pcbias._conditions.rules import OPEN_SHARE, SHARE
from pcbias._training.samplers import Examples, Order, built_in_sampler, trained_on
from pcbias._training.samplers.by_score import (
    ENDS,
    SCORES,
    Ranks,
    in_turn,
    scores_from,
    settle,
)
from pcbias._training.seeds import Seeds


def curriculum(
    scores: Any = None,
    *,
    by: str | Sequence[str],
    first: str | Sequence[str],
    start: float | Sequence[float] = 0.2,
    until: float | Sequence[float] = 0.5,
) -> Part:
    """A value for the setting `sampler`, which draws each epoch from a growing pool of examples.

    `scores` and `by` are as in `prune`. `first` is the end that comes first: `low`, `high`, or
    `random` for each member's own order. The pool is the share `start` of each class in the first
    epoch. It grows linearly, and is whole once the share `until` of the epochs has passed. Epochs
    keep their length. A list is an axis.
    """
    part = built_in("sampler")["curriculum"]
    return part(scores=scores_from(scores), by=by, first=first, start=start, until=until)


@built_in_sampler(
    name="curriculum",
    rules={"scores": SCORES, "first": ENDS, "start": OPEN_SHARE, "until": SHARE},
    settle=settle,
)
def _paced(
    source: Order,
    examples: Examples,
    *,
    scores: Ranks | None = None,
    by: str,
    first: str,
    start: float,
    until: float,
) -> Order:
    assert scores
    epochs, _ = examples.condition.length(source.size)
    shares = np.minimum(1, start + (1 - start) * np.arange(epochs) / (until * epochs))
    return Paced(scores, examples, first, np.maximum(1, np.rint(shares * source.size)))


class Paced(Order):
    """An epoch goes through its pool as often as it takes, in a new order each time."""

    def __init__(self, ranks: Ranks, examples: Examples, first: str, pools: np.ndarray) -> None:
        self._examples, labels = examples, examples.labels
        self.size, self._pools = len(labels), pools.astype(int)  # The pool's size in each epoch.
        self._turns = functools.cache(functools.partial(in_turn, ranks, labels, first))

    def rows(self, seeds: Seeds, epoch: int) -> np.ndarray:
        pool, rng = self._turns(seeds)[: self._pools[epoch - 1]], seeds.sampling(epoch)
        passes = [rng.permutation(pool) for _ in range(-(-self.size // len(pool)))]
        return np.concatenate(passes)[: self.size]

    def seen(self, seeds: Sequence[Seeds]) -> np.ndarray:
        return trained_on(self, self._examples, seeds, last=2)  # Pools only grow.
