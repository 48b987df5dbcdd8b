"""Labels that are separable in the top PCs (Fig. 9)"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from pcbias._conditions.condition import TORCHVISION
from pcbias.analysis._claims.claim import Claim, Result, below, near
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import Needs
from pcbias.analysis._claims.outputs import Picture
from pcbias.analysis._figures import plots
from pcbias.analysis._script import main
from pcbias.analysis._stats import interval
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble

_QUOTED_PCS = 500


def change_per_decade(pcs: list[int], accuracy: list[np.ndarray]) -> Interval:
    return Interval.trend(np.log10(pcs), accuracy)


def label_correlation(new: np.ndarray, original: np.ndarray) -> Interval:
    """Matthews' coefficient, which is Pearson's r for two classes. No network is involved."""
    a, b = (np.eye(max(new.max(), original.max()) + 1)[y] for y in (new, original))
    a, b = a - a.mean(axis=0), b - b.mean(axis=0)
    norms = np.linalg.norm(a) * np.linalg.norm(b)
    return Interval.exact(np.vdot(a, b) / norms) if norms else interval.UNDEFINED


FASTER = {
    labels: Claim(
        "fig9",
        "The fewer PCs decide the label, the faster a CNN learns it.",
        "The change in mean training accuracy for ten times the PCs",
        change_per_decade,
        below(-0.005),
        part=f"from {labels} labels",
    )
    for labels in ("real", "shuffled")
}
RELATED = {
    labels: Claim(
        "fig9",
        says,
        f"Their correlation at {_QUOTED_PCS} PCs",
        label_correlation,
        near(r),
        part=f"agreement, from {labels} labels",
        members=0,
        paper=r,
        dataset="cats-and-dogs",
    )
    for labels, r, says in (
        ("real", 0.82, "Made from real labels, the separable ones stay close to them."),
        ("shuffled", 0.06, "Made from shuffled labels, they are unrelated to the real ones."),
    )
}
CLAIMS = [*FASTER.values(), *RELATED.values()]

NEEDS = Needs(
    "conditions on one dataset that differ only in separable, with two values above 0 or more",
    [
        {
            "model": "stvgg",
            "filter_scale": 0.125,
            "separable": [3, 10, 30],
            "epochs": 6,
            "members": 4,
        }
    ],
    models=["stvgg", "vgg19", TORCHVISION],
    allows="separable labels label_seed",
)


@experiment(claims=CLAIMS, needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    groups = evidence.groups("separable", lambda c: c.separable)
    for ensembles in groups:
        labels = ensembles[0].condition.labels
        pcs = [ensemble.condition.separable for ensemble in ensembles]
        curves = [ensemble.accuracy("train")[:, 1:] for ensemble in ensembles]
        yield FASTER[labels].judge(ensembles, pcs, curves)
        ensemble = ensembles[pcs.index(_QUOTED_PCS) if _QUOTED_PCS in pcs else -1]
        new = ensemble.read("accessibility", "label", split="train")[0]
        doubt = "" if _QUOTED_PCS in pcs else f"Ours is at {ensemble.condition.separable} PCs."
        yield RELATED[labels].judge([ensemble], new, evidence.example("label"), doubt=doubt)
    if groups:
        caption = "Each label is what least squares predicts from the top P components."
        yield Picture("fig9", caption, partial(_draw, groups[:6]))


def _draw(groups: list[list[StoredEnsemble]]) -> Figure:
    figure, axes = plots.grid(len(groups), sharey=True)
    for ax, ensembles in zip(axes, groups, strict=True):
        for ensemble, shade in zip(ensembles, plots.shades(len(ensembles)), strict=True):
            label = f"P = {ensemble.condition.separable}"
            plots.by_epoch(ax, ensemble.accuracy("train"), color=shade, label=label)
        ax.set_title(f"From {ensembles[0].condition.labels} labels")
    axes[0].set_ylabel("Training accuracy")
    axes[0].legend()
    return plots.titled(figure, [ensemble for ensembles in groups for ensemble in ensembles])


if __name__ == "__main__":
    main(__file__)
