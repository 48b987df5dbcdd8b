"""Accessibility against discriminability (Table 1)"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from pcbias._theory.example_scores import NEIGHBOURS
from pcbias.analysis._claims.claim import Claim, Result, above, near
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import NON_LINEAR, Needs
from pcbias.analysis._claims.outputs import Picture
from pcbias.analysis._figures import plots
from pcbias.analysis._script import main
from pcbias.analysis._stats import interval
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._tables.evidence import Evidence

_SAYS = "Accessibility follows discriminability loosely in pixels, and closely in the last layer."
_RISES = "Accessibility rises with discriminability."
_SPACES = ("raw", "penultimate")
_TABLE = {
    "small-mammals": (0.46, 0.85),
    "cifar100": (0.51, 0.85),
    "stl10": (0.44, 0.70),
    "imagenet20": (0.01, 0.54),
}


def agreement(scores: np.ndarray, discriminability: np.ndarray) -> Interval:
    """Both are [members, examples], though the raw data's discriminability may be one row."""
    pairs = np.stack(np.broadcast_arrays(scores, discriminability), axis=1)
    return Interval.correlation(lambda p: interval.pearson(*p.mean(axis=0)), pairs)


QUOTED = {
    (dataset, space): Claim(
        "table1",
        _SAYS,
        "Their correlation",
        agreement,
        near(r),
        part=space,
        members=6,
        paper=r,
        dataset=dataset,
    )
    for dataset, values in _TABLE.items()
    for space, r in zip(_SPACES, values, strict=True)
}
# The paper gives no number for any other data, CIFAR-10 included.
ELSEWHERE = {
    s: Claim("table1", _RISES, "Their correlation", agreement, above(0.05), part=s) for s in _SPACES
}
CLAIMS = [*QUOTED.values(), *ELSEWHERE.values()]

NEEDS = Needs(
    "the measurement penultimate, of a non-linear network on unaltered inputs and labels",
    [{"model": "mlp", "width": 128, "lr": 0.02, "members": 6}],
    models=NON_LINEAR,
    allows="flip crop",
    forbids="standardise",
)


@experiment(claims=CLAIMS, measure=["penultimate"], needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    for ensemble in evidence.ensembles(lambda c: c.unaltered, "penultimate"):
        scores = ensemble.accessibility()
        last = ensemble.read("penultimate", "discriminability", neighbours=NEIGHBOURS)[:, 0]
        spaces = dict(zip(_SPACES, (evidence.example("discriminability")[None], last), strict=True))
        dataset = evidence.study.dataset if ensemble.condition.convolutional else ""
        results = [
            QUOTED.get((dataset, space), ELSEWHERE[space]).judge(
                [ensemble], scores, values, part=ensemble.condition.model
            )
            for space, values in spaces.items()
        ]
        yield from results
        caption = f"Discriminability is the share of {NEIGHBOURS} neighbours in an example's class."
        yield Picture("table1", caption, partial(_draw, results, scores, spaces))


def _draw(results: list[Result], scores: np.ndarray, spaces: dict[str, np.ndarray]) -> Figure:
    figure, axes = plots.grid(2, sharey=True)
    for ax, result, (space, values) in zip(axes, results, spaces.items(), strict=True):
        plots.dots(ax, values.mean(axis=0), scores.mean(axis=0))
        ax.set(xlabel=f"Discriminability, {space}", title=f"r = {result.found}")
    axes[0].set_ylabel("Accessibility")
    return plots.titled(figure, results[0].ensembles)


if __name__ == "__main__":
    main(__file__)
