"""Convergence along the principal components (Figs. 2 and 3)"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from pcbias._conditions.condition import Condition
from pcbias._data.spectrum import log_spaced
from pcbias._measurements.convergence import trained_part
from pcbias._theory.scope import covers_loss
from pcbias.analysis._claims.claim import Claim, Result, above, near
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import LINEAR, Needs
from pcbias.analysis._claims.outputs import Picture
from pcbias.analysis._figures import condition as panels
from pcbias.analysis._figures import plots
from pcbias.analysis._script import main
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble
from pcbias.analysis._tables.members import read_convergence

_MARGIN = 0.05
_LEAST_FALL = 0.2  # The spread must fall by this share before fig3c can be decided.
_LEAD = (
    "The share of its start that is left on the lower half of the PCs, less that on the top 1%, "
    "as a mean over the recorded steps"
)


def _lead(squares: np.ndarray) -> float:
    """From mean squares [steps, PCs]."""
    pcs = squares.shape[1]
    bands = squares[:, : max(min(3, pcs // 2), pcs // 100, 1)], squares[:, pcs // 2 :]
    top, bottom = (np.sqrt(band[1:].sum(axis=1) / band[0].sum()) for band in bands)
    return float((bottom - top).mean())


def lead_in_spread(weights: np.ndarray) -> Interval:
    """From [members, steps, classes, PCs]."""
    return Interval.jackknife(lambda w: _lead(w.var(axis=0).mean(axis=1)), weights)


def lead_in_distance(distance: np.ndarray) -> Interval:
    """From [members, steps, PCs]."""
    return Interval.jackknife(lambda d: _lead((d**2).mean(axis=0)), distance)


def _claims(id: str, says: str, linear: bool, biased: bool = True) -> list[Claim]:
    accept = above(_MARGIN) if biased else near(0, _MARGIN)
    measures = [("spread", lead_in_spread), ("distance", lead_in_distance)][: 1 + linear]
    return [Claim(id, says, _LEAD, measure, accept, part=part) for part, measure in measures]


CLAIMS = [
    *_claims("fig2a", "Two-layer linear networks come together sooner on the top PCs.", False),
    *_claims("fig2b", "So do two-layer ReLU networks.", False),
    *_claims("fig3a", "Deep linear networks converge sooner on the top PCs.", True),
    *_claims("fig3b", "So does linear st-VGG.", True),
    *_claims("fig3c", "On whitened data, no PC converges sooner.", True, biased=False),
    *_claims("fig3d", "st-VGG's linear approximation comes together sooner on the top PCs.", False),
]


def _figure_of(c: Condition) -> str | None:
    if c.whitened:
        return "fig3c" if c.model == "linear" else None
    if c.model == "linear":
        return "fig2a" if c.depth <= 2 else "fig3a"
    return {"mlp": "fig2b", "linear-stvgg": "fig3b", "stvgg": "fig3d"}.get(c.model)


def _in_no_figure(c: Condition) -> str:
    if not (figure := _figure_of(c)):
        return "whiten"
    return "depth" * (figure.startswith("fig2") and c.depth != 2)


# Whitening that is partial, or drops PCs, leaves some PCs slower than others.
NEEDS = Needs(
    "the measurement convergence, on real labels. An mlp must have depth=2, and only model=linear "
    "may have whiten=zca",
    [{"depth": [2, 5], "whiten": ["none", "zca"], "width": 128, "lr": 0.002, "epochs": 30}],
    models=(*LINEAR, "mlp", "stvgg"),
    allows="whiten",
    unless=_in_no_figure,
)


@experiment(claims=CLAIMS, measure=["convergence"], needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    for ensemble in evidence.ensembles(_figure_of, "convergence"):
        id = str(_figure_of(ensemble.condition))
        inputs, doubt = {"spread": _weights(ensemble)}, ""
        if _has_optimum(ensemble.condition):
            inputs["distance"] = ensemble.read("convergence", "distance")
        first, last = (inputs["spread"][:, step].std(axis=0).mean() for step in (0, -1))
        still = _most_moved(inputs["spread"]) < _MARGIN
        if still or (id == "fig3c" and last > (1 - _LEAST_FALL) * first):
            doubt = "The networks have hardly moved, so no PC could lead."
        for claim in (claim for claim in CLAIMS if claim.id == id and claim.part in inputs):
            yield claim.judge([ensemble], inputs[claim.part], doubt=doubt)
        if len(ensemble.members) > 1 and id.startswith("fig2"):
            caption = "The standard deviation of single PCs' weights across the networks."
            yield Picture(id, caption, partial(_draw_by_epoch, ensemble))
        elif len(ensemble.members) > 1:
            caption = "Along the raw data's spectrum, with neighbouring PCs pooled."
            yield Picture(id, caption, partial(_draw_along_spectrum, ensemble))


def _has_optimum(c: Condition) -> bool:
    return c.linear and covers_loss(c) and not c.sampled


def _most_moved(weights: np.ndarray) -> float:
    """How far the weights went along the PC that moved most, as a share of their start."""
    start, moved = (
        np.linalg.norm(w, axis=(0, 1)) for w in (weights[:, 0], weights[:, -1] - weights[:, 0])
    )
    return float((moved / np.maximum(start, 1e-300)).max())


def _weights(ensemble: StoredEnsemble) -> np.ndarray:
    return trained_part(ensemble.read("convergence", "weights"), ensemble.condition)


def _draw_by_epoch(ensemble: StoredEnsemble) -> Figure:
    figure, (ax,) = plots.grid(1, size=(4.8, 3))
    spread = np.sqrt(_weights(ensemble).var(axis=0, ddof=1).mean(axis=1))
    steps = ensemble.read("convergence", "step")[0]
    pcs = log_spaced(spread.shape[1], 6)
    epochs = steps[1:] / steps[-1] * ensemble.condition.epochs
    for pc, shade in zip(pcs, plots.shades(len(pcs)), strict=True):
        ax.plot(epochs, spread[1:, pc - 1], color=shade, marker=".", label=f"{pc:,}")
    plots.log_scale(ax, "x")
    ax.set(xlabel="Epoch", ylabel="Spread of networks", ylim=(0, None))
    figure.legend(title="PC", loc="outside right center")
    return plots.titled(figure, [ensemble])


def _draw_along_spectrum(ensemble: StoredEnsemble) -> Figure:
    found = read_convergence(ensemble.store, ensemble.id, ensemble.members, ensemble.condition)
    shown = ["spread", "distance"][: 1 + _has_optimum(ensemble.condition)]
    figure, axes = plots.grid(len(shown), size=(3.6 if len(shown) > 1 else 4.8, 2.8))
    for ax, what in zip(axes, shown, strict=True):
        panels.along_pcs(ax, found, what, key=what == shown[-1])
    axes[0].set_title("ZCA-whitened" if ensemble.condition.whitened else "")
    return plots.titled(figure, [ensemble])


if __name__ == "__main__":
    main(__file__)
