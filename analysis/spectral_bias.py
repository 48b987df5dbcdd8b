"""Discriminability against the spectral bias, in the plane"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from pcbias._data import flower
from pcbias.analysis._claims.claim import TOLERANCE, Claim, Result, below
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import Needs
from pcbias.analysis._claims.outputs import Picture
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import GREEN, INK, PURPLE, RED
from pcbias.analysis._script import main
from pcbias.analysis._stats import interval
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._tables.evidence import Evidence

_ARCS = 20


def _by_arc(values: np.ndarray) -> np.ndarray:
    return np.stack([arc.mean(axis=-1) for arc in np.array_split(values, _ARCS, axis=-1)], axis=-1)


def against_delay(scores: np.ndarray, discriminability: np.ndarray) -> Interval:
    """The bias is seen as delay: the share of training in which an arc's points are wrong."""
    arcs = _by_arc(discriminability)
    return Interval.correlation(lambda d: interval.pearson(d.mean(0), arcs), _by_arc(1 - scores))


SPECTRAL = Claim(
    "spectral",
    "In two dimensions, low discriminability marks what the spectral bias delays.",
    f"The correlation of discriminability and delay, over {_ARCS} arcs of the curve",
    against_delay,
    below(-0.8 + TOLERANCE),
    members=6,
    paper=-0.8,
    dataset="flower",
)
CLAIMS = [SPECTRAL]

NEEDS = Needs(
    "a condition on all of dataset=flower, with unaltered inputs and labels",
    [
        {
            "dataset": "flower",
            "model": "mlp",
            "depth": 4,
            "width": 64,
            "bias": True,
            "init": "he",
            "momentum": 0.9,
            "lr": 0.01,
            "epochs": 50,
            "members": 6,
        }
    ],
    models=["mlp"],
    forbids="standardise",
)


@experiment(claims=CLAIMS, needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    for ensemble in evidence.ensembles(lambda _: evidence.study.data_id == flower.flower().id):
        scores, discriminability = ensemble.accessibility(), evidence.example("discriminability")
        yield (result := SPECTRAL.judge([ensemble], scores, discriminability))
        caption = "The label's frequency rises along the curve. A point of the plots is an arc."
        yield Picture("spectral", caption, partial(_draw, result, scores, discriminability))


def _draw(result: Result, scores: np.ndarray, discriminability: np.ndarray) -> Figure:
    figure, (plane, by_frequency, against) = plots.grid(3)
    z, delay = flower.positions(scores.shape[1]), _by_arc(1 - scores)
    across, up = flower.points(z).T
    plane.scatter(across, up, c=np.where(flower.flower().y_train, GREEN, PURPLE), s=3)
    plane.set(aspect="equal", xlabel="x₁", ylabel="x₂", title="The two classes")
    frequency, arcs = _by_arc(flower.frequency(z)), _by_arc(discriminability)
    plots.band(by_frequency, frequency, delay, color=INK, label="delay (1 − accessibility)")
    by_frequency.plot(frequency, arcs, color=RED, label="discriminability")
    by_frequency.set(xlabel="Frequency (cycles per turn)", ylim=(0, 1.3), yticks=[0, 0.5, 1])
    by_frequency.legend()
    plots.points(against, arcs, [Interval.mean(arc) for arc in delay.T], color=INK, linestyle="")
    against.set(xlabel="Discriminability", ylabel="Delay")
    against.set_title(f"r = {result.found}")
    return plots.titled(figure, result.ensembles)


if __name__ == "__main__":
    main(__file__)
