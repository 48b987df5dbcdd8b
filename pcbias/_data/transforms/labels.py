"""The labels that a condition trains on: shuffled, then made separable, then partly flipped.

They depend on the data and the label settings alone, so all members and a whitened twin share them.
"""

from collections.abc import Callable

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.settings import Condition
from pcbias._data.dataset import Dataset
from pcbias._data.least_squares import LeastSquares
from pcbias._data.spectrum import Spectrum


def labels_key(c: Condition) -> tuple[object, ...]:
    return c.labels, c.separable, c.label_noise, c.label_seed


def relabel(
    dataset: Dataset,
    condition: Condition,
    inputs: tuple[np.ndarray, np.ndarray],
    centred: Callable[[], Spectrum],
) -> tuple[np.ndarray, np.ndarray]:
    """Both splits' labels, given their standardised inputs. Only `separable` changes the test's."""
    train, test, classes = dataset.y_train, dataset.y_test, len(dataset.classes)
    rng = np.random.default_rng([int(dataset.id, 16), condition.label_seed])
    if condition.labels == "shuffled":
        train = rng.permutation(train)
    if condition.separable:
        separator = LeastSquares.fit(inputs[0], train, classes, centred(), condition.separable)
        train, test = map(separator.classify, inputs)
        if train.min() == train.max():
            raise InputError(
                f"separable={condition.separable} leaves {dataset.name} with one class, since a "
                f"classifier on that many PCs always answers {dataset.classes[train[0]]!r}. Raise "
                "separable, or use classes of like sizes."
            )
    if condition.label_noise:
        # Drawn for every example, so that a larger share flips those of a smaller one and more.
        order, shifts = rng.permutation(len(train)), rng.integers(1, classes, len(train))
        flipped = order < round(condition.label_noise * len(train))
        train = (train + shifts * flipped) % classes
    return train, test
