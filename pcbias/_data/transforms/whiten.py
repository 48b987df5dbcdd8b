"""ZCA whitening: every PC gets a variance of one, and the axes stay the pixels'."""

import math
from collections.abc import Iterator

import numpy as np

from pcbias._conditions.condition import Condition
from pcbias._conditions.rules import NON_NEGATIVE, UP_TO_ONE, WHOLE, Setting, Settings, choice
from pcbias._data.dataset import Outline
from pcbias._data.standardise import check_units
from pcbias._data.training_split import Rescaling, TrainingSplit, units_along_pcs
from pcbias._data.transforms import Facts, transform


def _is_on(c: Settings) -> bool:
    return c.whiten != "none"


def makes_orthogonal(c: Condition, examples: int, dimensions: int) -> bool:
    """Whether it keeps as many PCs as there are training examples to span them."""
    keeps_few = 0 < c.whiten_rank < examples - 1 or c.part("model").along_pcs(c)
    return examples <= dimensions and not keeps_few


def _check(c: Condition, data: Outline, members: int) -> Iterator[str]:
    n, q = data.train, math.prod(data.shape)
    if makes_orthogonal(c, n, q):
        yield (
            f"{data.name} has {n:,} training examples in {q:,} dimensions, so whitening "
            f"makes them nearly orthogonal. Cap the rank, say with --set whiten_rank={n // 5 + 1}."
        )


def _settle(c: Condition, facts: Facts) -> Condition:
    if facts.dataset:
        check_units(facts.dataset, c.standardise)
    return c


@transform(
    settings={
        "whiten": Setting("none", choice("none", "zca"), "Whitening of the inputs: none or zca"),
        "whiten_eps": Setting(
            1e-5,
            NON_NEGATIVE.within_float32(),
            "Added to each eigenvalue, as a share of the inputs' variance",
            _is_on,
        ),
        "whiten_rank": Setting(0, WHOLE, "The most PCs that whitening keeps. 0 keeps all", _is_on),
        "whiten_power": Setting(
            1.0,
            UP_TO_ONE,
            "How far to whiten, from 0 (raw) to 1 (white)",
            _is_on,
            quiet=True,
            implies={"whiten": "zca"},
        ),
    },
    when=_is_on,
    title="ZCA-whitened",
    along_pcs=_is_on,
    check=_check,
    settle=_settle,
)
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
