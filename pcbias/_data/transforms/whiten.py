"""ZCA whitening: every PC gets a variance of one, and the axes stay the pixels'."""

import numpy as np

from pcbias._conditions.transform import transform
from pcbias._data.transforms.rescaling import Rescaling
from pcbias._data.transforms.training_split import TrainingSplit, units_along_pcs


@transform
def whiten(
    train: TrainingSplit, *, whiten_eps: float, whiten_rank: int, whiten_power: float
) -> Rescaling:
    """PCs beyond the numerical rank, or beyond `whiten_rank`, are dropped.

    A power under 1 goes part of the way, with the mean too. At 0 the training split is unchanged.
    `whiten_eps` is a share of the inputs' own variance, so their units don't matter.
    """
    floor = whiten_eps * units_along_pcs(train)

    def gains(eigenvalues: np.ndarray) -> np.ndarray:
        return (eigenvalues + floor)[: whiten_rank or None] ** (-whiten_power / 2)

    return Rescaling(train, gains, projects=True, mean_left=1 - whiten_power)
