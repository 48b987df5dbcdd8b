"""Samplers: which training rows a member sees in an epoch, and in what order.

An epoch is a fresh permutation of the rows. A built-in sampler takes that order, or the one that
the sampler before it has made, and the `Examples`. It returns another order. `own.py` has the kind
that users write.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.condition import Condition
from pcbias._conditions.part import Call, Part
from pcbias._data.dataset import Outline, example_shape
from pcbias._data.prepare import Prepared
from pcbias._data.transforms import Facts
from pcbias._measurements._timetable import Timetable
from pcbias._training.seeds import Seeds


def _check_alone(c: Condition, data: Outline, members: int) -> None:
    if c.sampler != "none" and (c.holdout or c.balance):
        key = "holdout" if c.holdout else "balance"
        raise InputError(f"{key} and sampler both choose an epoch's examples. Leave one out.")


@dataclass(frozen=True, eq=False, repr=False)
class Sampler(Part):
    kind = "sampler"
    supplied = 2

    _: KW_ONLY
    # Of so many training examples, how many each member trains on.
    rows_seen: Callable[[Condition, int], int] = lambda _, examples: examples
    # The condition with whatever depends on the data. It may refuse those data.
    settle: Callable[[Condition, Facts], Condition] = lambda condition, _: condition
    check: Callable[[Any, Any, int], Iterable[str] | None] = _check_alone

    def order(self, call: Call, source: "Order", examples: "Examples") -> "Order":
        return call.load()(source, examples)


def built_in_sampler(**traits: Any) -> Callable[[Callable[..., Any]], Sampler]:
    return Sampler.declare(None, {}, traits)


@dataclass(frozen=True)
class Examples:
    """The training split, as the condition's networks get it."""

    condition: Condition
    labels: np.ndarray
    copies: np.ndarray | None = None  # For each row, the first row with the same input.
    x: np.ndarray | None = None  # [n, ...], in an example's own shape.

    @classmethod
    def of(cls, condition: Condition, data: Prepared) -> Self:
        x = data.x_train.reshape(-1, *example_shape(data.shape))
        return cls(condition, data.y_train, data.copies, x)


class Order(ABC):
    """In any one epoch, every member gets the same number of rows, so that they can be stacked."""

    size: int  # Of an epoch, unless `size_in` says otherwise.
    each_row_once = False  # If so, a full batch is the data as they lie.

    @abstractmethod
    def rows(self, seeds: Seeds, epoch: int) -> np.ndarray:
        """Indices [size]. They may depend on the member's seeds and the epoch, and on no state."""

    def seen(self, seeds: Sequence[Seeds]) -> np.ndarray | None:
        """Whether each member ever trains on each row, as [M, n]. None if they all do."""
        return None

    def size_in(self, epoch: int) -> int:
        return self.size


def trained_on(
    order: Order, examples: Examples, seeds: Sequence[Seeds], last: int = 0
) -> np.ndarray:
    """As `Order.seen`, from the batches of every epoch or the `last` few. `steps` may cut one."""
    c, seen = examples.condition, np.zeros((len(seeds), len(examples.labels)), bool)
    timetable = Timetable.of(c, order.size_in)
    for own, each in zip(seen, seeds, strict=True):
        for epoch in range(1, timetable.epochs + 1)[-last:]:
            own[order.rows(each, epoch)[: timetable.steps_in(epoch) * c.batch_size]] = True
    return seen


class Permutation(Order):
    each_row_once = True

    def __init__(self, examples: int) -> None:
        self.size = examples

    def rows(self, seeds: Seeds, epoch: int) -> np.ndarray:
        return seeds.order(epoch, self.size)


def order_for(examples: Examples) -> Order:
    order: Order = Permutation(len(examples.labels))
    for call in examples.condition.calls("sampler"):
        order = call.part.order(call, order, examples)
    return order
