"""Each example's scores from the data alone: its critical PC and its discriminability.

The critical PC is how many of the top PCs least squares needs to get the example right.
Discriminability is the share of its nearest neighbours that have its label.
"""

from typing import Any

import numpy as np

from pcbias._data.dataset import Dataset
from pcbias._data.least_squares import LeastSquares
from pcbias._data.spectrum import Spectrum, chunk_rows
from pcbias._theory.neighbours import nearest

NEIGHBOURS = 50  # The k of discriminability, which the paper leaves open.
NEIGHBOUR_COUNTS = (10, NEIGHBOURS, 100)


def critical_pc_scores(
    dataset: Dataset, inputs: tuple[np.ndarray, np.ndarray], centred: Spectrum
) -> dict[str, np.ndarray]:
    """Columns of the `examples` table, training split first, from the standardised inputs."""
    classifier = LeastSquares.fit(inputs[0], dataset.y_train, len(dataset.classes), centred)
    splits = zip(inputs, (dataset.y_train, dataset.y_test), strict=True)
    first, stable = np.hstack([_critical_pcs(classifier, x, y) for x, y in splits])
    return {"critical_pc": np.ma.masked_equal(first, 0), "stable_pc": np.ma.masked_equal(stable, 0)}


def _critical_pcs(fit: LeastSquares, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fewest top PCs that get each example right, and from which it stays right.

    0 means that there is no such number.
    """
    pcs = len(fit.directions)
    first, stable = np.zeros((2, len(x)), np.int32)
    rows = chunk_rows(x)
    for start in range(0, len(x), rows):
        part = slice(start, start + rows)
        correct = _correct(fit, (x[part] - fit.mean) @ fit.directions.T, y[part])
        first[part] = (correct.argmax(axis=1) + 1) * correct.any(axis=1)
        to_the_end = np.logical_and.accumulate(correct[:, ::-1], axis=1).sum(axis=1)
        stable[part] = (pcs + 1 - to_the_end) * correct[:, -1]
    return first, stable


def _correct(fit: LeastSquares, along: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Whether each example is right on its first 1, 2, 3… PCs, as [n, PCs]."""
    correct = np.empty(along.shape, bool)
    scores, own = np.tile(fit.intercept[:, None], len(y)), (y, np.arange(len(y)))
    for j, coordinates in enumerate(np.ascontiguousarray(along.T)):
        scores += fit.weights[:, j, None] * coordinates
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


def neighbour_scores(dataset: Dataset, inputs: tuple[np.ndarray, np.ndarray]) -> dict[str, Any]:
    """Columns of `examples` too. Both splits' neighbours are found among the training examples."""
    train, test = (inputs[0], dataset.y_train), (inputs[1], dataset.y_test)
    splits = [neighbours_agree(*train), *([neighbours_agree(*train, test)] if len(test[1]) else [])]
    shares = np.concatenate([agree[:, :NEIGHBOURS].mean(axis=1) for agree in splits])
    return {"discriminability": shares, "neighbours_agree": [row for s in splits for row in s]}
