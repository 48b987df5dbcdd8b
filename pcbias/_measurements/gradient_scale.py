"""The gradient scale matrices A and B of Eq. 3, layer by layer."""

import itertools
from typing import TYPE_CHECKING

import pyarrow as pa

from pcbias._measurements._linear import above
from pcbias._measurements._measurement import Measurement
from pcbias._measurements._probe import Probe
from pcbias._store.schemas import per_step

if TYPE_CHECKING:
    from torch import Tensor

    from pcbias._training.steps.learner import Learner

_COLUMNS = [f"{m}_{part}" for m in "ab" for part in ("mean", "diagonal", "off_diagonal")]


class GradientScale(Probe):
    """For A_l and B_l: the diagonal's mean and spread, and the root mean square of the rest."""

    schema = per_step(layer=pa.int32(), **dict.fromkeys(_COLUMNS, pa.float64()))

    def after_step(self, step: int, learner: "Learner") -> None:
        if not self._due(step):
            return
        layers = learner.layers()
        below = [None, *itertools.accumulate(layers[:-1], lambda p, w: w @ p)]
        one = layers[0].new_ones(len(layers[0])).double()
        for layer, (s, p) in enumerate(zip(above(layers), below, strict=True), 1):
            a, b = _entries(s), (one, 0 * one, 0 * one) if p is None else _entries(p.mT)
            self._add(step=step, layer=layer, **dict(zip(_COLUMNS, (*a, *b), strict=True)))


def _entries(factor: "Tensor") -> tuple["Tensor", "Tensor", "Tensor"]:
    """Of factor · factorᵀ, which has the same squared norm as the smaller factorᵀ · factor."""
    size = factor.shape[1]
    diagonal = factor.square().sum(2).double()
    gram = factor.mT @ factor if size > factor.shape[2] else factor @ factor.mT
    off = gram.double().square().sum((1, 2)) - diagonal.square().sum(1)
    mean_square = off.clamp(min=0) / max(size * (size - 1), 1)
    return diagonal.mean(1), diagonal.std(1, correction=0), mean_square.sqrt()


MEASUREMENT = Measurement("gradient_scale", GradientScale, suits=lambda c: c.model == "linear")
