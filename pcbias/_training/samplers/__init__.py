"""Samplers: which training rows a member sees in an epoch, and in what order.

An epoch is a fresh permutation of the rows. A sampler takes that order, or the one that the sampler
before it has made, and the `Examples`. It returns another order.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from pcbias._conditions.condition import Condition
from pcbias._conditions.part import Part
from pcbias._training.seeds import Seeds


@dataclass(frozen=True, eq=False, repr=False)
class Sampler(Part):
    kind = "sampler"
    supplied = 2

    _: KW_ONLY
    # Of so many training examples, how many each member trains on.
    rows_seen: Callable[[Condition, int], int] = lambda _, examples: examples


def sampler(**traits: Any) -> Callable[[Callable[..., Any]], Sampler]:
    return Sampler.declare(None, {}, traits)


@dataclass(frozen=True)
class Examples:
    labels: np.ndarray
    copies: np.ndarray | None  # For each row, the first row with the same input.


class Order(ABC):
    """In any one epoch, every member gets the same number of rows, so that they can be stacked."""

    size: int  # Of an epoch.
    each_row_once = False  # If so, a full batch is the data as they lie.

    @abstractmethod
    def rows(self, seeds: Seeds, epoch: int) -> np.ndarray:
        """Indices [size]. They may depend on the member's seeds and the epoch, and on no state."""

    def seen(self, seeds: Sequence[Seeds]) -> np.ndarray | None:
        """Whether each member ever trains on each row, as [M, n]. None if they all do."""
        return None

    def size_in(self, epoch: int) -> int:
        return self.size


class Permutation(Order):
    each_row_once = True

    def __init__(self, examples: int) -> None:
        self.size = examples

    def rows(self, seeds: Seeds, epoch: int) -> np.ndarray:
        return seeds.order(epoch, self.size)


def order_for(condition: Condition, labels: np.ndarray, copies: np.ndarray | None = None) -> Order:
    order: Order = Permutation(len(labels))
    for call in condition.calls("sampler"):
        order = call.load()(order, Examples(labels, copies))
    return order
