"""Real and shuffled labels, before and after whitening (Fig. 8)"""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from pcbias.analysis import _interval as interval
from pcbias.analysis import _plots as plots
from pcbias.analysis._claims import Claim, Result, above, near
from pcbias.analysis._evidence import Arm, Evidence
from pcbias.analysis._outputs import Picture
from pcbias.analysis._script import main
from pcbias.analysis._style import look

_MARGIN = 0.01
_LEAST_GAIN = 0.05  # In accuracy, before the lack of a lead counts for anything.
_LEAD = "The lead of real labels in training accuracy, as a mean over epochs"

SLOWER = Claim(
    "fig8",
    "Linear networks learn shuffled labels more slowly.",
    _LEAD,
    interval.difference,
    above(_MARGIN),
    part="raw",
)
ALIKE = Claim(
    "fig8",
    "After whitening, they learn real and shuffled labels at the same rate.",
    _LEAD,
    interval.difference,
    near(0, _MARGIN),
    part="whitened",
)
CLAIMS = [SLOWER, ALIKE]


def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    pairs = evidence.against_first("labels label_seed", lambda _: True)
    for arms in pairs:
        claim = ALIKE if arms[0].condition.whitened else SLOWER
        real, shuffled = (arm.accuracy("train") for arm in arms)
        idle = claim is ALIKE and (real[:, -1] - real[:, 0]).mean() < _LEAST_GAIN
        doubt = "The networks have hardly learned, so neither could lead." if idle else ""
        yield claim.judge(arms, real[:, 1:], shuffled[:, 1:], doubt=doubt)
    if pairs:
        yield Picture("fig8", "Learning curves.", partial(_draw, pairs[:6]))


def _draw(pairs: list[tuple[Arm, Arm]]) -> Figure:
    figure, axes = plots.grid(len(pairs), sharey=True)
    for ax, arms in zip(axes, pairs, strict=True):
        for arm in arms:
            style = look(arm.condition) | {"marker": "", "label": f"{arm.condition.labels} labels"}
            plots.by_epoch(ax, arm.accuracy("train"), **style)
        ax.set_title(arms[0].study.name(arms[0].id, without="labels"))
        ax.legend()
    axes[0].set_ylabel("Training accuracy")
    return plots.titled(figure, [arm for arms in pairs for arm in arms])


if __name__ == "__main__":
    main(__file__)
