"""Pruning: train on what is left when a share of the examples is dropped by a score."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pcbias._conditions.catalogue import built_in
from pcbias._conditions.part import Part
from pcbias._conditions.rules import OPEN_SHARE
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

_KEPT_FIRST = {"low": "high", "high": "low", "random": "random"}  # By the end that is dropped.


def prune(
    scores: Any = None,
    *,
    by: str | Sequence[str],
    drop: str | Sequence[str],
    share: float | Sequence[float],
) -> Part:
    """A value for the setting `sampler`, which leaves out a `share` of each class.

    `scores` is a table with each training example's `name`, and a column `by`. Without it, the run
    first trains the grid's condition that has `sampler=None`, and takes its scores. `drop` is the
    end that goes, `low` or `high`. With `random`, each member drops examples of its own. A list is
    an axis. Give the grid `steps`, so that every condition trains for as long.
    """
    return built_in("sampler")["prune"](scores=scores_from(scores), by=by, drop=drop, share=share)


def _kept(share: float, examples: int) -> int:
    return max(1, examples - round(share * examples))


@built_in_sampler(
    name="prune",
    rules={"scores": SCORES, "drop": ENDS, "share": OPEN_SHARE},
    settle=settle,
    rows_seen=lambda c, examples: _kept(c["prune.share"], examples),
)
def _pruned(
    source: Order,
    examples: Examples,
    *,
    scores: Ranks | None = None,
    by: str,
    drop: str,
    share: float,
) -> Order:
    assert scores
    return Pruned(scores, examples, drop, share)


class Pruned(Order):
    def __init__(self, ranks: Ranks, examples: Examples, drop: str, share: float) -> None:
        labels = examples.labels
        self.size, self._examples = _kept(share, len(labels)), examples
        self._own = functools.cache(
            lambda seeds: np.sort(in_turn(ranks, labels, _KEPT_FIRST[drop], seeds)[: self.size])
        )

    def rows(self, seeds: Seeds, epoch: int) -> np.ndarray:
        return self._own(seeds)[seeds.order(epoch, self.size)]

    def seen(self, seeds: Sequence[Seeds]) -> np.ndarray:
        return trained_on(self, self._examples, seeds, last=2)
