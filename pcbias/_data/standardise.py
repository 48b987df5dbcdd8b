"""Standardisation, which comes before every other transform."""

import weakref

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.condition import BY_CHANNEL
from pcbias._conditions.rules import LARGEST
from pcbias._data.dataset import Dataset, ranges
from pcbias._data.spectrum import effective_pcs, white_pcs

_SAMPLE = 2000  # Rows, which are enough to see the features' scales and whether they correlate.
_FLATTER = 1.25  # The growth in the effective number of PCs that counts as flattening.
# Every whitened condition asks for its data's spreads.
_SPREADS = weakref.WeakKeyDictionary[Dataset, np.ndarray]()


def standardise(dataset: Dataset, rule: str = BY_CHANNEL) -> tuple[np.ndarray, np.ndarray]:
    """Both splits as flat rows in float64, under a value of the setting `standardise`.

    Each channel loses the training split's mean. It is then divided by its own spread, or under
    `global` by one spread for all, which keeps the shape of the spectrum.
    """
    train = dataset.x_train.astype(np.float64, order="C")
    test = dataset.x_test.astype(np.float64, order="C")
    low, high = ranges(train)
    size, varies = np.maximum(-low, high), high > low
    if rule != "none":
        apart = rule == BY_CHANNEL and not dataset.one_scale
        # A power of two loses no digit, and keeps the squares of any units within range.
        _, exponent = np.frexp(
            size if apart else np.where(varies, size[varies].max(initial=0), size)
        )
        for x in (train, test):
            np.ldexp(x, -exponent[:, None, None], out=x)
            x -= np.ldexp(low, -exponent)[:, None, None]  # A sum far from zero would lose digits.
        mean = train.mean(axis=(0, 2, 3), keepdims=True)
        for x in (train, test):
            x -= mean
            x[:, ~varies] = 0
        variance = np.einsum("nchw,nchw->c", train, train) / train[:, 0].size
        spread = np.sqrt(np.where(varies, variance if apart else variance.mean(), 1))
        for x in (train, test):
            x /= spread[:, None, None]
    elif not 1 / LARGEST < size.max() < LARGEST:
        raise InputError(
            f"The largest value of {dataset.name} is {size.max():g}, which can't be trained on as "
            "it is. Use standardise=global."
        )
    return train.reshape(len(train), -1), test.reshape(len(test), train[0].size)


def has_unit_variance(dataset: Dataset, rule: str) -> bool:
    """Whether a variance of 1 is the natural size of every input, once they are standardised."""
    return rule == BY_CHANNEL or (rule == "global" and (dataset.is_image or dataset.one_scale))


def scales_are_a_spectrum(dataset: Dataset) -> bool:
    """Whether the features are in one unit, and scaling each would whiten them, as it would PCA's.

    Features in one unit are continuous and share an origin, and their spreads fall smoothly.
    """
    if dataset.is_image or dataset.one_scale:
        return False
    rows, x, spreads = _sample(dataset)
    if len(spreads) < 2:
        return False
    levels = 1 + np.count_nonzero(np.diff(np.sort(rows, axis=0), axis=0), axis=0)
    discrete = (levels < min(10, len(rows) / 2)) | (rows % 1 == 0).all(axis=0)
    means = rows.mean(axis=0)
    centred = np.abs(means - np.median(means)) < 2 * spreads
    falling = np.sort(spreads)[::-1] / spreads.max()
    smooth = (falling[1:] > falling[:-1] / 5).all() and falling[-1] > 1e-4
    gentle = falling >= 1 / (3 * np.arange(1, len(falling) + 1) ** 2)
    if discrete.any() or not smooth or min(centred.mean(), gentle.mean()) < 0.75:
        return False
    before, after = (_effective_pcs(each) for each in (x * spreads / spreads.max(), x))
    return after > max(_FLATTER * before, white_pcs(*x.shape) / 2)


def check_units(dataset: Dataset, rule: str) -> None:
    """Whitening can't bring back a feature whose variance is lost in the rounding of another's."""
    if has_unit_variance(dataset, rule) or dataset.is_image or dataset.one_scale:
        return
    if (spreads := _SPREADS.get(dataset)) is None:
        spreads = _SPREADS[dataset] = _sample(dataset)[2]
    resolved = 100 * max(dataset.x_train.shape) * np.finfo(np.float64).eps
    if len(spreads) and spreads.min() < np.sqrt(resolved) * spreads.max():
        raise InputError(
            f"The features of {dataset.name} have spreads from {spreads.min():.2g} to "
            f"{spreads.max():.2g}, which is too far apart to whiten under standardise={rule}. "
            "Use standardise=channel."
        )


def _sample(dataset: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some rows of the features that vary, the same standardised, and those features' spreads."""
    rows = dataset.sample(_SAMPLE).x_train[:, :, 0, 0].astype(np.float64)
    rows = rows[:, rows.max(axis=0) > rows.min(axis=0)]
    x = rows / (size := np.abs(rows).max(axis=0))
    return rows, (x - x.mean(axis=0)) / x.std(axis=0), size * x.std(axis=0)


def _effective_pcs(x: np.ndarray) -> float:
    return effective_pcs(x @ x.T if len(x) < x.shape[1] else x.T @ x)
