"""The compact matrix along the raw data's PCs, and its distance from the optimum."""

from typing import Any

import numpy as np

from pcbias._training.measure.base import Measure
from pcbias._training.steps.learner import Learner


class Convergence(Measure):
    def after_step(self, step: int, learner: Learner) -> None:
        if self._due(step):
            self._add(step=step, weights=learner.compact().detach().clone())

    def _finish(self, columns: dict[str, Any]) -> dict[str, Any]:
        data, pixels = self._setup.data, columns["weights"]  # [rows, K, q]
        assert data.basis is not None
        weights = (np.concatenate(pixels) @ data.basis.T).reshape(*pixels.shape[:2], -1)
        distance = None
        if data.optimum is not None:
            error = weights - data.optimum @ data.basis.T
            if self._setup.condition.loss == "cross-entropy":  # It never trains the class mean.
                error -= error.mean(axis=1, keepdims=True)
            distance = np.linalg.norm(error, axis=1)
        return columns | {"weights": weights, "distance": distance}
