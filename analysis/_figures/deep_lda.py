"""The figures of Deep LDA."""

import numpy as np
from matplotlib.figure import Figure

from pcbias._conditions.condition import SETTINGS
from pcbias._conditions.rules import format_value
from pcbias.analysis._claims import trajectories as lda
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import GREEN, GREY, INK, RED, colour_label
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._tables.evidence import StoredEnsemble

_FLOOR = 1e-16  # A drift of zero is drawn here.
_ALWAYS_SHOWN = "depth", "lr", "steps"  # In a label, even at their defaults.


def label(ensemble: StoredEnsemble) -> str:
    """Its depth, and any other setting that varies and isn't at its default."""
    c, axes = ensemble.condition, ensemble.study.axes
    plain = {key: each.default for key, each in SETTINGS.items() if key not in _ALWAYS_SHOWN}
    plain["batch_size"] = ensemble.study.data.get("train", 0)  # A full batch.
    hidden = {"features", *(["lr", "steps"] if c.solver == "flow" else [])}
    shown = {k: v for k, v in c.settings().items() if k == "depth" or k in {*axes} - hidden}
    return " ".join(
        f"{key}={format_value(value)}" for key, value in shown.items() if value != plain.get(key)
    )


def trajectories(ensembles: list[StoredEnsemble]) -> Figure:
    figure, (conserved, *axes) = plots.grid(len(ensembles) + 1, size=(3.1, 2.4))
    for ax, ensemble, shade in zip(axes, ensembles, plots.shades(len(ensembles)), strict=True):
        steps, norm, weights = (
            ensemble.read("trajectory", column)[0] for column in ("step", "quasi_norm", "weights")
        )
        conserved.plot(steps, norm, color=shade, label=f"L = {ensemble.condition.depth}")
        ax.set_prop_cycle(color=plots.CATEGORIES)
        ax.axhline(0, color=GREY, linewidth=0.7)
        ax.plot(steps, weights[:, :20])
        ax.set(xlabel="Step", ylabel="Weights", title=f"L = {ensemble.condition.depth}")
    conserved.set(xlabel="Step", ylabel="Σ |w|^(2/L)", ylim=(0, 1.1 * conserved.get_ylim()[1]))
    conserved.legend(ncols=2, loc="lower center")
    return plots.titled(figure, ensembles)


def drift_by_step(groups: list[list[StoredEnsemble]], drifts: list[np.ndarray]) -> Figure:
    figure, (ax,) = plots.grid(1, size=(4.4, 3))
    for group, drift, shade in zip(groups, drifts, plots.shades(len(groups)), strict=True):
        rates, name = np.array([a.condition.lr for a in group]), f"L = {group[0].condition.depth}"
        plots.points(ax, rates, [Interval.median(d) for d in drift.T], color=shade, label=name)
    proportional = 0.5 * np.median(drifts[0][:, 0]) * rates / rates[0]
    ax.plot(rates, proportional, color=GREY, label="slope 1")
    plots.log_scale(ax, "xy", list(rates))
    ax.set(xlabel="Step size η", ylabel="Drift of the quasi-norm (median)")
    figure.legend(loc="outside lower center", ncols=3)
    return plots.titled(figure, [ensemble for group in groups for ensemble in lda.common(group)])


def sparsity(ensembles: list[StoredEnsemble], removed: list[np.ndarray]) -> Figure:
    figure, (ax,) = plots.grid(1, size=(4.4, 3))
    depths = [ensemble.condition.depth for ensemble in ensembles]
    last = [1 - lda.strong(a.read("trajectory", "weights")[:, -1]).mean(axis=1) for a in ensembles]
    for shares, name, colour in ((removed, "at matched loss", INK), (last, "at the end", GREY)):
        plots.points(ax, depths, [Interval.mean(s) for s in shares], color=colour, label=name)
    plots.log_scale(ax, "x", depths)
    ax.set(xlabel="Depth", ylabel="Share of features removed", ylim=(0, None))
    figure.legend(loc="outside lower center", ncols=2)
    return plots.titled(figure, ensembles)


def conservation(ensembles: list[StoredEnsemble]) -> Figure:
    figure, (ax,) = plots.grid(1, size=(7.6, 0.8 + 0.24 * len(ensembles)))
    kinds = (lda.drift, "quasi-norm", RED, -0.15), (lda.imbalance, "layers' balance", GREEN, 0.15)
    for measure, name, colour, shift in kinds:
        value, low, high = np.maximum(
            [Interval.median(measure(ensemble)) for ensemble in ensembles], _FLOOR
        ).T
        places = np.arange(len(ensembles)) + shift
        ax.plot(value, places, "o", color=colour, label=name)
        ax.hlines(places, low, high, color=colour, linewidth=1)
    plots.log_scale(ax, "x")
    ax.set_yticks(range(len(ensembles)), [label(ensemble) for ensemble in ensembles], size=7.5)
    ax.set(xlabel=f"Largest relative change (zero is drawn at {_FLOOR:g})")
    ax.invert_yaxis()
    ax.grid(color="#EEEEEE")
    figure.legend(loc="outside lower center", ncols=2)
    return plots.titled(figure, ensembles)


def kept_pcs(groups: list[list[StoredEnsemble]], kept: list[list[np.ndarray]]) -> Figure:
    figure, axes = plots.grid(len(groups), columns=2, size=(4, 2.8), sharey=True)
    for ax, group, by_depth in zip(axes, groups, kept, strict=True):
        for ensemble, own, shade in zip(group, by_depth, plots.shades(len(group)), strict=True):
            pcs, name = np.arange(1, own.shape[1] + 1), f"L = {ensemble.condition.depth}"
            plots.band(ax, pcs, own.astype(float), color=shade, marker=".", label=name)
        inputs = colour_label(group[0].condition)
        ax.set(xlabel="PC", title=inputs[0].upper() + inputs[1:], ylim=(0, 1.03))
    axes[0].set_ylabel("Share of members that keep it")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return plots.titled(figure, [ensemble for group in groups for ensemble in group])
