"""Standardisation, which comes before every other transform."""

import numpy as np

from pcbias._data.dataset import Dataset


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
