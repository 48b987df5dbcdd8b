"""What the data alone say of each example: its critical PC, and who its neighbours are."""

from typing import Any

import numpy as np

from pcbias._data.dataset import Dataset
from pcbias._data.least_squares import LeastSquares
from pcbias._data.spectrum import Spectrum
from pcbias._theory.critical_pc import critical_pcs
from pcbias._theory.neighbours import nearest

NEIGHBOURS = 50  # The k of discriminability, which the paper leaves open.
NEIGHBOUR_COUNTS = (10, NEIGHBOURS, 100)


def neighbours_agree(
    x: np.ndarray, y: np.ndarray, others: tuple[np.ndarray, np.ndarray] | None = None
) -> np.ndarray:
    """Whether each example's nearest 100 in `x` share its label, nearest first, as [n, 100].

    The examples are `others`, or else those of `x`, and then none is its own neighbour.
    """
    queries, labels = others or (None, y)
    return y[nearest(x, max(NEIGHBOUR_COUNTS), queries)] == labels[:, None]


def example_scores(
    dataset: Dataset, inputs: tuple[np.ndarray, np.ndarray], centred: Spectrum
) -> dict[str, dict[str, Any]]:
    """Each split's columns of the `examples` table, from the standardised inputs."""
    train, test = (inputs[0], dataset.y_train), (inputs[1], dataset.y_test)
    classifier = LeastSquares.fit(*train, len(dataset.classes), centred)
    scores = {}
    for split, examples in (("train", train), ("test", test)):
        first, stable = critical_pcs(classifier, *examples)
        agree = neighbours_agree(*train, others=test if split == "test" else None)
        scores[split] = {
            "critical_pc": np.ma.masked_equal(first, 0),
            "stable_pc": np.ma.masked_equal(stable, 0),
            "discriminability": agree[:, :NEIGHBOURS].mean(axis=1),
            "neighbours_agree": agree,
        }
    return scores
