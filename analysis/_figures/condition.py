"""Single panels about one condition, which the figures arrange."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pcbias._conditions.settings import Condition
from pcbias._measurements.convergence import AlongPcs
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import GREY, STEPS, colour
from pcbias.analysis._stats.groups import Groups, mean_of_seen
from pcbias.analysis._stats.interval import in_words
from pcbias.analysis._stats.loc import Estimate
from pcbias.analysis._tables.statistics import columns
from pcbias.analysis._tables.summary import SplitSummary

_MOST_STEPS = 6


def learning_curve(ax: Axes, s: SplitSummary, **style: Any) -> None:
    epochs = np.arange(len(s.accuracy))
    band = s.accuracy - s.accuracy_half_width, s.accuracy + s.accuracy_half_width
    ax.fill_between(epochs, *band, color=style["color"], alpha=0.2, linewidth=0)
    ax.plot(epochs, s.accuracy, markevery=[-1], **style)
    ax.set_xlabel("Epoch")
    ax.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))


def loc_so_far(ax: Axes, s: SplitSummary, by_accuracy: bool = False, **style: Any) -> None:
    x = s.accuracy[list(s.so_far)] if by_accuracy else np.array(list(s.so_far))
    r, low, high = bounds(list(s.so_far.values()))
    ax.fill_between(x, low, high, color=style["color"], alpha=0.2, linewidth=0)
    ax.plot(x, r, markevery=[-1], **style)
    ax.set(xlabel="Training accuracy" if by_accuracy else "Epoch", ylabel="LOC so far")
    ax.xaxis.set_major_locator(MaxNLocator(4, integer=not by_accuracy, steps=[1, 2, 5, 10]))


def halves(ax: Axes, scores: Groups, loc: Estimate, condition: Condition) -> None:
    """The first half of the networks against the second, an example a dot."""
    half = len(scores.sums) // 2
    if (side := half * scores.size) == 0:
        blank(ax, "Needs two networks")
        return
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.7)
    first, second = map(mean_of_seen, scores.means[: 2 * half].reshape(2, half, -1))
    plots.dots(ax, first, second, color=colour(condition))
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
    label = f"LOC {in_words(columns('r', loc), 'r')}"
    ax.text(0.03, 0.98, label, transform=ax.transAxes, va="top", fontsize=8.5, bbox=box)
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.1), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    ax.set(xlabel=f"Accessibility, {side} networks", ylabel=f"Accessibility, {side} others")


def along_pcs(ax: Axes, found: AlongPcs | None, what: str, key: bool = True) -> None:
    """`spread` or `distance` along the spectrum, as a share of its start, at a few steps."""
    values = getattr(found, what, None)
    if found is None or values is None or np.isnan(values).all():
        blank(
            ax, "Linear networks only" if found and values is None else "Convergence not recorded"
        )
        return
    centres, rows, shares = shares_of_start(values)
    shades = matplotlib.colormaps[STEPS](np.linspace(0.9, 0, len(rows)))
    for step, share, shade in zip(found.steps[rows], shares, shades, strict=True):
        ax.plot(centres, share, color=shade, label=f"{step:,}")
    plots.log_scale(ax, "x")
    ax.set_ylim(0, max(1.1, ax.get_ylim()[1]))
    label = "Spread of networks" if what == "spread" else "Distance from optimum"
    ax.set(xlabel="PC of the raw data", ylabel=f"{label}\n(share of start)")
    if key:
        ax.legend(
            title="Step",
            loc="center left",
            bbox_to_anchor=(0.98, 0.5),
            fontsize=7.5,
            title_fontsize=7.5,
            handlelength=1,
            handletextpad=0.4,
        )


def shares_of_start(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From [recorded steps, PCs]: the centres of pooled PCs, a few rows, and their values."""
    centres, _, sums = plots.pooled(values**2)
    rows = np.unique(np.linspace(1, len(values) - 1, _MOST_STEPS).round().astype(int))
    with np.errstate(invalid="ignore", divide="ignore"):
        return centres, rows, np.sqrt(sums[rows] / sums[0])


def blank(ax: Axes, why: str) -> None:
    ax.set_axis_off()
    ax.text(0.5, 0.5, why, transform=ax.transAxes, ha="center", color=GREY)


def bounds(estimates: list[Estimate]) -> np.ndarray:
    """r, low and high as rows, with gaps where they are undefined."""
    return np.array([estimate.interval for estimate in estimates]).T
