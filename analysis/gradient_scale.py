"""The gradient scale matrices (Theorems 1 and 2, Fig. 1)"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from pcbias.analysis._claims.claim import Claim, Result, above, below, near
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import NOT_PLAIN, Needs
from pcbias.analysis._claims.outputs import Picture
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import GREEN, GREY, INK, RED
from pcbias.analysis._script import main
from pcbias.analysis._stats import interval
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble


def order_of_residual(rates: np.ndarray, residuals: np.ndarray) -> Interval:
    return Interval.mean(interval.slope(np.log(rates), np.log(np.maximum(residuals, 1e-300))))


def order_in_width(widths: list[int], variances: list[np.ndarray]) -> Interval:
    return Interval.trend(np.log(widths), [np.log(v) for v in variances])


def further_drift(a: np.ndarray, b: np.ndarray) -> Interval:
    """From each member's distance of the two diagonals from α and β, [members, steps]."""
    return Interval.mean((a[:, -1] - a[:, 0]) - (b[:, -1] - b[:, 0]))


THM1 = Claim(
    "thm1",
    "A step of the compact matrix is Eq. 2, up to O(μ²).",
    "The slope of the log residual against log μ, at the start",
    order_of_residual,
    near(2),
)
THM2 = {
    matrix: Claim(
        "thm2",
        f"{matrix.upper()} tends to the identity, with a variance of O(1/m).",
        "The slope of its entries' log variance against log width, after training",
        order_in_width,
        below(-0.8),
        part=matrix.upper(),
    )
    for matrix in "ab"
}
FIG1 = Claim(
    "fig1",
    "B stays near the identity for longer than A.",
    "How much further A's diagonal drifts than B's, as a share of its start",
    further_drift,
    above(0.01),
)
CLAIMS = [THM1, *THM2.values(), FIG1]

NEEDS = Needs(
    "the measurement gradient_scale at depth=2 or more, on unaltered data under plain SGD. Fig. 1 "
    "needs loss=cross-entropy, and the theorems need loss=squared, step_residual and two widths",
    [
        {
            "depth": 5,
            "width": [32, 128],
            "init": "variant",
            "loss": ["squared", "cross-entropy"],
            "lr": 0.005,
            "epochs": 30,
            "members": 4,
        }
    ],
    models=["linear"],
    forbids=NOT_PLAIN,
)


@experiment(claims=CLAIMS, measure=["gradient_scale", "step_residual"], needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    stepped = evidence.ensembles(lambda c: c.depth > 1, "step_residual")
    if stepped:
        widest = max(stepped, key=lambda ensemble: min(ensemble.condition.hidden))
        yield THM1.judge([widest], *_residuals(widest, step=0))
        caption = "What Eq. 2 leaves out of one full-batch step. The grey line has slope 2."
        yield Picture("thm1", caption, partial(_draw_residuals, stepped))
    deep = "width", lambda c: c.depth > 1 and not c.widths and c.part("loss").quadratic
    for ensembles in evidence.groups(*deep, needs="gradient_scale"):
        widths = [ensemble.condition.width for ensemble in ensembles]
        for matrix, claim in THM2.items():
            yield claim.judge(
                ensembles, widths, [_variance(ensemble, matrix)[:, -1] for ensemble in ensembles]
            )
        caption = "The variance of the entries about a multiple of I. The grey line falls as 1/m."
        yield Picture("thm2", caption, partial(_draw_variances, ensembles))
    for ensemble in evidence.ensembles(
        lambda c: c.depth > 1 and not c.part("loss").quadratic, "gradient_scale"
    ):
        drifts = _drift(ensemble, "a"), _drift(ensemble, "b")
        still = max((each[:, -1] - each[:, 0]).mean() for each in drifts) < FIG1.accept[0]
        doubt = "The networks have hardly moved, so neither matrix could lead." * bool(still)
        yield FIG1.judge([ensemble], *drifts, doubt=doubt)
        caption = (
            "A and B through training, relative to their first scale and averaged over layers."
        )
        yield Picture("fig1", caption, partial(_draw_dynamics, ensemble))


def _residuals(ensemble: StoredEnsemble, step: int) -> tuple[np.ndarray, np.ndarray]:
    rates, residuals = (ensemble.read("step_residual", c, step=step) for c in ("rate", "residual"))
    return rates[0], residuals


def _entries(ensemble: StoredEnsemble, matrix: str) -> list[np.ndarray]:
    """Mean, diagonal spread and off-diagonal size, each [members, steps, layers].

    The last layer's A and the first layer's B are the identity by definition, and are left out.
    """
    layers = slice(-1) if matrix == "a" else slice(1, None)
    shape = len(ensemble.members), -1, ensemble.condition.depth
    columns = (f"{matrix}_{part}" for part in ("mean", "diagonal", "off_diagonal"))
    return [ensemble.read("gradient_scale", c).reshape(shape)[:, :, layers] for c in columns]


def _variance(ensemble: StoredEnsemble, matrix: str) -> np.ndarray:
    mean, diagonal, off = _entries(ensemble, matrix)
    data = ensemble.study.data
    size = len(data["classes"]) if matrix == "a" else np.prod(data["shape"])
    return ((diagonal**2 + (size - 1) * off**2) / size / mean**2).mean(axis=2)


def _drift(ensemble: StoredEnsemble, matrix: str) -> np.ndarray:
    mean, diagonal, _ = _entries(ensemble, matrix)
    return (np.hypot(mean - mean[:, :1], diagonal) / mean[:, :1]).mean(axis=2)


def _draw_residuals(ensembles: list[StoredEnsemble]) -> Figure:
    figure, (ax,) = plots.grid(1, size=(4.4, 3))
    for ensemble, shade in zip(ensembles, plots.shades(len(ensembles)), strict=True):
        rates, residuals = _residuals(ensemble, step=0)
        label = f"width {min(ensemble.condition.hidden)}"
        plots.logarithms(ax, rates, list(residuals.T), color=shade, label=label)
    ax.plot(rates, 0.5 * residuals[:, 0].mean() * (rates / rates[0]) ** 2, color=GREY)
    plots.log_scale(ax, "xy", list(rates))
    ax.set(xlabel="Learning rate μ", ylabel="Norm of the residual")
    ax.legend()
    return plots.titled(figure, ensembles)


def _draw_variances(ensembles: list[StoredEnsemble]) -> Figure:
    figure, axes = plots.grid(2, sharey=True)
    widths = np.array([ensemble.condition.width for ensemble in ensembles])
    for ax, matrix, colour in zip(axes, "ab", (RED, GREEN), strict=True):
        found = [_variance(ensemble, matrix) for ensemble in ensembles]
        for column, label, line in ((0, "at the start", ":"), (-1, "after training", "-")):
            values = [variance[:, column] for variance in found]
            plots.logarithms(ax, widths, values, color=colour, linestyle=line, label=label)
        ax.plot(widths, 0.4 * found[0][:, 0].mean() * widths[0] / widths, color=GREY)
        ax.set(xlabel="Width m", title=matrix.upper())
        ax.legend()
    for ax in axes:
        plots.log_scale(ax, "xy", list(widths))
    axes[0].set_ylabel("Variance of an entry")
    return plots.titled(figure, ensembles)


def _draw_dynamics(ensemble: StoredEnsemble) -> Figure:
    figure, (diagonal, off, accuracy) = plots.grid(3)
    steps = ensemble.read("gradient_scale", "step", layer=1)[0]
    epochs = steps / steps[-1] * ensemble.condition.epochs
    for matrix, colour in (("a", RED), ("b", GREEN)):
        mean, _, rest = _entries(ensemble, matrix)
        style = {"color": colour, "label": matrix.upper(), "marker": "."}
        plots.band(diagonal, epochs, _drift(ensemble, matrix), **style)
        plots.band(off, epochs, (rest / mean[:, :1]).mean(axis=2), **style)
    diagonal.set(xlabel="Epoch", ylabel="Diagonal's distance from α or β", ylim=(0, None))
    off.set(xlabel="Epoch", ylabel="Off-diagonal entries (RMS)", ylim=(0, None))
    diagonal.legend()
    plots.by_epoch(accuracy, ensemble.accuracy("test"), color=INK)
    accuracy.set_ylabel("Test accuracy")
    return plots.titled(figure, [ensemble])


if __name__ == "__main__":
    main(__file__)
