"""The gradient scale matrices A and B of Eq. 3, layer by layer.

With S_l the product of the layers above layer l and P_l of those below it, A_l = S_l S_lᵀ and
B_l = P_lᵀ P_l.
"""

import itertools
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pcbias._conditions.condition import Condition
from pcbias._measurements._cadence import Moment
from pcbias._measurements._declaration import measurement
from pcbias._measurements._probe import Columns, Probe, Stack
from pcbias._store.meanings import int32, number
from pcbias._store.schemas import per_step

if TYPE_CHECKING:
    from torch import Tensor

_COLUMNS = {
    f"{letter}_{part}": f"{meaning} of {matrix}"
    for letter, matrix in (
        ("a", "S Sᵀ, where S is the product of the layers above"),
        ("b", "Pᵀ P, where P is the product of the layers below"),
    )
    for part, meaning in (
        ("mean", "The mean of the diagonal"),
        ("diagonal", "The standard deviation of the diagonal"),
        ("off_diagonal", "The root mean square off the diagonal"),
    )
}


@measurement(steps="log")
class GradientScale(Probe):
    schema = per_step(
        "member, recorded step and layer",
        int32("layer", "The layer, from 1"),
        *(number(name, meaning) for name, meaning in _COLUMNS.items()),
    )

    @staticmethod
    def suits(condition: Condition) -> bool:
        return condition.dense and condition.linear

    def read(self, moment: Moment, stack: Stack) -> Iterator[Columns]:
        layers = stack.layers()
        below = [None, *itertools.accumulate(layers[:-1], lambda p, w: w @ p)]
        one = layers[0].new_ones(len(layers[0])).double()
        for layer, (s, p) in enumerate(zip(above(layers), below, strict=True), 1):
            a, b = _entries(s), (one, 0 * one, 0 * one) if p is None else _entries(p.mT)
            yield {"layer": layer, **dict(zip(_COLUMNS, (*a, *b), strict=True))}


def above(layers: list["Tensor"]) -> list["Tensor"]:
    """S_1 to S_L, each [M, K, width]."""
    members, classes, _ = layers[-1].shape
    identity = layers[0].new_ones(classes).diag().expand(members, -1, -1)
    return list(itertools.accumulate(layers[:0:-1], operator.matmul, initial=identity))[::-1]


def _entries(factor: "Tensor") -> tuple["Tensor", "Tensor", "Tensor"]:
    """Of factor · factorᵀ, which has the same squared norm as the smaller factorᵀ · factor."""
    size = factor.shape[1]
    diagonal = factor.square().sum(2).double()
    gram = factor.mT @ factor if size > factor.shape[2] else factor @ factor.mT
    off = gram.double().square().sum((1, 2)) - diagonal.square().sum(1)
    mean_square = off.clamp(min=0) / max(size * (size - 1), 1)
    return diagonal.mean(1), diagonal.std(1, correction=0), mean_square.sqrt()
