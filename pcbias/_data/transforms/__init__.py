"""Standardisation, whitening and amplification.

Every map is fitted to the training split alone. Inputs are flat rows [n, q].
"""

import numpy as np

from pcbias._data.dataset import Dataset
from pcbias._data.spectrum import Spectrum, chunk_rows
from pcbias._spec.settings import Condition


def standardise(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Both splits in float64, each channel with the training split's mean and spread removed."""
    train = dataset.x_train.astype(np.float64, order="C")
    test = dataset.x_test.astype(np.float64, order="C")
    mean = train.mean(axis=(0, 2, 3), keepdims=True)
    train -= mean
    test -= mean
    spread = np.sqrt(np.einsum("nchw,nchw->c", train, train) / train[:, 0].size)
    spread[train.max(axis=(0, 2, 3)) == train.min(axis=(0, 2, 3))] = 1
    train /= spread[:, None, None]
    test /= spread[:, None, None]
    return train.reshape(len(train), -1), test.reshape(len(test), train[0].size)


def whitening_gains(condition: Condition, spectrum: Spectrum) -> np.ndarray:
    """The factor on each PC that is kept. ZCA drops those beyond the rank, or beyond its cap."""
    if not condition.whitened:
        return np.ones(spectrum.rank)
    return (spectrum.eigenvalues[: condition.whiten_rank or None] + condition.whiten_eps) ** -0.5


def band(condition: Condition, rank: int) -> slice:
    """The PCs to amplify: a share of those within the rank, and at least one."""
    size = max(1, round(condition.amplify_share * rank))
    return slice(0, size) if condition.amplify == "top" else slice(rank - size, rank)


def training_gains(condition: Condition, spectrum: Spectrum) -> np.ndarray:
    """The factor on each kept PC of the training split, amplification included."""
    gains = whitening_gains(condition, spectrum)
    if condition.amplified:
        gains[band(condition, len(gains))] *= condition.amplify_strength
    return gains


def amplified_variance(condition: Condition, spectrum: Spectrum) -> float:
    """The share of the training split's variance that the amplified band ends up with."""
    gains = training_gains(condition, spectrum)
    variances = spectrum.eigenvalues[: len(gains)] * gains**2
    return float(variances[band(condition, len(gains))].sum() / variances.sum())


def rescale(
    x: np.ndarray, mean: np.ndarray, gains: np.ndarray, condition: Condition, spectrum: Spectrum
) -> np.ndarray:
    """Apply the gains along the centred `spectrum`, about the training split's mean."""
    # Whitening rebuilds the input from its PCs. Amplification alone adds to a few of them.
    gains = gains if condition.whitened else gains - 1
    used = slice(len(gains)) if condition.whitened else np.flatnonzero(gains)
    directions = spectrum.directions[used]
    out = np.empty(x.shape, condition.dtype)
    size = chunk_rows(x)
    merged = None
    if condition.whitened and len(x) > 2 * x.shape[1]:  # One product a row, in place of two.
        merged = directions.T * gains @ directions
    for start in range(0, len(x), size):
        rows = x[start : start + size]
        if merged is None:
            scaled = ((rows - mean) @ directions.T * gains[used]) @ directions
        else:
            scaled = (rows - mean) @ merged
        out[start : start + size] = scaled if condition.whitened else rows + scaled
    return out
