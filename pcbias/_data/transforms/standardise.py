"""Standardisation, which comes before every other transform."""

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data.dataset import Dataset
from pcbias._data.spectrum import effective_pcs, sample_rows, white_pcs
from pcbias._spec.rules import LARGEST
from pcbias._spec.settings import BY_CHANNEL

_SAMPLE = 2000  # Rows, which are enough to see the features' scales and whether they correlate.
_FLATTER = 1.25  # The growth in the effective number of PCs that counts as flattening.


def standardise(dataset: Dataset, rule: str = BY_CHANNEL) -> tuple[np.ndarray, np.ndarray]:
    """Both splits as flat rows in float64, under a value of the setting `standardise`.

    Each channel loses the training split's mean. It is then divided by its own spread, or under
    `global` by one spread for all, which keeps the shape of the spectrum.
    """
    train = dataset.x_train.astype(np.float64, order="C")
    test = dataset.x_test.astype(np.float64, order="C")
    low, high = train.min(axis=(0, 2, 3)), train.max(axis=(0, 2, 3))
    size, varies = np.maximum(-low, high), high > low
    if rule != "none":
        apart = rule == BY_CHANNEL and not dataset.one_scale
        # A power of two loses no digit, and keeps the squares of any units within range.
        _, exponent = np.frexp(
            size if apart else np.where(varies, size[varies].max(initial=0), size)
        )
        for x in (train, test):
            np.ldexp(x, -exponent[:, None, None], out=x)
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

    In a spectrum the k-th spread is seldom under 1 / 3k² of the first. Mixed units soon are.
    """
    if dataset.is_image or dataset.one_scale:
        return False
    x, spreads = _sample(dataset)
    if x.shape[1] < 2:
        return False
    falling = np.sort(spreads)[::-1] / spreads.max()
    if np.mean(falling >= 1 / (3 * np.arange(1, len(falling) + 1) ** 2)) < 0.75:
        return False
    before, after = (_effective_pcs(each) for each in (x * spreads / spreads.max(), x))
    return after > max(_FLATTER * before, white_pcs(*x.shape) / 2)


def check_units(dataset: Dataset, rule: str) -> None:
    """Whitening can't bring back a feature whose variance is lost in the rounding of another's."""
    if has_unit_variance(dataset, rule) or dataset.is_image or dataset.one_scale:
        return
    _, spreads = _sample(dataset)
    resolved = 100 * max(dataset.x_train.shape) * np.finfo(np.float64).eps
    if len(spreads) and spreads.min() < np.sqrt(resolved) * spreads.max():
        raise InputError(
            f"The features of {dataset.name} have spreads from {spreads.min():.2g} to "
            f"{spreads.max():.2g}, which is too far apart to whiten under standardise={rule}. "
            "Use standardise=channel."
        )


def _sample(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Some standardised rows of the features that vary, and those features' own spreads."""
    x = dataset.x_train[sample_rows(len(dataset.y_train), _SAMPLE), :, 0, 0].astype(np.float64)
    x = x[:, x.max(axis=0) > x.min(axis=0)]
    size = np.abs(x).max(axis=0)
    x = x / size
    return (x - x.mean(axis=0)) / x.std(axis=0), size * x.std(axis=0)


def _effective_pcs(x: np.ndarray) -> float:
    return effective_pcs(x @ x.T if len(x) < x.shape[1] else x.T @ x)
