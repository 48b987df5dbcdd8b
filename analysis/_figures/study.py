"""The figures that compare the conditions of a study. analysis/loc.py has their captions."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.special import bdtr

from pcbias._base.words import least_to_most
from pcbias._conditions.rules import format_value
from pcbias.analysis._figures import condition as panels
from pcbias.analysis._figures.plots import grid
from pcbias.analysis._figures.style import GREY, INK, add_key, colour, look, wrap
from pcbias.analysis._stats.interval import Estimate
from pcbias.analysis._tables import members
from pcbias.analysis._tables.derived import comparisons
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.summary import Summary

_MOST_ERROR_BARS = 60
_MOST_LABELS = 40
_MOST_PANELS = 4
_FADED = 0.25
_LINE_HEIGHT = 0.05  # Of a label's text, in LOC.


def loc_by_axis(evidence: Evidence, fastest: bool) -> Figure:
    """A panel for each setting that varies."""
    study = evidence.study
    estimates = {
        id: s.train.fastest if fastest else s.train.loc for id, s in evidence.summaries.items()
    }
    # A setting that only changes along with another has nothing to show by itself.
    paired = list(dict.fromkeys(pair.axis for pair in study.pairs)) or study.headings
    figure, axes = grid(len(paired), columns=3, size=(3.3, 2.9), sharey=True)
    for ax, axis in zip(axes, paired, strict=True):
        _axis_panel(ax, evidence, axis, estimates)
    defined = [e for e in estimates.values() if e.r is not None]
    axes[0].set_ylim(min([0, *((e.low or e.r or 0) - 0.03 for e in defined)]), 1.03)
    for ax in axes[::3]:
        ax.set_ylabel("LOC, fastest 20%" if fastest else "LOC")
    sides = least_to_most([e.n_per_side for e in defined or estimates.values()])
    title = f"{study.label}: {sides} networks a side, 95% intervals"
    figure.suptitle(wrap(title, 45 * min(len(axes), 3)))
    add_key(figure, [study.conditions[id] for id in estimates])
    return figure


def _axis_panel(ax: Axes, evidence: Evidence, axis: str, estimates: dict[str, Estimate]) -> None:
    """Every condition at its value of one setting, joined to those that differ in nothing else."""
    study = evidence.study
    places = {value: i for i, value in enumerate(study.values(axis))}
    baseline = {pair.condition: pair.baseline for pair in study.pairs if pair.axis == axis}
    chains: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for id in estimates:
        if axis in (settings := study.conditions[id].settings()):
            chains[baseline.get(id, id)].append((places[settings[axis]], id))

    if any(len(chain) > 1 for chain in chains.values()):  # The lone points would only be clutter.
        chains = {id: chain for id, chain in chains.items() if len(chain) > 1}
    spread = min(0.2, 0.03 * (len(chains) - 1))
    lines, groups, crowded = [], defaultdict(list), len(estimates) > _MOST_ERROR_BARS
    ends = []
    for shift, chain in zip(
        np.linspace(-spread, spread, len(chains)), chains.values(), strict=True
    ):
        points = [(place + shift, id) for place, id in sorted(chain)]
        lines.append(np.array([(x, estimates[id].r) for x, id in points], dtype=float))
        for x, id in points:
            alpha = _FADED if evidence.summaries[id].caveat else 0.6 if crowded else 1
            own = look(study.conditions[id]) | {"linestyle": "", "alpha": alpha}
            groups[tuple(own.items())].append((x, id))
        # The key can't identify a line that changes colour, so it gets a label.
        (x, id), colours = points[-1], {colour(study.conditions[each]) for _, each in points}
        if len(colours) > 1 and (r := estimates[id].r) is not None:
            ends.append((r, x, study.name(id, without=axis).split()))
    if len(study.axes) > 1 and len(chains) <= 4:
        _label_lines(ax, sorted(ends))
    ax.add_collection(LineCollection(lines, color=GREY, lw=0.7, alpha=0.2 if crowded else 0.6))
    for style, points in groups.items():
        xs = [x for x, _ in points]
        r, low, high = panels.bounds([estimates[id] for _, id in points])
        marks: dict[str, Any] = dict(style)
        alpha = 0.15 if crowded else marks["alpha"]
        ax.vlines(xs, low, high, color=marks["color"], lw=1, alpha=alpha)
        ax.plot(xs, r, markersize=2.5 if crowded else 4.5, **marks)
    shown = list(places)[:: math.ceil(len(places) / 5)]
    ax.set_xticks([places[value] for value in shown], [_short(value) for value in shown])
    ax.set(xlabel=axis, xlim=(-0.5, len(places) - 0.4))
    ax.grid(axis="y", color="#EEEEEE")


def _label_lines(ax: Axes, ends: list[tuple[float, float, list[str]]]) -> None:
    """From each line's last LOC, place and settings. Labels that would overlap are all left out."""
    if all(b[0] - a[0] >= _LINE_HEIGHT * len(a[2]) for a, b in itertools.pairwise(ends)):
        for r, x, settings in ends:
            label = "\n".join(settings)
            ax.annotate(label, (x, r), (7, 0), textcoords="offset points", va="center", size=7.5)


def progress(evidence: Evidence, focus: list[str]) -> Figure:
    def draw(by_epoch: Axes, by_accuracy: Axes, summary: Summary, style: dict[str, Any]) -> None:
        s = summary.train
        panels.loc_so_far(by_epoch, s, **style)
        panels.loc_so_far(by_accuracy, s, by_accuracy=True, **style)

    sides = least_to_most([evidence.summaries[id].train.loc.n_per_side for id in focus])
    return _beside_reference(evidence, focus, draw, f"{sides} networks a side")


def learning_curves(evidence: Evidence, focus: list[str]) -> Figure:
    def draw(train: Axes, test: Axes, summary: Summary, style: dict[str, Any]) -> None:
        for ax, split, name in ((train, "train", "Training"), (test, "test", "Test")):
            if split in summary.splits:
                panels.learning_curve(ax, summary.splits[split], **style)
            ax.set_ylabel(f"{name} accuracy")

    sizes = least_to_most([len(evidence.summaries[id].members) for id in focus])
    return _beside_reference(evidence, focus, draw, f"mean of {sizes} networks")


def _beside_reference(
    evidence: Evidence,
    focus: list[str],
    draw: Callable[[Axes, Axes, Summary, dict[str, Any]], None],
    size: str,
) -> Figure:
    """Two panels for each condition in focus, with the first of them in grey behind the others."""
    width = 1.6 if len(focus) > 4 else 2.4 if len(focus) > 1 else 4.5
    figure, axes = grid(2 * len(focus), columns=len(focus), size=(width, 2.1), sharey=True)
    for id, top, bottom in zip(focus, axes, axes[len(focus) :], strict=False):
        if id != focus[0]:
            draw(top, bottom, evidence.summaries[focus[0]], {"color": GREY})
        draw(top, bottom, evidence.summaries[id], look(evidence.study.conditions[id]))
        top.set_title(wrap(_short_name(evidence, focus, id), int(11 * width)))
        if id != focus[0]:
            top.set_ylabel("")
            bottom.set_ylabel("")
            bottom.sharex(axes[len(focus)])
    grey = ", the first condition in grey" * (len(focus) > 1)
    _title(figure, evidence, focus, f"{size}, 95% intervals{grey}")
    return figure


def accessibility(evidence: Evidence, focus: list[str]) -> Figure:
    figure, axes = grid(len(focus), columns=4, size=(2.5, 2.6))
    for ax, id in zip(axes, focus, strict=True):
        panels.halves(ax, evidence, id)
        ax.set_title(wrap(_short_name(evidence, focus, id), 26))
    _title(figure, evidence, focus, "one dot per training example")
    return figure


def convergence(evidence: Evidence, focus: list[str]) -> Figure:
    """The spread above the distance, for the first conditions that recorded convergence."""
    ids = [id for id in focus if panels.has_convergence(evidence, id)][:_MOST_PANELS]
    figure, axes = grid(2 * len(ids), columns=len(ids), size=(2.9, 2.4))
    for id, top, bottom in zip(ids, axes, axes[len(ids) :], strict=False):
        found = panels.convergence_of(evidence, id)
        assert found is not None
        panels.along_pcs(top, found, "spread")
        panels.along_pcs(bottom, found, "distance", key=False)
        top.set_title(wrap(f"{_short_name(evidence, focus, id)}, N={found.members}", 26))
        if id != ids[0]:
            top.set_ylabel("")
            bottom.set_ylabel("")
    _title(figure, evidence, focus, "the compact matrix along the PCs, over N networks")
    return figure


def agreement(evidence: Evidence, focus: list[str]) -> Figure:
    """TP-agreement after the last epoch, above its bimodality by epoch."""
    ids = [id for id in focus if evidence.summaries[id].bimodality][:_MOST_PANELS]
    figure, axes = grid(2 * len(ids), columns=len(ids), size=(2.6, 2.0))
    for id, top, bottom in zip(ids, axes, axes[len(ids) :], strict=False):
        summary, condition = evidence.summaries[id], evidence.study.conditions[id]
        shares = members.agreement(evidence.store, id, summary.members, condition)[-1]
        m, shade = len(summary.members), colour(condition)
        places = np.arange(m + 1)
        found = np.bincount(np.rint(shares * m).astype(int), minlength=m + 1)
        top.stairs(found / len(shares), (np.arange(m + 2) - 0.5) / m, color=shade, fill=True)
        top.plot(places / m, np.diff(bdtr(places, m, shares.mean()), prepend=0), color=GREY)
        top.set(xlabel="TP-agreement", title=wrap(f"{_short_name(evidence, ids, id)}, N={m}", 26))
        measured, null = np.array(list(summary.bimodality.values())).T
        bottom.plot(list(summary.bimodality), null, color=GREY)
        bottom.plot(list(summary.bimodality), measured, color=shade, marker="o", markevery=[-1])
        bottom.set(xlabel="Epoch", ylim=(0, None))
    axes[0].set_ylabel("Share of examples")
    axes[len(ids)].set_ylabel("Bimodality")
    _title(figure, evidence, ids, "on the training split")
    return figure


def correlations(evidence: Evidence) -> Figure:
    study = evidence.study

    def by_data(id: str) -> tuple[object, ...]:
        c = study.conditions[id]
        return c.labels, c.whitened, c.lr

    ids = sorted(evidence.summaries, key=by_data)
    index = {id: i for i, id in enumerate(ids)}
    matrix = np.full((len(ids), len(ids)), np.nan)
    for c in comparisons.correlations(evidence):
        matrix[index[c.a], index[c.b]] = matrix[index[c.b], index[c.a]] = c.r.value
    reliabilities = np.array([evidence.summaries[id].reliability for id in ids])
    np.fill_diagonal(matrix, reliabilities)
    ceilings = np.sqrt(np.outer(reliabilities, reliabilities))
    side = min(7.0, 2.2 + 0.25 * len(ids))
    figure = Figure(figsize=(side + 1.4 + 0.6 * len(study.axes), side), layout="compressed")
    ax = figure.subplots()
    image = ax.imshow(matrix, cmap="PRGn", vmin=-1, vmax=1, interpolation="nearest")
    figure.colorbar(image, shrink=0.7, label="Correlation of mean accessibility")
    if len(ids) <= _MOST_LABELS:
        numbers = range(1, len(ids) + 1)
        names = [f"{study.name(id)}   {n}" for n, id in zip(numbers, ids, strict=True)]
        size = 8 if len(ids) <= 12 else 6.5
        ax.set_yticks(range(len(ids)), names, size=size)
        ax.set_xticks(range(len(ids)), map(str, numbers), size=size)
    else:
        ax.set_ylabel("Condition, sorted by labels, whiten and lr")
    ax.set_xlabel("Condition")
    for (i, j), r in np.ndenumerate(matrix if len(ids) <= 8 else np.empty((0, 0))):
        if not np.isnan(r):
            shade = "white" if abs(r) > 0.6 else INK
            most = "" if i == j or np.isnan(ceilings[i, j]) else f"\n({ceilings[i, j]:.2f})"
            ax.text(j, i, f"{r:.2f}{most}", ha="center", va="center", size=7.5, color=shade)
    sizes = least_to_most([len(summary.members) for summary in evidence.summaries.values()])
    ax.set_title(wrap(f"{study.label}: {sizes} networks each", int(12 * side)))
    return figure


def _title(figure: Figure, evidence: Evidence, focus: list[str], about: str) -> None:
    study = evidence.study
    lines = [f"{study.label}: {about}"]
    if _short_name(evidence, focus, focus[0]) != study.name(focus[0]):
        lines.append(f"Reference: {study.name(focus[0])}")
    figure.suptitle("\n".join(wrap(line, int(12 * figure.get_figwidth())) for line in lines))


def _short_name(evidence: Evidence, focus: list[str], id: str) -> str:
    """With many axes, only the settings in which a condition differs from the first in focus."""
    study = evidence.study
    if len(study.axes) <= 2:
        return study.name(id)
    if id == focus[0]:
        return "reference"
    shared = study.name(focus[0]).split()
    return " ".join(part for part in study.name(id).split() if part not in shared) or study.name(id)


def _short(value: object) -> str:
    """A user's part has its hash on a line of its own."""
    return f"{value:.3g}" if isinstance(value, float) else format_value(value).replace("@", "\n@")
