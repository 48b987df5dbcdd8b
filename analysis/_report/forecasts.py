"""Sets the order of learning that the spectrum predicts against the trained ensembles."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow.compute as pc
from matplotlib.figure import Figure

from pcbias._conditions.models import LEARNING_TABLES
from pcbias._conditions.naming import describe
from pcbias._conditions.settings import Condition
from pcbias._data.transforms import steps_of
from pcbias._data.transforms.labels import labels_key
from pcbias._store.conditions import condition_of
from pcbias._store.ledger import Inventory, Row
from pcbias._store.store import Store
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import GREY, INK, colour, render, wrap
from pcbias.analysis._report.assessment import Drawing, Drawn, drawn
from pcbias.analysis._report.reuse import Reuse
from pcbias.analysis._stats import interval
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._stats.loc import ceiling, loc_of, reliability
from pcbias.analysis._tables.summary import grouped_accessibility, read_convergence

_MOST_DRAWN, _MOST_PANELS = 6, 3


@dataclass(frozen=True)
class Comparison:
    forecast: str  # The condition's id.
    title: str
    draw: Callable[[], Figure]
    rows: list[Row]  # The predicted condition's own ensemble first, then the non-linear ones.
    figure: Drawn | None


def compare(
    store: Store, inventory: Inventory, drawing: Drawing, reuse: Reuse | None = None
) -> list[Comparison]:
    """Each forecast against every ensemble that has the same inputs, labels and loss."""
    forecasts = store.forecasts()
    described = store.conditions() if forecasts else {}
    conditions = {id: condition_of(row) for id, row in described.items()}

    def data(id: str) -> tuple[object, ...]:
        c = conditions[id]
        return described[id]["data_id"], c.standardise, steps_of(c), labels_key(c), c.loss

    found: list[Comparison] = []
    for id in (id for id in forecasts if id in described):
        trained = [o for o in described if data(o) == data(id) and _members(inventory, o)]
        trained.sort(key=lambda other: (other != id, conditions[other].linear))
        rows = [_row(store, inventory, id, other, conditions[other]) for other in trained]
        title = f"{described[id]['dataset']}: {_name(conditions[id])}"
        draw = partial(_draw, store, inventory, id, conditions[id], rows[:_MOST_PANELS], title)
        figure = None
        if drawing is Drawing.ALL or (drawing is Drawing.USUAL and len(found) < _MOST_DRAWN):
            caption = "Neighbouring PCs are pooled. A dot is a training example."
            path = f"figures/prediction-{id}"
            shows = title, rows, inventory.measured(id, ["convergence"])
            files = drawn(reuse or Reuse(), shows, path, partial(render, draw))
            figure = Drawn("prediction", path, caption, files)
        found.append(Comparison(id, title, draw, rows, figure))
    return found


def _members(inventory: Inventory, id: str) -> list[int]:
    return inventory.measured(id, LEARNING_TABLES)


def _name(c: Condition) -> str:
    return describe(c, list({"model": None, **c.changed(), "lr": None, "epochs": None}))


def _predicted(store: Store, id: str) -> np.ndarray:
    table = store.described("forecasts", id)
    return table["accessibility"].filter(pc.equal(table["split"], "train")).to_numpy()


def _row(store: Store, inventory: Inventory, id: str, other: str, condition: Condition) -> Row:
    predicted = _predicted(store, id)
    groups = grouped_accessibility(store.ledger, other, _members(inventory, other))
    r = Interval.correlation(lambda s: interval.pearson(s.mean(axis=0), predicted), groups.filled)
    most = ceiling(reliability(loc_of(groups), groups.members))
    keys = {"forecast": id, "condition": other, "settings": _name(condition)}
    return keys | {"members": groups.members, "ceiling": most} | interval.as_columns("r", r)


def _draw(
    store: Store, inventory: Inventory, id: str, condition: Condition, rows: list[Row], title: str
) -> Figure:
    figure, (spectrum, *axes) = plots.grid(1 + len(rows), columns=4, size=(2.9, 3))
    curves = {"predicted": store.described("forecast_pcs", id)["remaining"].to_numpy()}
    members = inventory.measured(id, ["convergence"])
    # Convergence is recorded along the raw PCs, and only whitening leaves those in their order.
    if len(members) > 1 and not condition.amplified and condition.transform == "none":
        spread = read_convergence(store.ledger, id, members, condition).spread
        curves[f"{len(members)} networks"] = spread[-1] / spread[0]
    for (name, values), shade in zip(curves.items(), (INK, colour(condition)), strict=False):
        centres, sizes, sums = plots.pooled(values**2)
        spectrum.plot(centres, np.sqrt(sums / sizes), color=shade, label=name)
    plots.log_scale(spectrum, "x")
    spectrum.set(xlabel="PC", ylabel="Share of the start that is left", ylim=(-0.03, None))
    spectrum.legend()
    predicted = _predicted(store, id)
    for ax, row in zip(axes, rows, strict=True):
        other = row["condition"]
        scores = grouped_accessibility(store.ledger, other, _members(inventory, other)).filled
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.7)
        plots.dots(ax, predicted, scores.mean(axis=0))
        r = interval.in_words(row, "r")
        r += "" if row["ceiling"] is None else f"\nceiling {row['ceiling']:.3f}"
        apart = [part for part in row["settings"].split() if part not in title.split()]
        name = "the same condition" if other == id else " ".join(apart[:3]) or row["settings"]
        ax.set_title(f"{wrap(name, 32)}\nr = {r}")
        ax.set(xlabel="Predicted accessibility", ylabel=f"Measured, {row['members']} networks")
    return plots.headed(figure, title)
