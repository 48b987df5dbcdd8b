"""The labels that a condition trains on: shuffled, then made separable, then partly flipped.

They depend on the data and the label settings alone, so all members and a whitened twin share them.
"""

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.rules import BELOW_ONE, WHOLE, Setting, choice
from pcbias._data.least_squares import LeastSquares
from pcbias._data.transforms import Labelled, too_few_pcs, transform


@transform(
    of_labels=True,
    settings={
        "labels": Setting("real", choice("real", "shuffled"), "real or shuffled"),
        "separable": Setting(
            0, WHOLE, "If not 0, relabels so that this many top PCs separate the classes"
        ),
        "label_noise": Setting(
            0.0, BELOW_ONE, "The share of training labels flipped to another class"
        ),
        "label_seed": Setting(
            0,
            WHOLE,
            "Picks the shuffle and the flips",
            lambda c: c.labels == "shuffled" or c.label_noise,
        ),
    },
    when=lambda c: c.labels != "real" or c.separable or c.label_noise,
    along_pcs=lambda c: c.separable,
    check=lambda c, data, _: too_few_pcs("separable", c.separable, data),
)
def relabel(
    data: Labelled, *, labels: str, separable: int, label_noise: float, label_seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Only `separable` changes the test split's labels."""
    dataset, (train, test), classes = data.dataset, data.labels, len(data.dataset.classes)
    rng = np.random.default_rng([int(dataset.id, 16), label_seed])
    if labels == "shuffled":
        train = rng.permutation(train)
    if separable:
        separator = LeastSquares.fit(data.inputs[0], train, classes, data.centred(), separable)
        train, test = map(separator.classify, data.inputs)
        if train.min() == train.max():
            raise InputError(
                f"separable={separable} leaves {dataset.name} with one class, since a "
                f"classifier on that many PCs always answers {dataset.classes[train[0]]!r}. Raise "
                "separable, or use classes of like sizes."
            )
    if label_noise:
        # Drawn for every example, so that a larger share flips those of a smaller one and more.
        order, shifts = rng.permutation(len(train)), rng.integers(1, classes, len(train))
        flipped = order < round(label_noise * len(train))
        train = (train + shifts * flipped) % classes
    return train, test
