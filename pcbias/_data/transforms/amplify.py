"""Amplification of the top or the bottom PCs."""

import math
from collections.abc import Callable

import numpy as np

from pcbias._conditions.transform import transform
from pcbias._data.transforms.rescaling import Rescaling
from pcbias._data.transforms.training_split import TrainingSplit


@transform(training_only=True)
def amplify(
    train: TrainingSplit, *, amplify: str, amplify_share: float, amplify_strength: float
) -> Rescaling:
    return _scaled(train, amplify, amplify_share, lambda *_: amplify_strength)


@transform(training_only=True)
def amplify_to(
    train: TrainingSplit, *, amplify: str, amplify_share: float, amplify_to: float
) -> Rescaling:
    """By the factor that leaves the band with this share of the variance, which it must lack."""

    def factor(inside: float, outside: float) -> float:
        return math.sqrt(amplify_to / (1 - amplify_to) * outside / inside)

    return _scaled(train, amplify, amplify_share, factor)


def _scaled(
    train: TrainingSplit, end: str, share: float, factor: Callable[[float, float], float]
) -> Rescaling:
    """`factor` is given the variance inside the band, and outside it."""
    values = train.eigenvalues
    inside = band(end, share, len(values))
    gain = factor(values[inside].sum(), np.delete(values, inside).sum())

    def gains(eigenvalues: np.ndarray) -> np.ndarray:
        factors = np.ones(len(eigenvalues))
        factors[band(end, share, len(eigenvalues))] = gain
        return factors

    return Rescaling(train, gains, projects=False)


def band(end: str, share: float, rank: int) -> slice:
    """The PCs to amplify: a share of those within the rank, and at least one."""
    size = max(1, round(share * rank))
    return slice(0, size) if end == "top" else slice(rank - size, rank)
