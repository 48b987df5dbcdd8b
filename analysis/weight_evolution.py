"""The weights along each PC, predicted and measured (Eqs. 4 and 5)"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from pcbias.analysis._claims.claim import Claim, Result, below
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import NOT_PLAIN, Needs
from pcbias.analysis._claims.outputs import Picture
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import RED
from pcbias.analysis._script import main
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble

_SHOWN_PCS = (1, 3, 10, 30)


def order_in_width(widths: list[int], errors: list[np.ndarray]) -> Interval:
    return Interval.trend(np.log(widths), [np.log(e) for e in errors])


def _claims(equation: str, says: str) -> tuple[Claim, Claim]:
    """An error is over the top 100 PCs after the last step, as a share of how far they moved."""
    slope = "The slope of its log error against log width"
    return (
        Claim(equation, says, slope, order_in_width, below(-0.25)),
        Claim(equation, says, "Its error", Interval.mean, below(0.5), part="unequal widths"),
    )


EQUATIONS = {
    "eq4": _claims("eq4", "In a wide network, each PC's weights converge as λ_j^s."),
    "eq5": _claims("eq5", "When A has moved, the eigenvalue still governs each PC's weights."),
}
CLAIMS = [claim for pair in EQUATIONS.values() for claim in pair]

NEEDS = Needs(
    "the measurement evolution at two widths or more, or with unequal widths. The networks need "
    "depth=2 or more, loss=squared and plain SGD, on unaltered data",
    [
        {
            "width": [32, 128, 512],
            "init": "variant",
            "loss": "squared",
            "batch_size": 100_000,
            "lr": 0.005,
            "epochs": 100,
            "members": 4,
        }
    ],
    models=["linear"],
    forbids=NOT_PLAIN,
)


@experiment(claims=CLAIMS, measure=["evolution"], needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    groups = evidence.groups("width", lambda c: c.depth > 1 and not c.widths, "evolution")
    unequal = evidence.ensembles(lambda c: c.widths, "evolution")
    for equation, (by_width, by_size) in EQUATIONS.items():
        for ensembles in groups:
            part = f"depth {ensembles[0].condition.depth}"
            yield by_width.judge(ensembles, *_errors_by_width(ensembles, equation), part=part)
        for ensemble in unequal:
            yield by_size.judge([ensemble], _error(ensemble, equation))
    shown = [
        *evidence.ensembles(lambda c: c.depth == 1, "evolution"),
        *(g[-1] for g in groups),
        *unequal,
    ]
    if shown:
        caption = (
            "The first member's weights for the first class: measured (dots) and Eq. 4 (lines)."
        )
        yield Picture("eq4", caption, partial(_draw_weights, shown[:8]))
    if groups:
        caption = (
            "Each equation's error on the top 100 PCs, as a share of how far the weights moved."
        )
        yield Picture("eq5", caption, partial(_draw_errors, groups, unequal))


def _error(ensemble: StoredEnsemble, equation: str) -> np.ndarray:
    weights, predicted = ensemble.read("evolution", "weights"), ensemble.read("evolution", equation)
    missed, moved = weights[:, -1] - predicted[:, -1], weights[:, -1] - weights[:, 0]
    return np.linalg.norm(missed, axis=(1, 2)) / np.linalg.norm(moved, axis=(1, 2))


def _errors_by_width(
    ensembles: list[StoredEnsemble], equation: str
) -> tuple[list[int], list[np.ndarray]]:
    return [each.condition.width for each in ensembles], [
        _error(each, equation) for each in ensembles
    ]


def _draw_weights(ensembles: list[StoredEnsemble]) -> Figure:
    figure, axes = plots.grid(len(ensembles), columns=4, size=(2.7, 2.7))
    for ax, ensemble in zip(axes, ensembles, strict=True):
        steps, weights, eq4 = (ensemble.read("evolution", c)[0] for c in ("step", "weights", "eq4"))
        pcs = [pc for pc in _SHOWN_PCS if pc <= weights.shape[2]]
        for pc, shade in zip(pcs, plots.shades(len(pcs)), strict=True):
            ax.plot(steps[1:], eq4[1:, 0, pc - 1], color=shade, label=f"PC {pc}")
            ax.plot(steps[1:], weights[1:, 0, pc - 1], "o", color=shade, ms=3.5)
        plots.log_scale(ax, "x")
        c = ensemble.condition
        shape = f"widths {c.widths}" if c.widths else f"depth {c.depth}, width {c.width}"
        ax.set(xlabel="Step", title=shape if c.hidden else "depth 1")
    axes[0].set_ylabel("Weight")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return plots.titled(figure, ensembles)


def _draw_errors(groups: list[list[StoredEnsemble]], unequal: list[StoredEnsemble]) -> Figure:
    figure, axes = plots.grid(2, sharey=True)
    for ax, equation in zip(axes, EQUATIONS, strict=True):
        for ensembles, shade in zip(groups, plots.shades(len(groups)), strict=True):
            widths, errors = _errors_by_width(ensembles, equation)
            label = f"depth {ensembles[0].condition.depth}"
            plots.logarithms(ax, widths, errors, color=shade, label=label)
        for ensemble in unequal:
            c, errors = ensemble.condition, [_error(ensemble, equation)]
            style = {"color": RED, "marker": "s", "ls": ""}
            plots.logarithms(ax, [min(c.hidden)], errors, label=c.widths, **style)
        plots.log_scale(ax, "xy", widths)
        ax.set(xlabel="Width of the narrowest layer", title=f"Eq. {equation[-1]}")
    axes[0].set_ylabel("Relative error")
    axes[0].legend()
    return plots.titled(figure, [ensemble for ensembles in groups for ensemble in ensembles])


if __name__ == "__main__":
    main(__file__)
