"""The variant initialisation against Glorot's and He's"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from pcbias.analysis._claims.claim import Claim, Result, above, near
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import Needs
from pcbias.analysis._claims.outputs import Picture
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import GREEN, GREY, PURPLE, RED
from pcbias.analysis._script import main
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble

_SAYS = "The variant initialisation keeps the gradient from being amplified layer upon layer."
_COLOURS = {"variant": GREEN, "glorot": PURPLE, "he": RED}


def growth(depths: list[int], scales: list[np.ndarray]) -> Interval:
    return Interval(*np.exp(Interval.trend(depths, [np.log(s) for s in scales])))


def further_from_one(other: list[np.ndarray], variant: list[np.ndarray]) -> Interval:
    def gap(*ensembles: np.ndarray) -> float:
        distances = np.abs([np.log(e).mean() for e in ensembles])
        return distances[: len(other)].mean() - distances[len(other) :].mean()

    return Interval.jackknife(gap, *other, *variant)


# A network's scale is the mean of α_l β_l over its layers. It is 1 in the convex model.
STEADY = Claim("init", _SAYS, "Its scale's growth factor per layer", growth, near(1, 0.05))
RIVALS = {
    scheme: Claim(
        "init",
        _SAYS,
        "How much further the other's log scale is from 0, over the depths",
        further_from_one,
        above(0.05),
        part=f"against {scheme}",
    )
    for scheme in ("glorot", "he")
}
CLAIMS = [STEADY, *RIVALS.values()]

# Only the untrained networks are read, so it doesn't matter how they go on to train.
NEEDS = Needs(
    "the measurement gradient_scale with init=variant, at two depths or beside another init",
    [
        {
            "init": ["variant", "glorot", "he"],
            "depth": [2, 4, 8],
            "width": 128,
            "lr": 1e-12,
            "epochs": 1,
        }
    ],
    models=["linear"],
    allows=None,
)


@experiment(claims=CLAIMS, measure=["gradient_scale"], needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    for group in _groups(evidence):
        group.sort(key=lambda ensemble: ensemble.condition.depth)
        ensembles = {s: [each for each in group if each.condition.init == s] for s in _COLOURS}
        scales = {s: [_scale(each) for each in own] for s, own in ensembles.items()}
        depths = {s: [each.condition.depth for each in own] for s, own in ensembles.items()}
        if len(depths["variant"]) > 1:
            yield STEADY.judge(ensembles["variant"], depths["variant"], scales["variant"])
        for scheme, claim in RIVALS.items():
            if both := {*depths[scheme]} & {*depths["variant"]}:
                other, ours = (
                    [each for each in ensembles[s] if each.condition.depth in both]
                    for s in (scheme, "variant")
                )
                yield claim.judge(other + ours, [*map(_scale, other)], [*map(_scale, ours)])
        caption = "The factor by which a layer's gradient reaches the compact matrix, at the start."
        yield Picture("init", caption, partial(_draw, group, depths, scales))


def _groups(evidence: Evidence) -> list[list[StoredEnsemble]]:
    """Sets that differ in the initialisation, the depth or both."""
    found = (
        group
        for vary in ("init depth", "depth init")
        for group in evidence.groups(vary, lambda c: c.depth > 1, "gradient_scale")
    )
    once: dict[frozenset[str], list[StoredEnsemble]] = {}
    for group in found:
        once.setdefault(frozenset(each.id for each in group), group)
    return [group for group in once.values() if any(e.condition.init == "variant" for e in group)]


def _scale(ensemble: StoredEnsemble) -> np.ndarray:
    a, b = (ensemble.read("gradient_scale", column, step=0) for column in ("a_mean", "b_mean"))
    return (a * b).mean(axis=1)


def _draw(
    ensembles: list[StoredEnsemble],
    depths: dict[str, list[int]],
    scales: dict[str, list[np.ndarray]],
) -> Figure:
    figure, (ax,) = plots.grid(1, size=(4.4, 3))
    ax.axhline(1, color=GREY, linewidth=0.7)
    for scheme, colour in _COLOURS.items():
        if depths[scheme]:
            plots.logarithms(ax, depths[scheme], scales[scheme], color=colour, label=scheme)
    plots.log_scale(ax, "y")
    ax.set_xticks(sorted({ensemble.condition.depth for ensemble in ensembles}))
    ax.set(xlabel="Depth", ylabel="Mean of α·β over the layers")
    ax.legend()
    return plots.titled(figure, ensembles)


if __name__ == "__main__":
    main(__file__)
