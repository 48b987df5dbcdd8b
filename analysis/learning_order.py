"""The order of learning, against a linear network's and the critical PC (Fig. 5)"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from pcbias.analysis._claims.claim import TOLERANCE, Claim, Result, above, below
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import Needs
from pcbias.analysis._claims.outputs import Picture
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import INK
from pcbias.analysis._script import main
from pcbias.analysis._stats import interval
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._stats.loc import ceiling, loc_between_halves, reliability
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble

_SMOOTHING = 10
_SAYS = "Examples with a later critical PC are learned later."


def between_ensembles(a: np.ndarray, b: np.ndarray) -> Interval:
    return Interval.correlation(lambda a, b: interval.pearson(a.mean(axis=0), b.mean(axis=0)), a, b)


def per_example(scores: np.ndarray, pcs: np.ndarray) -> Interval:
    """Examples with no such PC, which are NaN, are left out here and below."""
    known = ~np.isnan(pcs)
    return Interval.correlation(lambda s: interval.pearson(s.mean(0), pcs[known]), scores[:, known])


def by_rank(scores: np.ndarray, pcs: np.ndarray) -> Interval:
    known = ~np.isnan(pcs)
    ranks = interval.ranks(pcs[known])
    return Interval.correlation(
        lambda s: interval.pearson(interval.ranks(s.mean(axis=0)), ranks), scores[:, known]
    )


def smoothed(scores: np.ndarray, pcs: np.ndarray) -> Interval:
    x, curves = _curves(scores, pcs)
    return Interval.correlation(lambda c: interval.pearson(c.mean(axis=0), x), curves)


def _curves(scores: np.ndarray, pcs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each member's mean score at each critical PC that occurs, under a moving average."""
    known = ~np.isnan(pcs)
    values, groups, sizes = np.unique(pcs[known], return_inverse=True, return_counts=True)
    rows = [values, *(np.bincount(groups, member[known]) / sizes for member in scores)]
    window = max(1, min(_SMOOTHING, len(values) // 2))
    means = np.lib.stride_tricks.sliding_window_view(np.array(rows), window, axis=1).mean(axis=2)
    return means[0], means[1:]


FIG5A = Claim(
    "fig5a",
    "st-VGG and linear st-VGG learn in much the same order.",
    "The correlation of their accessibility",
    between_ensembles,
    above(0.85 - TOLERANCE),
    members=6,
    paper=0.85,
    dataset="small-mammals",
)
SMOOTHED = Claim(
    "fig5b",
    _SAYS,
    "The correlation of critical PC and mean accessibility, under a moving average of 10",
    smoothed,
    below(-0.93 + TOLERANCE),
    part="smoothed",
    members=6,
    paper=-0.93,
    dataset="cats-and-dogs",
)
EACH = Claim("fig5b", _SAYS, "Their correlation", per_example, below(-0.05), part="per example")
STABLE = Claim(
    "fig5b",
    _SAYS,
    "Spearman's correlation with the PC from which an example stays correct",
    by_rank,
    below(-0.05),
    part="stable PC",
)
CLAIMS = [FIG5A, SMOOTHED, EACH, STABLE]

NEEDS = Needs(
    "model=stvgg on unaltered inputs and labels. Fig. 5a needs model=linear-stvgg beside it, with "
    "the same lr, lr_decay and weight_decay",
    [
        {"model": "stvgg", "filter_scale": 0.125, "members": 6},
        {
            "model": ["stvgg", "linear-stvgg"],
            "filter_scale": 0.125,
            "lr": 0.005,
            "lr_decay": 1,
            "weight_decay": 0,
            "members": 6,
        },
    ],
    models=["stvgg", "linear-stvgg"],
    allows="flip crop",
    forbids="standardise",
)


@experiment(claims=CLAIMS, needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    twins = evidence.pairs("model", lambda c: c.model.endswith("stvgg") and c.unaltered)
    for ensembles in twins:
        scores = [ensemble.accessibility() for ensemble in ensembles]
        yield (result := _judge_twins(ensembles, scores))
        caption = "A dot is a training example."
        yield Picture("fig5a", caption, partial(_draw_twins, result, *scores))
    slowed = {cnn.id for cnn, _ in twins}  # These CNNs were slowed to a linear network's pace.
    for ensemble in evidence.ensembles(lambda c: c.model == "stvgg" and c.unaltered):
        first, stable = evidence.example("critical_pc"), evidence.example("stable_pc")
        if ensemble.id in slowed or np.isnan(stable).all():
            continue
        own = ensemble.accessibility()
        yield (result := SMOOTHED.judge([ensemble], own, first, note=_with_none(first)))
        yield EACH.judge([ensemble], own, first, note=_with_none(first))
        yield STABLE.judge([ensemble], own, stable, note=_with_none(stable))
        caption = "The critical PC is the fewest PCs on which least squares gets an example right."
        yield Picture("fig5b", caption, partial(_draw_critical, result, own, first))


def _judge_twins(ensembles: Sequence[StoredEnsemble], scores: list[np.ndarray]) -> Result:
    """Two ensembles that are too noisy to reach the bound can't count against the claim."""
    most = ceiling(*(reliability(loc_between_halves(own), len(own)) for own in scores))
    if most is None:
        return FIG5A.judge(ensembles, *scores)
    doubt = "These ensembles are too small to reach the bound." * (most < FIG5A.accept[0])
    return FIG5A.judge(ensembles, *scores, note=f"The noise ceiling is {most:.2f}.", doubt=doubt)


def _with_none(pcs: np.ndarray) -> str:
    return f"{np.isnan(pcs).sum():,} of {len(pcs):,} examples have none."


def _draw_twins(result: Result, cnn: np.ndarray, linear: np.ndarray) -> Figure:
    figure, (ax,) = plots.grid(1, size=(3.8, 3.6))
    plots.dots(ax, linear.mean(axis=0), cnn.mean(axis=0))
    ax.set(xlabel="Accessibility, linear st-VGG", ylabel="Accessibility, st-VGG")
    ax.set_title(f"r = {result.found}")
    return plots.titled(figure, result.ensembles)


def _draw_critical(result: Result, scores: np.ndarray, pcs: np.ndarray) -> Figure:
    figure, (each, curve) = plots.grid(2, sharey=True)
    plots.dots(each, pcs, scores.mean(axis=0))
    plots.log_scale(each, "x")
    each.set(xlabel="Critical PC", ylabel="Accessibility")
    each.set_title(f"Per example: r = {per_example(scores, pcs)}")
    plots.band(curve, *_curves(scores, pcs), color=INK)
    curve.set(xlabel="Critical PC", title=f"Smoothed: r = {result.found}")
    return plots.titled(figure, result.ensembles)


if __name__ == "__main__":
    main(__file__)
