"""The figure `axes`: a study's settings, ranked by how much they change the order."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pcbias._base.words import count, least_to_most
from pcbias._conditions.rules import format_value
from pcbias.analysis._figures.style import GREY, INK, wrap
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._stats.loc import PAPERS_SIDE
from pcbias.analysis._tables.derived.axes import Mean, ranking
from pcbias.analysis._tables.evidence import Evidence

_MOST_ROWS = 20
_MEAN: dict[str, Any] = {"color": INK, "marker": "o", "ms": 5, "lw": 1.6}
_PAIR: dict[str, Any] = {"color": GREY, "marker": "|", "ms": 6, "ls": "", "alpha": 0.7}


def ranked_settings(evidence: Evidence) -> Figure:
    """A row for each ranked row of `contrasts`, with the change in LOC beside that in κ."""
    every = ranking(evidence)
    means = every[:_MOST_ROWS]
    labels = list(map(_label, means))
    height = 1.5 + 0.24 * len(means) * max(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(8.6, height), layout="constrained")
    kappa, loc = figure.subplots(
        1, 2, sharey=True, width_ratios=(3, 2), gridspec_kw={"wspace": 0.08}
    )
    for y, mean in enumerate(means):
        pairs = [Mean([each]) for each in mean.differences]
        changes = [each.change.value for each in mean.differences]
        _row(kappa, y, mean.kappa, changes, "no accuracy in common")
        _row(loc, y, mean.loc_10, [each.loc_10.value for each in pairs], "no LOC")
    for ax in (kappa, loc):
        ax.axvline(0, color=GREY, lw=0.7, zorder=0)
        ax.margins(x=0.1)
        ax.locator_params("x", nbins=5)
        ax.spines["left"].set_visible(False)
        ax.tick_params(left=False)
    kappa.set_yticks(range(len(means)), labels)
    kappa.set(ylim=(len(means) - 0.5, -0.6), xlabel="Change in κ, at equal training accuracy")
    loc.set_xlabel(f"Change in LOC, {PAPERS_SIDE} networks a side")
    key = {"Mean, with its 95% interval": _MEAN, "One pair that differs in this alone": _PAIR}
    handles = [Line2D([], [], label=label, **style) for label, style in key.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=2)
    sizes = least_to_most(len(s.members) for m in means for d in m.differences for s in d.summaries)
    title = f"What changes the order of learning. {evidence.study.label}: {sizes} networks each."
    title += f" The first {len(means)} of {len(every):,} changes." * (len(every) > len(means))
    figure.suptitle(wrap(title, 110))
    return figure


def _label(mean: Mean) -> str:
    (step,), (low, high) = mean.steps, mean.span
    name = wrap(f"{step.setting}: {format_value(step.before)} → {format_value(step.after)}", 44)
    pairs = count(len(mean.differences), "pair")
    if low is None:
        return f"{name}\n{pairs}"
    some = f"{len(mean.compared):,} of " * (len(mean.compared) < len(mean.differences))
    return f"{name}\n{some}{pairs}, accuracy {low:.2f} to {high:.2f}"


def _row(ax: Axes, y: int, mean: Interval, pairs: list[float], why_none: str) -> None:
    if math.isnan(mean.value):
        ax.text(0.5, y, why_none, transform=ax.get_yaxis_transform(), ha="center", va="center")
        return
    ax.plot(pairs, np.full(len(pairs), y + 0.24), **_PAIR)
    ax.plot([mean.low, mean.value, mean.high], [y] * 3, markevery=[1], **_MEAN)
    text = f"{mean.value:+.3f}".replace("-", "\N{MINUS SIGN}")
    box = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    ax.text(mean.value, y - 0.13, text, ha="center", va="bottom", size=8, bbox=box)
