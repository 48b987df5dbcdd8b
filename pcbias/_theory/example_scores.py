"""What the data alone say of each example: its critical PC, and who its neighbours are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pcbias._data.dataset import Dataset
from pcbias._data.spectrum import Spectrum, chunk_rows
from pcbias._theory.neighbours import nearest

NEIGHBOURS = 50  # The k of discriminability, which the paper leaves open.
NEIGHBOUR_COUNTS = (10, NEIGHBOURS, 100)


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

    def critical_pcs(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fewest top PCs that get each example right, and from which it stays right.

        0 means that there is no such number.
        """
        pcs = len(self.directions)
        first, stable = np.zeros((2, len(x)), np.int32)
        rows = chunk_rows(x)
        for start in range(0, len(x), rows):
            part = slice(start, start + rows)
            correct = self._correct((x[part] - self.mean) @ self.directions.T, y[part])
            first[part] = (correct.argmax(axis=1) + 1) * correct.any(axis=1)
            to_the_end = np.logical_and.accumulate(correct[:, ::-1], axis=1).sum(axis=1)
            stable[part] = (pcs + 1 - to_the_end) * correct[:, -1]
        return first, stable

    def _correct(self, along: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Whether each example is right on its first 1, 2, 3… PCs, as [n, PCs]."""
        correct = np.empty(along.shape, bool)
        scores, own = np.tile(self.intercept[:, None], len(y)), (y, np.arange(len(y)))
        for j, coordinates in enumerate(np.ascontiguousarray(along.T)):
            scores += self.weights[:, j, None] * coordinates
            correct[:, j] = (scores >= scores[own]).sum(axis=0) == 1  # A tie is not correct.
        return correct


def neighbours_agree(
    x: np.ndarray, y: np.ndarray, others: tuple[np.ndarray, np.ndarray] | None = None
) -> np.ndarray:
    """Whether each example's nearest 100 in `x` share its label, nearest first, as [n, 100].

    The examples are `others`, or else those of `x`, and then none is its own neighbour.
    """
    queries, labels = others or (None, y)
    return y[nearest(x, max(NEIGHBOUR_COUNTS), queries)] == labels[:, None]


def example_scores(
    dataset: Dataset, inputs: tuple[np.ndarray, np.ndarray], centred: Spectrum
) -> dict[str, dict[str, Any]]:
    """Each split's columns of the `examples` table, from the standardised inputs."""
    train, test = (inputs[0], dataset.y_train), (inputs[1], dataset.y_test)
    classifier = LeastSquares.fit(*train, len(dataset.classes), centred)
    scores = {}
    for split, examples in (("train", train), ("test", test)):
        first, stable = classifier.critical_pcs(*examples)
        agree = neighbours_agree(*train, others=test if split == "test" else None)
        scores[split] = {
            "critical_pc": np.ma.masked_equal(first, 0),
            "stable_pc": np.ma.masked_equal(stable, 0),
            "discriminability": agree[:, :NEIGHBOURS].mean(axis=1),
            "neighbours_agree": agree,
        }
    return scores
