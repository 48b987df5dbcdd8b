"""What doesn't vary, to the precision of the data: constant features, and PCs that are rounding."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from pcbias._base.errors import InputError
from pcbias._base.words import count
from pcbias._data.dataset import Dataset, ranges
from pcbias._data.spectrum import Spectrum

# How far a computed constant may range, as a multiple of its type's epsilon.
_ROUNDINGS = {"f2": 1.5, "f4": 6, "f8": 16}
_SAMPLE = 1000  # Rows, which are enough to show how the values were written.
_MOST_DECIMALS = 8
_FINEST = 1e-13  # Under this share of a variance, rounding falls outside the numerical rank.
_COARSEST = 1e-4  # Over this one, the values are levels that were meant, such as halves.


def without_constants(dataset: Dataset) -> Dataset:
    """A channel or feature that is constant in training gets that one value in both splits.

    Standardising would blow its rounding up, and no network has been trained to ignore it.
    """
    if dataset.one_scale:  # Embeddings, which may not have been computed yet.
        return dataset
    train, test = dataset.x_train, dataset.x_test
    low, high = ranges(train)
    size = np.maximum(np.abs(low), np.abs(high))
    error = {kind: most * float(np.finfo(kind).eps) for kind, most in _ROUNDINGS.items()}
    with np.errstate(over="ignore"):
        # float32 keeps its errors in a wider type. Whole numbers have none.
        single = (low == low.astype("f4")) & (high == high.astype("f4"))
        share = np.where(single, error["f2" if train.dtype == np.float16 else "f4"], error["f8"])
        share[(low % 1 == 0) & (high % 1 == 0)] = 0
        constant = np.flatnonzero(high - low <= share * size)
    if len(constant) == len(low):
        raise InputError(f"The training examples of {dataset.name} are all the same.")
    value = low[constant, None, None]
    stray = (high > low)[constant] | (test[:, constant] != value).any(axis=(0, 2, 3))
    if not stray.any():
        return dataset
    train, test = (x.astype(np.result_type(train, test)) for x in (train, test))
    train[:, constant] = test[:, constant] = value
    inputs = count(int(stray.sum()), "channel" if dataset.is_image else "feature")
    line = f"{dataset.name}: fixed {inputs} in both splits, for being constant in training."
    summary = *dataset.summary, line
    return dataclasses.replace(dataset, x_train=train, x_test=test, summary=summary)


def rounding(dataset: Dataset) -> np.ndarray | None:
    """The share of each input's variance that is rounding [q]. None if it is negligible.

    It is read from the values and not from their type, since the dataset's id ignores the type.
    """
    if dataset.one_scale or dataset.x_train.dtype.kind != "f":
        return None
    x = dataset.sample(_SAMPLE).x_train.astype(np.float64)
    x = x.reshape(len(x), -1)
    whole = (x == x.round()).all(axis=0)
    fractions, _ = np.frexp(x[:, ~whole])
    # The significant bits of bfloat16, float16 and float32.
    bits = next((b for b in (8, 11, 24) if not (np.ldexp(fractions, b) % 1).any()), 53)
    with np.errstate(all="ignore"):  # Of constants, and of values at the ends of the range.
        spread = x.std(axis=0)
        shares = ((2.0 ** (0.5 - bits) * x / spread) ** 2).mean(axis=0) / 12
        for decimals in range(_MOST_DECIMALS, 0, -1):
            step = 10.0**-decimals
            error = 2.0 ** (1 - min(bits, 50)) * np.abs(x)
            written = ((np.abs(x - x.round(decimals)) <= error) & (error < step / 10)).all(axis=0)
            shares = np.where(written, np.maximum(shares, (step / spread) ** 2 / 12), shares)
    shares = np.where(~whole & (shares < _COARSEST), shares, 0)
    return shares if shares.max() > _FINEST else None


def without_rounding(
    spectrum: Spectrum, shares: np.ndarray | None, x: Callable[[], np.ndarray], labels: np.ndarray
) -> Spectrum:
    """The centred PCs of rows x [n, q], without those that rounding alone would explain."""
    if shares is None:
        return spectrum
    # The largest of pure noise's eigenvalues is this many times their mean (Marchenko–Pastur).
    edge = (1 + math.sqrt(len(shares) / len(labels))) ** 2
    faint = spectrum.eigenvalues <= 2 * edge * spectrum.along(shares * spectrum.variances)
    if faint.any():
        # A difference in the last digit may be real. If it tells the classes apart, it stays.
        along = x() @ spectrum.directions[faint].T
        along = (along - along.mean(axis=0)) / along.std(axis=0)
        sizes = np.bincount(labels)
        sums = np.array([np.bincount(labels, column) for column in along.T])
        chi_squared = (sums**2 / np.maximum(sizes, 1)).sum(axis=1)
        faint[faint] = chi_squared < len(sizes) + 10 * math.sqrt(len(sizes)) + 20
    if not faint.any():
        return spectrum
    return Spectrum(spectrum.eigenvalues[~faint], spectrum.directions[~faint])
