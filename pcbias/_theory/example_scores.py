"""What the data alone say of each example: its critical PC, and who its neighbours are."""

from typing import Any

import numpy as np

from pcbias._data.dataset import Dataset
from pcbias._data.least_squares import LeastSquares
from pcbias._data.spectrum import Spectrum
from pcbias._theory.critical_pc import critical_pcs
from pcbias._theory.neighbours import nearest

NEIGHBOURS = 50  # The k of discriminability, which the paper leaves open.
NEIGHBOUR_COUNTS = (10, NEIGHBOURS, 100)


def neighbours_agree(
    x: np.ndarray, y: np.ndarray, others: tuple[np.ndarray, np.ndarray] | None = None
) -> np.ndarray:
    """Whether each example's nearest 100 in `x` share its label, nearest first, as [n, 100].

    The examples are `others`, or else those of `x`, and then none is its own neighbour.
    """
    queries, labels = others or (None, y)
    return y[nearest(x, max(NEIGHBOUR_COUNTS), queries)] == labels[:, None]


def critical_pc_scores(
    dataset: Dataset, inputs: tuple[np.ndarray, np.ndarray], centred: Spectrum
) -> dict[str, np.ndarray]:
    """Columns of the `examples` table, training split first, from the standardised inputs."""
    classifier = LeastSquares.fit(inputs[0], dataset.y_train, len(dataset.classes), centred)
    splits = zip(inputs, (dataset.y_train, dataset.y_test), strict=True)
    first, stable = np.hstack([critical_pcs(classifier, x, y) for x, y in splits])
    return {"critical_pc": np.ma.masked_equal(first, 0), "stable_pc": np.ma.masked_equal(stable, 0)}


def neighbour_scores(dataset: Dataset, inputs: tuple[np.ndarray, np.ndarray]) -> dict[str, Any]:
    """Likewise. A training example has one neighbour fewer to choose from than a test example."""
    train, test = (inputs[0], dataset.y_train), (inputs[1], dataset.y_test)
    splits = [neighbours_agree(*train), *([neighbours_agree(*train, test)] if len(test[1]) else [])]
    shares = np.concatenate([agree[:, :NEIGHBOURS].mean(axis=1) for agree in splits])
    return {"discriminability": shares, "neighbours_agree": [row for s in splits for row in s]}
