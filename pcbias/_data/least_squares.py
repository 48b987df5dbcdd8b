"""The least-squares classifier, which separable labels and the critical PC are made from."""

from dataclasses import dataclass

import numpy as np

from pcbias._data.spectrum import Spectrum


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """The least-squares classifier, with an intercept, along the centred PCs.

    The PCs are uncorrelated, so its first P columns are also the best classifier on P of them.
    """

    mean: np.ndarray  # [q]
    directions: np.ndarray  # [PCs, q]
    weights: np.ndarray  # [K, PCs]
    intercept: np.ndarray  # [K]

    @classmethod
    def fit(
        cls, x: np.ndarray, y: np.ndarray, classes: int, spectrum: Spectrum, pcs: int | None = None
    ) -> "LeastSquares":
        targets, directions = np.eye(classes)[y], spectrum.directions[:pcs]
        intercept = targets.mean(axis=0)
        covariance = (targets - intercept).T @ x @ directions.T / len(x)
        return cls(x.mean(axis=0), directions, covariance / spectrum.eigenvalues[:pcs], intercept)

    def classify(self, x: np.ndarray) -> np.ndarray:
        weights = self.weights @ self.directions
        return (x @ weights.T + self.intercept - weights @ self.mean).argmax(axis=1)
