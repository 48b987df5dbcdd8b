"""Evens the classes in each epoch."""

from collections.abc import Sequence

import numpy as np

from pcbias._conditions.rules import FLAG, Setting
from pcbias._training.samplers import Examples, Order, built_in_sampler
from pcbias._training.seeds import Seeds


@built_in_sampler(
    settings={"balance": Setting(False, FLAG, "Whether each epoch draws the classes more evenly")},
    when=lambda c: c.balance,
)
def balance(source: Order, examples: Examples) -> Order:
    return Balanced(source, examples.labels)


class Balanced(Order):
    """Evens the classes among another order's rows, repeating the rare ones.

    Classes of nearly one size are drawn equally often, and others by the square roots of their
    sizes. Wrong labels can be most of a rare class, and at equal shares they would rival the
    class that they came from. It reads only those rows' labels, so a held-out label has no effect.
    """

    def __init__(self, source: Order, labels: np.ndarray) -> None:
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
