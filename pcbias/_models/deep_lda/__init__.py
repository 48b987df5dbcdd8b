"""Deep LDA: a diagonal linear network trained on the Rayleigh quotient, in numpy and float64.

This file declares the model. `objective.py` has the loss, `network.py` the network and its
gradients, and `training.py` the solvers. Shapes: M members, L layers, d features, B examples.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.condition import FULL_BATCH, Condition
from pcbias._conditions.rules import COUNT, NON_NEGATIVE, Setting, choice
from pcbias._data.dataset import Outline
from pcbias._data.prepare import Prepared, Preparer
from pcbias._data.transforms import too_few_pcs
from pcbias._models.model import DEPTH, Cost, Model, Trainer

_RECORDS = 100  # The most steps at which a member is recorded.


class DiagonalCost(Cost):
    @property
    def steps(self) -> int:
        return self.condition.steps

    @property
    def seconds(self) -> float:
        c, d = self.condition, self._features
        if c.solver == "flow":
            return 0.05 + 2e-6 * d * d
        by_example = c.activation != "none" or c.batch_size < (
            self.outline.train if self.outline else 0
        )
        work = 20 * c.batch_size * d * (1 if c.activation == "none" else c.depth)
        return c.steps * (2e-6 + (work if by_example else d * d + 20 * c.depth * d) / 2e9)

    @property
    def memory(self) -> float:
        c, d = self.condition, self._features
        activations = 3 * c.depth * c.batch_size * d * (c.activation != "none")
        return 8.0 * (2 * d * d + (4 * c.depth + 1) * _RECORDS * d + activations)

    def stack(self, on_gpu: bool) -> int:
        """Small problems share Python's overhead."""
        return 50 if self.seconds < 0.05 and self.memory < 1e7 else 10 if self.memory < 2e8 else 1

    def gpu_share(self, members: int) -> float:
        return 0.0

    @property
    def disk(self) -> float:
        return 8.0 * _RECORDS * (self._features + 7)

    @property
    def weight_bytes(self) -> float:
        return 8.0 * self.condition.depth * self._features

    @property
    def _features(self) -> int:
        c = self.condition
        return math.prod(self.data.shape) if c.scatter == "pixels" else c.features


def _check(c: Condition, data: Outline | None, members: int) -> Iterator[str]:
    if data is None:
        if c.activation != "none":
            raise InputError("An activation needs examples. Use scatter=pixels or scatter=pcs.")
    elif c.batch_size < min(data.train, 3):
        raise InputError("Scatter matrices need a batch_size of 3 or more.")
    elif c.solver == "flow" and c.batch_size < data.train:
        raise InputError("The gradient flow has no minibatches. Use solver=descent with them.")
    elif c.scatter == "pcs" and c.transform != "none":
        raise InputError(
            "scatter=pcs uses the raw data's PCs, which a transform would change. "
            "Use scatter=pixels with it."
        )
    elif c.scatter == "pcs":
        yield from too_few_pcs("features", c.features, data)


def _extras(condition: Condition, preparer: Preparer) -> dict[str, np.ndarray]:
    if condition.scatter != "pcs":
        return {}
    count = min(condition.features, condition.whiten_rank or condition.features)
    return {"components": preparer.top_pcs(count)}


def diagonal(condition: Condition, data: Prepared | None, members: Sequence[int], /) -> Trainer:
    from pcbias._models.deep_lda.training import DiagonalEnsemble  # It needs Arrow.

    return DiagonalEnsemble(condition, data, members, _RECORDS)


DIAGONAL = Model(
    diagonal,
    settings={
        "depth": DEPTH,
        "scatter": Setting(
            "random",
            choice("random", "pixels", "pcs"),
            "Deep LDA's scatter matrices: random, or the data's pixels or pcs",
        ),
        "features": Setting(
            5,
            COUNT,
            "The size of Deep LDA's random problem, or its top PCs",
            lambda c: c.scatter != "pixels",
        ),
        "imbalance": Setting(
            0.0, NON_NEGATIVE, "How unequal Deep LDA's layers start", lambda c: c.depth > 1
        ),
        "activation": Setting(
            "none",
            choice("none", "relu", "tanh"),
            "What lies between Deep LDA's layers",
            lambda c: c.depth > 1,
        ),
        "solver": Setting(
            "descent", choice("descent", "flow"), "Deep LDA's gradient descent, or its flow"
        ),
    },
    listed_before="seed",
    takes=frozenset({"lr", "steps", "seed"}),
    recipe={"lr": 0.005, "batch_size": FULL_BATCH, "steps": 2000},
    unstated={"steps": 2000},
    check=_check,
    cost=DiagonalCost,
    extras=_extras,
    uses_data=lambda c: c.scatter != "random",
    along_pcs=lambda c: c.scatter == "pcs",
    dtype="float64",
    records=("trajectory",),
    experiment="deep_lda",
)
