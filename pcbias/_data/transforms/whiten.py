"""ZCA whitening: every PC gets a variance of one, and the axes stay the pixels'."""

from pcbias._data.transforms.rescaling import Rescaling
from pcbias._data.transforms.training_split import TrainingSplit
from pcbias._spec.transform import transform


@transform
def whiten(train: TrainingSplit, *, whiten_eps: float, whiten_rank: int) -> Rescaling:
    """PCs beyond the numerical rank, or beyond `whiten_rank`, are dropped."""
    return Rescaling(
        train, lambda values: (values[: whiten_rank or None] + whiten_eps) ** -0.5, projects=True
    )
