"""The figures that take `x`, `hue`, `col` and `row`: consistency and LOC."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from pcbias._base.errors import InputError
from pcbias._base.words import count, least_to_most
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.facets import (
    Facets,
    Shown,
    check_roles,
    keys_that_vary,
    shown_in,
    value_in_words,
)
from pcbias.analysis._figures.style import GREY, INK
from pcbias.analysis._stats.consistency import Curve, Span, shared_span, weighted_sum
from pcbias.analysis._stats.interval import UNDEFINED, Interval
from pcbias.analysis._stats.loc import PAPERS_SIDE, rescale
from pcbias.analysis._tables.derived.forecasts import forecast_curve
from pcbias.analysis._tables.selection import Selection

_ALONG_TRAINING = {"accuracy": "Training accuracy", "step": "Step", "epoch": "Epoch"}
_KAPPA = "Error consistency, κ"
_FORECAST: dict[str, Any] = {"ls": "--", "lw": 1}
_CROSS: dict[str, Any] = {"color": INK, "marker": "x", "ls": "", "ms": 8, "mew": 0.8, "zorder": 4}
_FADED = 0.35
_LAST = slice(-1, None)  # Curves often coincide, and are told apart best where they end.
_MOST_TICKS = 8
# Untrained networks are at chance only on average, so a forecast may miss this share of a range.
_LATE_START = 0.1


def consistency(selection: Selection, x: str = "accuracy", **roles: str) -> Figure:
    """κ as training goes on, or against a setting as its mean over a shared range of accuracy."""
    every = shown_in(selection)
    check_roles(every, {"x": x, **roles}, list(_ALONG_TRAINING))
    trained = {e.id: e.summary.consistency for e in every if e.summary and e.summary.consistency}
    forecasts = {e.id: curve for e in every if (curve := forecast_curve(selection.store, e.id))}
    if not (shown := [each for each in every if each.id in trained or each.id in forecasts]):
        raise InputError("κ needs two trained members or a forecast. No condition here has either.")
    sizes = [len(each.summary.members) for each in shown if each.summary and each.id in trained]
    notes = [f"{least_to_most(sizes)} networks each" if sizes else "forecast, with no training"]
    notes[0] += _intervals(sizes, least=3)
    notes += _left_out(len(every) - len(shown), "fewer than two members")
    key = {"forecast": _FORECAST | {"color": GREY}} if forecasts else {}
    if x in _ALONG_TRAINING:
        facets = Facets(shown, None, **roles)
        _curves(facets, x, trained, forecasts)
        notes += ["A line is one condition."] * facets.crowded
    else:
        spans = _spans(shown, trained or forecasts, "dataset" in map(roles.get, ("col", "row")))
        facets = Facets(shown, x, **roles)
        found = _levels(shown, trained, spans)
        _points(facets, found, _levels(shown, forecasts, spans, _LATE_START))
        ranges = (f"{a:.3f} to {b:.3f}" + f" on {on}" * bool(on) for on, (a, b) in spans.items())
        notes.append(f"κ is its mean over the training accuracies from {', '.join(ranges)}.")
        notes += _left_out(len(trained) - len(found), "a shorter range")
    return facets.finish(_ALONG_TRAINING.get(x, x), _KAPPA, notes, key | _caveats(shown))


def loc(selection: Selection, x: str | None = None, **roles: str) -> Figure:
    """Against a setting. LOC grows with the ensemble, so those of several sizes are rescaled."""
    every = shown_in(selection)
    check_roles(every, roles if x is None else {"x": x, **roles})
    found = {e.id: e.summary.train.loc for e in every if e.summary}
    if not (shown := [each for each in every if each.id in found and found[each.id].r is not None]):
        raise InputError("No condition here has an LOC, which needs two trained members.")
    sides = [found[each.id].n_per_side for each in shown]
    side = sides[0] if len(set(sides)) == 1 else PAPERS_SIDE
    notes = [f"{least_to_most(sides)} networks a side" + _intervals(sides, least=2)]
    notes += [f"LOC is scaled to {side} a side."] * (len(set(sides)) > 1)
    notes += _left_out(len(every) - len(shown), "no LOC")
    free = (key for key in keys_that_vary(shown) if key not in roles.values())
    facets = Facets(shown, x := x or next(free, roles.get("hue", "model")), **roles)
    _points(facets, {each.id: rescale(found[each.id], side).interval for each in shown}, {})
    facets.axes[0].set_ylim(top=1.03)
    return facets.finish(x, "LOC", notes, _caveats(shown))


BY_ROLE: dict[str, Callable[..., Figure]] = {"consistency": consistency, "loc": loc}


def _intervals(sizes: Sequence[int], least: int) -> str:
    return ", 95% intervals." if max(sizes, default=0) >= least else "."


def _left_out(conditions: int, why: str) -> list[str]:
    return [f"Left out: {count(conditions, 'condition')} with {why}."] if conditions else []


def _caveats(shown: Sequence[Shown]) -> dict[str, dict[str, Any]]:
    """The legend's entry for the conditions that are marked."""
    found = sorted({each.caveat for each in shown if each.caveat}, reverse=True)
    return {" or ".join(found): _CROSS} if found else {}


def _curves(
    facets: Facets, x: str, trained: Mapping[str, Curve], forecasts: Mapping[str, Curve]
) -> None:
    thin = facets.crowded
    for ax, lines in facets.panels():
        ax.axhline(0, color=GREY, lw=0.6)
        bands, shades = [], []
        for (each,) in lines:
            style = facets.style([each])
            style.update(lw=0.7 if thin else 1.3, markevery=_LAST)
            if each.id in forecasts:
                at, (kappa, _, _) = _along(forecasts[each.id], x)
                dashed = style | _FORECAST
                dashed.update({"lw": 0.5, "alpha": 0.6} if thin else {})
                dashed["marker"] = "" if each.id in trained else style["marker"]
                ax.plot(at, kappa, **dashed, label=f"{each.id} forecast")
            if each.id not in trained:
                continue
            at, (kappa, low, high) = _along(trained[each.id], x)
            alpha = _FADED if each.caveat else 0.8 if thin else 1
            ax.plot(at, kappa, **style, alpha=alpha, label=each.id, ms=5.5, mec="white", mew=0.5)
            corners = np.array([[*at, *at[::-1]], [*low, *high[::-1]]]).T
            bands.append(corners[np.isfinite(corners[:, 1])])
            shades.append(to_rgba(style["color"], (0.1 if thin else 0.2) * alpha))
            if each.caveat:
                ax.plot(at[-1:], kappa[-1:], **_CROSS)
        ax.add_collection(PolyCollection(bands, facecolors=shades, lw=0))
    for ax in facets.axes if x != "accuracy" else ():
        plots.log_scale(ax, "x")


def _along(curve: Curve, x: str) -> tuple[np.ndarray, np.ndarray]:
    """The places of a curve's records, and there κ and the ends of its interval, as rows."""
    kappa, steps = np.array(curve.kappa), np.array(curve.steps, float)
    if x == "accuracy":
        return curve.accuracy[curve.rising], kappa[curve.rising].T
    if np.isnan(steps[-1]) and x == "step":
        raise InputError("A recorded loop has no steps. Use x='epoch', or leave it out by sweep=.")
    at = np.array(curve.epochs) if np.isnan(steps[-1]) else steps
    if x == "epoch":
        at = at * curve.epochs[-1] / at[-1]
    kept = (at > 0) & np.isfinite(kappa[:, 0])  # The axis is logarithmic.
    return at[kept], kappa[kept].T


def _spans(shown: Sequence[Shown], curves: Mapping[str, Curve], apart: bool) -> dict[str, Span]:
    """The accuracies that the sound conditions share: by dataset if those are `apart`, or at ""."""
    groups = defaultdict(list)
    for each in (each for each in shown if each.id in curves):
        groups[each.values["dataset"] if apart else ""].append(each)
    spans = {}
    for dataset, group in groups.items():
        sound = [curves[each.id] for each in [e for e in group if not e.caveat] or group]
        if not (span := shared_span(*sound)):
            low, high = max(c.span[0] for c in sound), min(c.span[1] for c in sound)
            raise InputError(
                f"These conditions share too little of their training accuracy: one starts at "
                f"{low:.3f}, and one stops at {high:.3f}. Choose fewer with a keyword, or draw "
                "their curves with x='accuracy'."
            )
        spans[dataset] = span
    return spans


def _levels(
    shown: Sequence[Shown], curves: Mapping[str, Curve], spans: Mapping[str, Span], late: float = 0
) -> dict[str, Interval]:
    """The mean of κ over its span, for each curve that covers it."""
    found = {}
    for each in shown:
        curve, span = curves.get(each.id), spans.get("") or spans.get(each.values["dataset"])
        if not (curve and span and len(reached := curve.accuracy[curve.rising]) > 1):
            continue
        if reached[0] <= span[0] + late * (span[1] - span[0]) and span[1] <= reached[-1]:
            level = curve.level((max(span[0], reached[0]), span[1]))
            found[each.id] = weighted_sum([(1, curve, level)])
    return found


def _points(
    facets: Facets, found: Mapping[str, Interval], forecasts: Mapping[str, Interval]
) -> None:
    """A point for each condition at its value of x, joined to those that differ in nothing else."""
    values = facets.values(facets.x)
    for ax, lines in facets.panels():
        ax.axhline(0, color=GREY, lw=0.6)
        spread = min(0.2, 0.04 * (len(lines) - 1))
        for shift, line in zip(np.linspace(-spread, spread, len(lines)), lines, strict=True):
            places = {values.index(each.of([facets.x])[0]) + shift: each for each in line}
            style = facets.style(line) | {"lw": 0.7 if facets.crowded else 1.2}
            _line(ax, dict(sorted(places.items())), found, forecasts, style)
        every = math.ceil(len(values) / _MOST_TICKS)
        labels = [value_in_words(value) for value in values[::every]]
        slant: dict[str, Any] = {"rotation": 25, "ha": "right"}
        long = max(map(len, labels)) * len(labels) > 36
        ax.set_xticks(range(0, len(values), every), labels, **slant if long else {})
        ax.set_xlim(-0.5, len(values) - 0.5)


def _line(
    ax: Axes,
    places: Mapping[float, Shown],
    found: Mapping[str, Interval],
    forecasts: Mapping[str, Interval],
    style: dict[str, Any],
) -> None:
    at, marked = np.array(list(places)), np.array([bool(each.caveat) for each in places.values()])
    value, low, high = np.array([found.get(each.id, UNDEFINED) for each in places.values()]).T
    if forecasts:
        expected = [forecasts.get(each.id, UNDEFINED).value for each in places.values()]
        marker: dict[str, Any] = {"marker": "_" if found else style["marker"]}
        ax.plot(at, expected, **style | _FORECAST | marker)
    ax.plot(at, value, **style, label=" ".join(each.id for each in places.values()))
    ax.vlines(at, low, high, color=style["color"], lw=style["lw"])
    if marked.any():
        ax.plot(at[marked], value[marked], **_CROSS)
