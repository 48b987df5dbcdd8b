"""Amplification of the top or the bottom PCs."""

import numpy as np

from pcbias._data.transforms.rescaling import Rescaling
from pcbias._data.transforms.training_split import TrainingSplit
from pcbias._spec.transform import transform


@transform(training_only=True)
def amplify(
    train: TrainingSplit, *, amplify: str, amplify_share: float, amplify_strength: float
) -> Rescaling:
    def gains(eigenvalues: np.ndarray) -> np.ndarray:
        factors = np.ones(len(eigenvalues))
        factors[band(amplify, amplify_share, len(eigenvalues))] = amplify_strength
        return factors

    return Rescaling(train, gains, projects=False)


def band(end: str, share: float, rank: int) -> slice:
    """The PCs to amplify: a share of those within the rank, and at least one."""
    size = max(1, round(share * rank))
    return slice(0, size) if end == "top" else slice(rank - size, rank)
