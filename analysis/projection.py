"""Accuracy on test data projected to the top PCs (Fig. 4)"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from pcbias.analysis import _interval as interval
from pcbias.analysis import _plots as plots
from pcbias.analysis._claims import Claim, Result, above
from pcbias.analysis._evidence import Arm, Evidence
from pcbias.analysis._interval import Interval
from pcbias.analysis._outputs import Picture
from pcbias.analysis._script import main
from pcbias.analysis._style import GREY


def earlier_peak(accuracy: np.ndarray) -> Interval:
    """From [members, epochs, counts of PCs], the fewest PCs first."""

    def contrast(curves: np.ndarray) -> float:
        falls = [interval.gain_from_stopping(curves[:, :, i]) for i in range(curves.shape[2])]
        return float(np.mean(falls[: len(falls) // 2]) - np.mean(falls[len(falls) // 2 :]))

    return interval.jackknife(contrast, accuracy)


FIG4 = Claim(
    "fig4",
    "Accuracy falls further from its peak on a few PCs than on many.",
    "The fall from the best epoch to the last on the two fewest PCs, less that on the two most",
    earlier_peak,
    above(0.005),
)
CLAIMS = [FIG4]


def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    for arm in evidence.arms(lambda _: True, "projections"):
        counts = arm.read("projections", "pcs", epoch=0)[0]
        accuracy = arm.read("projections", "accuracy").reshape(len(arm.members), -1, len(counts))
        if len(counts) > 1:
            doubt = "A peak needs 3 epochs." if arm.condition.epochs < 3 else ""
            yield FIG4.judge([arm], accuracy[:, 1:], part=arm.condition.model, doubt=doubt)
        caption = "The networks train on whole images, and are tested on projected ones."
        yield Picture("fig4", caption, partial(_draw, arm, counts, accuracy))


def _draw(arm: Arm, counts: np.ndarray, accuracy: np.ndarray) -> Figure:
    figure, (ax,) = plots.grid(1, size=(4.8, 3))
    for i, shade in enumerate(plots.shades(len(counts))):
        plots.by_epoch(ax, accuracy[:, :, i], color=shade, label=f"{counts[i]:,}")
    plots.by_epoch(ax, arm.accuracy("test"), color=GREY, linestyle=":", label="all")
    ax.set_ylabel("Test accuracy")
    figure.legend(title="PCs", loc="outside right center")
    return plots.titled(figure, [arm])


if __name__ == "__main__":
    main(__file__)
