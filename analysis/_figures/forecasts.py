"""Figures of forecasts against trained ensembles."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pcbias._conditions.condition import LEARNING_TABLES
from pcbias._store.inventory import Inventory
from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias.analysis._claims.outputs import Picture
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import GREY, INK, add_key, colour, look, wrap
from pcbias.analysis._stats.bins import pooled
from pcbias.analysis._stats.interval import in_words
from pcbias.analysis._tables.derived.conditions import LOC
from pcbias.analysis._tables.derived.forecasts import Comparison, predicted_accessibility
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.members import grouped_accessibility, read_convergence
from pcbias.analysis._tables.study import Study

PREDICTION_CAPTION = "Neighbouring PCs are pooled. A dot is a training example."
_MOST_PANELS = 3


def pictures(evidence: Evidence) -> Iterator[Picture]:
    """A study's figure, if its sweep was forecast."""
    if not any(evidence.store.has("loc_forecasts", id) for id in evidence.summaries):
        return
    rows = (row for row in LOC.rows_of(evidence) if row["split"] == "train")
    if drawn := [row for row in rows if None not in (row["r"], row["r_forecast"])]:
        yield Picture(
            "forecast",
            "Forecast against result. A point is a condition, and its forecast used no trained "
            "network. A faded point is outside the theory's range.",
            partial(_against_results, evidence.study, drawn),
        )


def _against_results(study: Study, rows: list[Row]) -> Figure:
    figure, axes = plots.grid(2, size=(3.3, 3.1))
    conditions = study.conditions
    for ax, key, name in zip(axes, ("r", "accuracy"), ("LOC", "training accuracy"), strict=True):
        pairs = np.array([(row[f"{key}_forecast"], row[key]) for row in rows])
        ax.plot(*[[pairs.min(), pairs.max()]] * 2, color=GREY, linewidth=0.7)
        for row, (x, y) in zip(rows, pairs, strict=True):
            style: dict[str, Any] = look(conditions[row["condition"]]) | {
                "alpha": 0.25 if row["forecast_note"] else 0.8
            }
            ax.plot([x], [y], **style)
            if row.get(f"{key}_low") is not None:
                ax.vlines(
                    x, row[f"{key}_low"], row[f"{key}_high"], style["color"], lw=0.7, alpha=0.3
                )
        error = np.abs(pairs[:, 0] - pairs[:, 1]).mean()
        ax.set(xlabel=f"Forecast {name}", ylabel=f"Trained {name}", title=f"Mean error {error:.3f}")
    figure.suptitle(f"{study.label}: {len(rows):,} conditions")
    add_key(figure, [conditions[row["condition"]] for row in rows])
    return figure


def prediction(store: Store, inventory: Inventory, comparison: Comparison) -> Figure:
    """A forecast in closed form: each PC's convergence, then a panel for each trained ensemble."""
    id, condition, title = comparison.forecast, comparison.condition, comparison.title
    rows = comparison.rows[:_MOST_PANELS]
    figure, (spectrum, *axes) = plots.grid(1 + len(rows), columns=4, size=(2.9, 3))
    curves = {"predicted": store.table("forecast_pcs", id)["remaining"].to_numpy()}
    members = inventory.measured(id, ["convergence"])
    # Convergence is recorded along the raw PCs, and only whitening leaves those in their order.
    if len(members) > 1 and not condition.amplified and condition.transform == "none":
        spread = read_convergence(store, id, members, condition).spread
        curves[f"{len(members)} networks"] = spread[-1] / spread[0]
    for (name, values), shade in zip(curves.items(), (INK, colour(condition)), strict=False):
        centres, sizes, sums = pooled(values**2)
        spectrum.plot(centres, np.sqrt(sums / sizes), color=shade, label=name)
    plots.log_scale(spectrum, "x")
    spectrum.set(xlabel="PC", ylabel="Share of the initial distance left", ylim=(-0.03, None))
    spectrum.legend()
    predicted = predicted_accessibility(store, id)
    for ax, row in zip(axes, rows, strict=True):
        other = row["condition"]
        scores = grouped_accessibility(
            store, other, inventory.measured(other, LEARNING_TABLES)
        ).filled
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.7)
        plots.dots(ax, predicted, scores.mean(axis=0))
        r = in_words(row, "r")
        r += "" if row["ceiling"] is None else f"\nceiling {row['ceiling']:.3f}"
        apart = [part for part in row["settings"].split() if part not in title.split()]
        name = "the same condition" if other == id else " ".join(apart[:3]) or row["settings"]
        ax.set_title(f"{wrap(name, 32)}\nr = {r}")
        ax.set(xlabel="Predicted accessibility", ylabel=f"Measured, {row['members']} networks")
    return plots.headed(figure, title)
