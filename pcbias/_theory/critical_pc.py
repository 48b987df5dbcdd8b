"""The critical PC: how many of the top PCs least squares needs to get an example right."""

import numpy as np

from pcbias._data.least_squares import LeastSquares
from pcbias._data.spectrum import chunk_rows


def critical_pcs(fit: LeastSquares, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
