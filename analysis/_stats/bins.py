"""Pools neighbouring PCs, so that the tail of a spectrum is a line and not a smear."""

import numpy as np

from pcbias._data.spectrum import log_spaced

_BINS, _MOST_STEPS = 40, 6


def pooled(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Bins along the last axis: their centres, sizes and sums."""
    edges = log_spaced(values.shape[-1] + 1, _BINS)
    sums = np.add.reduceat(values, edges[:-1] - 1, axis=-1)
    return np.sqrt(edges[:-1] * (edges[1:] - 1)), np.diff(edges), sums


def shares_of_start(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From [recorded steps, PCs]: the centres of pooled PCs, a few rows, and their values."""
    centres, _, sums = pooled(values**2)
    rows = np.unique(np.linspace(1, len(values) - 1, _MOST_STEPS).round().astype(int))
    with np.errstate(invalid="ignore", divide="ignore"):
        return centres, rows, np.sqrt(sums[rows] / sums[0])
