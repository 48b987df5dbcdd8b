"""The dataset of Deep LDA's synthetic problems, which draw their scatter matrices directly."""

import numpy as np

from pcbias._data.dataset import Dataset


def placeholder() -> Dataset:
    x, y = np.empty((0, 1, 1, 1)), np.empty(0, np.int64)
    return Dataset("random-scatter", x, y, x, y, ())
