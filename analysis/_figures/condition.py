"""The figure of a single condition, and its panels, which the figures of a study use too."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pcbias._measurements.convergence import AlongPcs
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import GREY, STEPS, colour, look, wrap
from pcbias.analysis._stats.bins import shares_of_start
from pcbias.analysis._stats.groups import mean_of_seen
from pcbias.analysis._stats.interval import Estimate, as_columns, in_words
from pcbias.analysis._tables import members
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.summary import SplitSummary


def card(evidence: Evidence, id: str) -> Figure:
    """One condition at a glance. Fixed margins, since a layout engine would double its time."""
    study, summary, found = evidence.study, evidence.summaries[id], convergence_of(evidence, id)
    condition, title = study.conditions[id], f"{study.label}: {study.name(id)}"
    figure = Figure(figsize=(10, 5.6))
    margins = {"left": 0.07, "right": 0.92, "bottom": 0.09, "top": 0.89}
    cells = figure.add_gridspec(2, 6, wspace=1.3, hspace=0.33, **margins)
    scatter, curves, so_far = (figure.add_subplot(cells[0, i : i + 2]) for i in (0, 2, 4))
    train = summary.train
    halves(scatter, evidence, id)
    learning_curve(curves, train, color=colour(condition), label="training")
    if "test" in summary.splits:
        learning_curve(curves, summary.splits["test"], color=GREY, label="test")
    curves.set_ylabel("Accuracy")
    curves.legend(loc="best")
    loc_so_far(so_far, train, **look(condition))
    along_pcs(figure.add_subplot(cells[1, :3]), found, "spread", key=False)
    along_pcs(figure.add_subplot(cells[1, 3:]), found, "distance")
    figure.suptitle(wrap(f"{title} ({len(summary.members)} networks, 95% intervals)", 125), size=10)
    return figure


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


def halves(ax: Axes, evidence: Evidence, id: str) -> None:
    """The first half of the networks against the second, with a dot for each example."""
    summary = evidence.summaries[id]
    scores, loc = (
        members.grouped_accessibility(evidence.store, id, summary.members),
        summary.train.loc,
    )
    half = len(scores.sums) // 2
    if (side := half * scores.size) == 0:
        _blank(ax, "Needs two networks")
        return
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.7)
    sides = scores.means[: 2 * half].reshape(2, half, -1)
    if not (both := ~np.isnan(sides).all(axis=1).any(axis=0)).any():
        _blank(ax, "The halves saw no example in common")
        return
    first, second = map(mean_of_seen, sides[:, :, both])
    plots.dots(ax, first, second, color=colour(evidence.study.conditions[id]))
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
    label = "LOC " + in_words(as_columns("r", loc.interval) | {"r_note": loc.note}, "r")
    ax.text(0.03, 0.98, label, transform=ax.transAxes, va="top", fontsize=8.5, bbox=box)
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.1), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    ax.set(xlabel=f"Accessibility, {side} networks", ylabel=f"Accessibility, {side} others")


def has_convergence(evidence: Evidence, id: str) -> bool:
    return len(evidence.inventory.measured(id, ["convergence"])) > 1  # A spread needs two.


def convergence_of(evidence: Evidence, id: str) -> AlongPcs | None:
    store, condition = evidence.store, evidence.study.conditions[id]
    return members.convergence_of(store, evidence.inventory, id, condition)


def along_pcs(ax: Axes, found: AlongPcs | None, what: str, key: bool = True) -> None:
    """`spread` or `distance` along the spectrum, as a share of its start, at a few steps."""
    values = getattr(found, what, None)
    if found is None or values is None or np.isnan(values).all():
        no_optimum = found and values is None
        _blank(
            ax, "No optimum for this\nmodel and loss" if no_optimum else "Convergence not recorded"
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


def _blank(ax: Axes, why: str) -> None:
    ax.set_axis_off()
    ax.text(0.5, 0.5, why, transform=ax.transAxes, ha="center", color=GREY)


def bounds(estimates: list[Estimate]) -> np.ndarray:
    """r, low and high as rows, with gaps where they are undefined."""
    return np.array([estimate.interval for estimate in estimates]).T
