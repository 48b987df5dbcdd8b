"""Real and shuffled labels, before and after whitening (Fig. 8)"""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from pcbias.analysis._claims.claim import Claim, Result, above, near
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import LINEAR, Needs
from pcbias.analysis._claims.outputs import Picture
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import look
from pcbias.analysis._script import main
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble

_MARGIN = 0.01
_LEAST_GAIN = 0.05  # Accuracy must rise by this much before equal rates mean anything.
_LEAD = "The lead of real labels in training accuracy, as a mean over epochs"

SLOWER = Claim(
    "fig8",
    "Linear networks learn shuffled labels more slowly.",
    _LEAD,
    Interval.difference,
    above(_MARGIN),
    part="raw",
)
ALIKE = Claim(
    "fig8",
    "After whitening, they learn real and shuffled labels at the same rate.",
    _LEAD,
    Interval.difference,
    near(0, _MARGIN),
    part="whitened",
)
CLAIMS = [SLOWER, ALIKE]

NEEDS = Needs(
    "two conditions on one dataset that differ only in labels=real and labels=shuffled",
    [{"labels": ["real", "shuffled"], "whiten": ["none", "zca"], "width": 128, "lr": 0.002}],
    models=LINEAR,
    allows="labels label_seed whiten whiten_rank",
)


@experiment(claims=CLAIMS, needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    pairs = evidence.pairs("labels label_seed")
    for ensembles in pairs:
        claim = ALIKE if ensembles[0].condition.whitened else SLOWER
        real, shuffled = (ensemble.accuracy("train") for ensemble in ensembles)
        gain = (real[:, -1] - real[:, 0]).mean()
        idle = gain < (_LEAST_GAIN if claim is ALIKE else _MARGIN)
        doubt = "The networks have hardly learned, so neither could lead." if idle else ""
        yield claim.judge(ensembles, real[:, 1:], shuffled[:, 1:], doubt=doubt)
    if pairs:
        yield Picture("fig8", "Learning curves.", partial(_draw, pairs[:6]))


def _draw(pairs: list[tuple[StoredEnsemble, StoredEnsemble]]) -> Figure:
    figure, axes = plots.grid(len(pairs), sharey=True)
    for ax, ensembles in zip(axes, pairs, strict=True):
        for ensemble in ensembles:
            style = look(ensemble.condition) | {
                "marker": "",
                "label": f"{ensemble.condition.labels} labels",
            }
            plots.by_epoch(ax, ensemble.accuracy("train"), **style)
        ax.set_title(ensembles[0].study.name(ensembles[0].id, without="labels"))
        ax.legend()
    axes[0].set_ylabel("Training accuracy")
    return plots.titled(figure, [ensemble for ensembles in pairs for ensemble in ensembles])


if __name__ == "__main__":
    main(__file__)
