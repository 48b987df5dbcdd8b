"""Standardisation, which comes before every other transform."""

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data.dataset import Dataset
from pcbias._data.spectrum import effective_pcs, is_white
from pcbias._spec.rules import LARGEST
from pcbias._spec.settings import BY_CHANNEL

_SAMPLE = 2000  # Rows, which are enough to see whether a spectrum is flat.
_FLATTER = 1.25  # The growth in the effective number of PCs that is worth a warning.


def standardise(dataset: Dataset, rule: str = BY_CHANNEL) -> tuple[np.ndarray, np.ndarray]:
    """Both splits as flat rows in float64, under a value of the setting `standardise`.

    Each channel loses the training split's mean. It is then divided by its own spread, or under
    `global` by one spread for all, which keeps the shape of the spectrum.
    """
    train = dataset.x_train.astype(np.float64, order="C")
    test = dataset.x_test.astype(np.float64, order="C")
    if rule != "none":
        mean = train.mean(axis=(0, 2, 3), keepdims=True)
        train -= mean
        test -= mean
        variance = np.einsum("nchw,nchw->c", train, train) / train[:, 0].size
        varies = train.max(axis=(0, 2, 3)) != train.min(axis=(0, 2, 3))
        apart = rule == BY_CHANNEL and not dataset.one_scale
        spread = np.sqrt(np.where(varies, variance if apart else variance.mean(), 1))
        train /= spread[:, None, None]
        test /= spread[:, None, None]
    elif max(-train.min(), train.max()) > LARGEST:
        raise InputError(
            f"{dataset.name} has values past {LARGEST:g}, which can't be trained on as they are. "
            "Use standardise=global."
        )
    return train.reshape(len(train), -1), test.reshape(len(test), train[0].size)


def flattening_warning(dataset: Dataset) -> str | None:
    """Uncorrelated features, such as PCA's, are whitened by giving each a variance of one."""
    if dataset.is_image or dataset.one_scale:
        return None
    rows = np.random.default_rng(0).permutation(len(dataset.x_train))[:_SAMPLE]
    x = dataset.x_train[np.sort(rows), :, 0, 0].astype(np.float64)
    x = x[:, x.max(axis=0) > x.min(axis=0)]
    if not x.size:
        return None
    x = (x - x.mean(axis=0)) / np.abs(x).max()
    before, after = (_effective_pcs(each) for each in (x, x / np.maximum(x.std(axis=0), 1e-150)))
    if after < _FLATTER * before or not is_white(after, *x.shape):
        return None
    return (
        f"Standardising each feature of {dataset.name} has already whitened it: its variance was "
        f"spread over about {before:.0f} PCs, and now over {after:.0f}. No PC leads, so whitening "
        "has nothing to remove. To keep the spectrum, use --set standardise=global."
    )


def _effective_pcs(x: np.ndarray) -> float:
    return effective_pcs(x @ x.T if len(x) < x.shape[1] else x.T @ x)
