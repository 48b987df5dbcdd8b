"""Where networks' differences come from: the start or the batches, when lazy and when rich"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from pcbias.analysis._claims.claim import Claim, Result, above
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import Needs
from pcbias.analysis._claims.outputs import Picture, Table
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import GREEN, INK, PURPLE
from pcbias.analysis._script import main
from pcbias.analysis._stats.consistency import SLIGHT, Curve, Span, shared_span
from pcbias.analysis._stats.interval import UNDEFINED, Interval
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble, kappa_curves

Cells = dict[tuple[float, str], list[StoredEnsemble]]  # By init_scale and vary: one for each seed.
_SHARING = {"all": ("nothing", INK), "init": ("the batches", GREEN), "order": ("the start", PURPLE)}
_FEWEST_SEEDS = 3


def _levels(curves: Sequence[Curve], span: Span) -> list[float]:
    return [curve.level(span).value for curve in curves]


def gap_over_seeds(before: Sequence[Curve], after: Sequence[Curve]) -> Interval:
    """An ensemble that shares a start is one draw of that start, so the seeds are the sample."""
    if not (span := shared_span(*before, *after)):
        return UNDEFINED
    return Interval.difference(_levels(after, span), _levels(before, span))


START = Claim(
    "start",
    "Networks that share their start agree more than those that share their batches.",
    "κ under vary=order minus κ under vary=init, at equal accuracy, over seeds",
    gap_over_seeds,
    above(SLIGHT),
)
RICH = Claim(
    "rich",
    "Independent networks agree more from a small start than from a large one.",
    "κ at the lowest init_scale minus κ at the highest, at equal accuracy, over seeds",
    gap_over_seeds,
    above(SLIGHT),
)
CLAIMS = [START, RICH]

NEEDS = Needs(
    "conditions that differ only in vary=init and vary=order, or in init_scale, at three seeds",
    [{"width": 32, "lr": 0.02, "vary": [*_SHARING], "init_scale": [0.25, 2], "seed": [0, 1, 2]}],
    allows="vary init_scale steps",
)


@experiment(claims=CLAIMS, needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Result | Picture | Table]:
    for cells in _groups(evidence):
        everything = [each for own in cells.values() for each in own]
        scales, rate = sorted({scale for scale, _ in cells}), f"lr={everything[0].condition.lr:g}"
        asked = [(START, (s, "init"), (s, "order"), f"{rate}, init_scale={s:g}") for s in scales]
        asked += [(RICH, (scales[-1], "all"), (scales[0], "all"), rate)] * (len(scales) > 1)
        if not (asked := [each for each in asked if each[1] in cells and each[2] in cells]):
            continue
        for claim, *keys, part in asked:
            before, after = (cells[key] for key in keys)
            few = min(len(before), len(after)) < _FEWEST_SEEDS
            doubt = f"Its interval is over seeds, so it needs {_FEWEST_SEEDS} values of seed." * few
            yield claim.judge(
                before + after, kappa_curves(before), kappa_curves(after), part=part, doubt=doubt
            )
        span = shared_span(*kappa_curves(everything))
        caption = "κ is a mean over the accuracies that all reach. The intervals are over seeds."
        yield Table("by_source", caption, [_row(own, span) for own in cells.values()])
        caption = "Error consistency of networks that share a start or batches. A line is a seed."
        yield Picture("sources", caption, partial(_draw, cells, scales))


def _groups(evidence: Evidence) -> list[Cells]:
    groups: dict[object, Cells] = defaultdict(lambda: defaultdict(list))
    for each in evidence.ensembles(lambda c: c.classifier):
        if each.summary.consistency:
            c = each.condition
            rest = (i for i in c.changed().items() if i[0] not in ("vary", "init_scale", "seed"))
            groups[tuple(rest)][c.init_scale, c.vary].append(each)
    return [dict(sorted(cells.items())) for cells in groups.values()]


def _row(ensembles: list[StoredEnsemble], span: Span | None) -> dict[str, object]:
    c = ensembles[0].condition
    return {
        **{key: c[key] for key in ("lr", "init_scale", "vary")},
        "seeds": len(ensembles),
        "kappa": Interval.mean(_levels(kappa_curves(ensembles), span)) if span else UNDEFINED,
        "accuracy_from": span and span[0],
        "accuracy_to": span and span[1],
        "test_accuracy": Interval.mean(
            np.array([e.summary.test_accuracy.value for e in ensembles])
        ),
    }


def _draw(cells: Cells, scales: list[float]) -> Figure:
    figure, axes = plots.grid(len(scales), sharey=True)
    lines = {}
    for (scale, vary), ensembles in cells.items():
        ax, (shared, colour) = axes[scales.index(scale)], _SHARING[vary]
        for curve in kappa_curves(ensembles):
            plots.kappa_curve(ax, curve, color=colour, linewidth=0.9)
        lines[f"sharing {shared}"] = ax.lines[-1]
        ax.set_title(f"init_scale={scale:g}")
    axes[0].set_ylabel("Error consistency, κ")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
    return plots.titled(figure, [each for own in cells.values() for each in own])


if __name__ == "__main__":
    main(__file__)
