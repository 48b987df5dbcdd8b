"""Plotting helpers that the figures share: grids of axes, bands, points and log scales."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from pcbias._conditions.naming import describe
from pcbias.analysis._figures.style import INK, STEPS, wrap
from pcbias.analysis._stats.consistency import Curve
from pcbias.analysis._stats.interval import Interval, half_width
from pcbias.analysis._tables.evidence import StoredEnsemble, scale_of

CATEGORIES = ["#E69F00", "#56B4E9", "#009E73", "#0072B2", "#D55E00", "#CC79A7", "#222222"]
_MOST_DOTS = 4000


def grid(
    count: int, columns: int = 3, size: tuple[float, float] = (3.3, 2.7), sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(size[0] * columns + 0.4, size[1] * rows + 0.4), layout="constrained")
    axes = list(figure.subplots(rows, columns, sharey=sharey, squeeze=False).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def titled(figure: Figure, ensembles: Sequence[StoredEnsemble]) -> Figure:
    """With its scale, and any other setting that sets these apart from the rest of their study."""
    study, scale = ensembles[0].study, scale_of(ensembles)
    first, *others = (ensemble.condition.changed() for ensemble in ensembles)
    same = (key for key in study.axes if key in first and f" {key}=" not in scale)
    more = [key for key in same if all(other.get(key) == first[key] for other in others)]
    apart = f", {describe(ensembles[0].condition, more)}" if more else ""
    return headed(figure, f"{study.label}: {scale}{apart}")


def headed(figure: Figure, text: str) -> Figure:
    figure.suptitle(wrap(text, int(14 * figure.get_figwidth())), size=8.5)
    return figure


def shades(count: int) -> np.ndarray:
    """For an ordered quantity: the least is the darkest."""
    return matplotlib.colormaps[STEPS](np.linspace(0, 0.85, count))


def band(ax: Axes, x: Any, values: np.ndarray, **style: Any) -> None:
    """The mean of [members, points], and its 95% interval."""
    middle, margin = values.mean(axis=0), half_width(values)
    (line,) = ax.plot(x, middle, **style)
    ax.fill_between(
        x, middle - margin, middle + margin, color=line.get_color(), alpha=0.2, linewidth=0
    )


def by_epoch(ax: Axes, accuracy: np.ndarray, **style: Any) -> None:
    band(ax, np.arange(accuracy.shape[1]), accuracy, **style)
    ax.set_xlabel("Epoch")
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]


def kappa_curve(ax: Axes, curve: Curve, **style: Any) -> None:
    """κ and its interval, at the records where the accuracy is higher than ever before."""
    accuracy, (value, low, high) = (
        curve.accuracy[curve.rising],
        np.array(curve.kappa)[curve.rising].T,
    )
    (line,) = ax.plot(accuracy, value, **style)
    ax.fill_between(accuracy, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set_xlabel("Training accuracy")


def points(ax: Axes, x: Any, found: Sequence[Interval], **style: Any) -> None:
    value, low, high = np.array(found).T
    (line,) = ax.plot(x, value, **{"marker": "o", **style})
    ax.vlines(x, low, high, color=line.get_color(), linewidth=1)


def logarithms(ax: Axes, x: Any, ensembles: Sequence[np.ndarray], **style: Any) -> None:
    """Geometric means of positive numbers, with their intervals."""
    logs = [np.log(np.maximum(values, 1e-18)) for values in ensembles]
    points(ax, x, [Interval(*np.exp(Interval.mean(v))) for v in logs], **style)


def dots(ax: Axes, x: np.ndarray, y: np.ndarray, color: Any = INK) -> None:
    shown = np.random.default_rng(0).permutation(len(x))[:_MOST_DOTS]
    ax.plot(x[shown], y[shown], ".", color=color, ms=3, alpha=0.25, mew=0, rasterized=True)


def log_scale(ax: Axes, which: str, ticks: Sequence[float] = ()) -> None:
    """With plain numbers, because mathematical text is off. `ticks` are for the x axis."""
    for name in which:
        ax.set(**{f"{name}scale": "log"})
        axis = ax.xaxis if name == "x" else ax.yaxis
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 40 * low else (1,), numticks=7))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.4g}"))
        axis.set_minor_locator(NullLocator())
    if len(ticks):
        ax.set_xticks(ticks)
