"""Amplification of a band of PCs, at the top or the bottom of the spectrum."""

import math

import numpy as np

from pcbias._conditions.condition import Condition
from pcbias._conditions.rules import BELOW_ONE, FACTOR, SHARE, Setting, Settings, choice
from pcbias._data.training_split import Rescaling, TrainingSplit
from pcbias._data.transforms import Eigenvalues, Facts, transform

_FAINT_BAND = 0.2  # The share of the variance that the bottom PCs are raised to by default.


def band(end: str, share: float, rank: int) -> slice:
    """The PCs to amplify: a share of those within the rank, and at least one."""
    size = max(1, round(share * rank))
    return slice(0, size) if end == "top" else slice(rank - size, rank)


def _is_on(c: Settings) -> bool:
    return c.amplify != "none"


def _share_of_variance(c: Condition, eigenvalues: np.ndarray) -> float:
    inside = band(c.amplify, c.amplify_share, len(eigenvalues))
    return float(eigenvalues[inside].sum() / eigenvalues.sum())


def _settle(c: Condition, facts: Facts) -> Condition:
    """No fixed strength suits the bottom PCs, whose variance may be anything."""
    if c.amplify != "bottom" or facts.given & {"amplify_strength", "amplify_to"}:
        return c
    rank = min(facts.rank(), c.whiten_rank or facts.rank())
    inside = len(range(rank)[band(c.amplify, c.amplify_share, rank)]) / rank
    share = _FAINT_BAND if inside < _FAINT_BAND else min(round((1 + inside) / 2, 2), 0.99)
    facts.chose(f"amplify_to={share:g} for the bottom PCs")
    return c.replace("amplify_to", share)


def _obstacle(
    c: Condition, eigenvalues: Eigenvalues, data: str, name: str
) -> tuple[str, str] | None:
    """Amplifying never shrinks a band."""
    if not c.amplify_to or (held := _share_of_variance(c, eigenvalues())) < c.amplify_to:
        return None
    return (
        f"The {c.amplify} PCs of {data} hold {held:.3g} of the variance under {name}, so "
        f"amplify_to={c.amplify_to:g} can't amplify them.",
        "Raise amplify_to, or give amplify_strength.",
    )


@transform(
    training_only=True,
    settings={
        "amplify": Setting(
            "none", choice("none", "top", "bottom"), "Which PCs are amplified: none, top or bottom"
        ),
        "amplify_share": Setting(0.015, SHARE, "The share of the PCs that are amplified", _is_on),
        "amplify_strength": Setting(
            10.0,
            FACTOR.within_float32(),
            "The factor on the amplified PCs' amplitude",
            lambda c: _is_on(c) and not c.amplify_to,
        ),
        "amplify_to": Setting(
            0.0,
            BELOW_ONE,
            "The share of the variance that they are amplified to",
            lambda c: _is_on(c) and c.amplify_to,
            instead_of="amplify_strength",
            exclusive=True,
        ),
    },
    when=_is_on,
    along_pcs=_is_on,
    settle=_settle,
    obstacle=_obstacle,
    columns=lambda c, eigenvalues: {"amplified_variance": _share_of_variance(c, eigenvalues())},
    pictured=True,
)
def amplify(
    train: TrainingSplit,
    *,
    amplify: str,
    amplify_share: float,
    amplify_strength: float,
    amplify_to: float,
) -> Rescaling:
    """By `amplify_strength`, or by the factor that gives the band `amplify_to` of the variance."""
    values, gain = train.eigenvalues, amplify_strength
    inside = band(amplify, amplify_share, len(values))
    if amplify_to:
        odds = amplify_to / (1 - amplify_to)
        gain = math.sqrt(odds * np.delete(values, inside).sum() / values[inside].sum())

    def gains(eigenvalues: np.ndarray) -> np.ndarray:
        factors = np.ones(len(eigenvalues))
        factors[band(amplify, amplify_share, len(eigenvalues))] = gain
        return factors

    return Rescaling(train, gains, projects=False)
