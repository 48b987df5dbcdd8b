"""Deep LDA: a diagonal linear network trained on the Rayleigh quotient, in numpy and float64.

Shapes: M members, L layers, d features, B examples.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.settings import Condition
from pcbias._data.dataset import Outline
from pcbias._data.prepare import Prepared, Preparer
from pcbias._measurements._measurement import Measurement
from pcbias._models.base import Family, too_few_pcs, whitening_warning
from pcbias._models.diagonal.cost import DiagonalCost
from pcbias._models.diagonal.trainer import DiagonalEnsemble


class Diagonal(Family):
    cost = DiagonalCost

    def validate(self, condition: Condition, data: Outline | None) -> None:
        c = condition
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

    def warnings(self, conditions: Sequence[Condition], data: Outline) -> Iterator[str]:
        found = (
            too_few_pcs("features", c.features, data)
            if c.scatter == "pcs"
            else whitening_warning(c, data)
            for c in conditions
        )
        return filter(None, found)

    def extras(self, condition: Condition, preparer: Preparer) -> dict[str, np.ndarray]:
        if condition.scatter != "pcs":
            return {}
        count = min(condition.features, condition.whiten_rank or condition.features)
        return {"components": preparer.top_pcs(count)}

    def trainer(
        self,
        condition: Condition,
        data: Prepared | None,
        members: Sequence[int],
        device: str,
        measurements: Sequence[Measurement],
    ) -> DiagonalEnsemble:
        return DiagonalEnsemble(condition, data, members)


FAMILY = Diagonal()
