"""TP-agreement, the share of networks that get an example right, and how bimodal it is."""

import math

import numpy as np


def bimodality(agreement: np.ndarray) -> float:
    """Kurtosis − skewness² − 1 over the examples. It is 0 for two values, and 2 for a normal."""
    centred = agreement - agreement.mean()
    squares = centred * centred
    if (variance := squares.mean()) < 1e-18:
        return math.nan
    third, fourth = (squares @ each / len(centred) for each in (centred, squares))
    return float(fourth / variance**2 - third**2 / variance**3 - 1)


def null_bimodality(accuracies: np.ndarray) -> float:
    """The bimodality of independent networks with these accuracies. Their cumulants add."""
    each = accuracies * (1 - accuracies)
    if (variance := each.sum()) < 1e-18:
        return math.nan
    third, fourth = each @ (1 - 2 * accuracies), each @ (1 - 6 * each)
    return float(fourth / variance**2 - third**2 / variance**3 + 2)
