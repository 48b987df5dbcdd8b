"""Accuracy on test data projected to the top PCs (Fig. 4)"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from pcbias.analysis._claims.claim import Claim, Result, above
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import NON_LINEAR, Needs
from pcbias.analysis._claims.outputs import Picture
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import GREY
from pcbias.analysis._script import main
from pcbias.analysis._stats import interval
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble


def earlier_peak(accuracy: np.ndarray) -> Interval:
    """From [members, epochs, counts of PCs], the fewest PCs first."""

    def contrast(curves: np.ndarray) -> float:
        falls = [interval.gain_from_stopping(curves[:, :, i]) for i in range(curves.shape[2])]
        return float(np.mean(falls[: len(falls) // 2]) - np.mean(falls[len(falls) // 2 :]))

    return Interval.jackknife(contrast, accuracy)


FIG4 = Claim(
    "fig4",
    "Accuracy falls further from its peak on a few PCs than on many.",
    "The fall from the best epoch to the last on the two fewest PCs, less that on the two most",
    earlier_peak,
    above(0.005),
)
CLAIMS = [FIG4]

NEEDS = Needs(
    "the measurement projections, of a non-linear network on unaltered inputs and labels",
    [{"model": "stvgg", "filter_scale": 0.125, "epochs": 12, "members": 4}],
    models=NON_LINEAR,
    allows="flip crop",
)


@experiment(claims=CLAIMS, measure=["projections"], needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    for ensemble in evidence.ensembles(needs="projections"):
        counts = ensemble.read("projections", "pcs", epoch=0)[0]
        accuracy = ensemble.read("projections", "accuracy").reshape(
            len(ensemble.members), -1, len(counts)
        )
        if len(counts) > 1:
            doubt = "A peak needs 3 epochs." if ensemble.condition.epochs < 3 else ""
            yield FIG4.judge(
                [ensemble], accuracy[:, 1:], part=ensemble.condition.model, doubt=doubt
            )
        caption = "The networks train on whole images, and are tested on projected ones."
        yield Picture("fig4", caption, partial(_draw, ensemble, counts, accuracy))


def _draw(ensemble: StoredEnsemble, counts: np.ndarray, accuracy: np.ndarray) -> Figure:
    figure, (ax,) = plots.grid(1, size=(4.8, 3))
    for i, shade in enumerate(plots.shades(len(counts))):
        plots.by_epoch(ax, accuracy[:, :, i], color=shade, label=f"{counts[i]:,}")
    plots.by_epoch(ax, ensemble.accuracy("test"), color=GREY, linestyle=":", label="all")
    ax.set_ylabel("Test accuracy")
    figure.legend(title="PCs", loc="outside right center")
    return plots.titled(figure, [ensemble])


if __name__ == "__main__":
    main(__file__)
