"""Sets the order of learning that the spectrum predicts against the trained ensembles."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow.compute as pc
from matplotlib.figure import Figure

from pcbias._data.prepare import inputs_key
from pcbias._data.transforms.labels import labels_key
from pcbias._measurements import ALWAYS_MEASURED
from pcbias._spec.settings import Condition, describe
from pcbias._store.ledger import Inventory, Row
from pcbias._store.store import Store, condition_of
from pcbias.analysis._drawing import Drawn, save
from pcbias.analysis._figures import parts
from pcbias.analysis._figures.style import GREY, INK, colour, wrap
from pcbias.analysis._read.summary import read_accessibility, read_convergence
from pcbias.analysis._stats import interval
from pcbias.analysis._stats.interval import Interval

_MOST_DRAWN, _MOST_PANELS = 6, 3


@dataclass(frozen=True)
class Comparison:
    title: str
    rows: list[Row]  # The predicted condition's own ensemble first, then the non-linear ones.
    figure: Drawn | None


def compare(store: Store, inventory: Inventory, all_figures: bool) -> list[Comparison]:
    """Each forecast against every ensemble that has the same inputs, labels and loss."""
    forecasts = store.forecasts()
    described = store.conditions() if forecasts else {}
    conditions = {id: condition_of(row) for id, row in described.items()}

    def data(id: str) -> tuple[object, ...]:
        c = conditions[id]
        return described[id]["data_id"], inputs_key(c)[:-1], labels_key(c), c.loss

    found: list[Comparison] = []
    for id in (id for id in forecasts if id in described):
        trained = [o for o in described if data(o) == data(id) and _members(inventory, o)]
        trained.sort(key=lambda other: (other != id, conditions[other].linear))
        rows = [_row(store, inventory, id, other, conditions[other]) for other in trained]
        title = f"{described[id]['dataset']}: {_name(conditions[id])}"
        figure = None
        if all_figures or len(found) < _MOST_DRAWN:
            name = f"figures/prediction-{id}"
            draw = partial(_draw, store, inventory, id, conditions[id], rows[:_MOST_PANELS], title)
            caption = "Neighbouring PCs are pooled. A dot is a training example."
            figure = Drawn(name, caption, save(store, name, draw))
        found.append(Comparison(title, rows, figure))
    return found


def _members(inventory: Inventory, id: str) -> list[int]:
    return inventory.measured(id, ALWAYS_MEASURED)


def _name(c: Condition) -> str:
    return describe(c, list({"model": None, **c.changed(), "lr": None, "epochs": None}))


def _predicted(store: Store, id: str) -> np.ndarray:
    table = store.described("forecasts", id)
    return table["accessibility"].filter(pc.equal(table["split"], "train")).to_numpy()


def _row(store: Store, inventory: Inventory, id: str, other: str, condition: Condition) -> Row:
    predicted = _predicted(store, id)
    scores = read_accessibility(store.ledger, other, _members(inventory, other))
    r = Interval.correlation(lambda s: interval.pearson(s.mean(axis=0), predicted), scores)
    numbers = dict(
        zip(("r", "r_low", "r_high"), (None if np.isnan(v) else v for v in r), strict=True)
    )
    keys = {"forecast": id, "condition": other, "settings": _name(condition)}
    return keys | {"members": len(scores), **numbers}


def _draw(
    store: Store, inventory: Inventory, id: str, condition: Condition, rows: list[Row], title: str
) -> Figure:
    figure, (spectrum, *axes) = parts.grid(1 + len(rows), columns=4, size=(2.9, 3))
    curves = {"predicted": store.described("forecast_pcs", id)["remaining"].to_numpy()}
    members = inventory.measured(id, ["convergence"])
    # Convergence is recorded along the raw PCs, which amplifying may put in another order.
    if len(members) > 1 and not condition.amplified:
        spread = read_convergence(store.ledger, id, members, condition.loss).spread
        curves[f"{len(members)} networks"] = spread[-1] / spread[0]
    for (name, values), shade in zip(curves.items(), (INK, colour(condition)), strict=False):
        centres, sizes, sums = parts.pooled(values**2)
        spectrum.plot(centres, np.sqrt(sums / sizes), color=shade, label=name)
    parts.log_scale(spectrum, "x")
    spectrum.set(xlabel="PC", ylabel="Share of the start that is left", ylim=(-0.03, None))
    spectrum.legend()
    predicted = _predicted(store, id)
    for ax, row in zip(axes, rows, strict=True):
        other = row["condition"]
        scores = read_accessibility(store.ledger, other, _members(inventory, other))
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.7)
        parts.dots(ax, predicted, scores.mean(axis=0))
        r = Interval(*np.array([row["r"], row["r_low"], row["r_high"]], dtype=float))
        apart = [part for part in row["settings"].split() if part not in title.split()]
        name = "the same condition" if other == id else " ".join(apart[:3]) or row["settings"]
        ax.set_title(f"{wrap(name, 32)}\nr = {parts.in_brackets(r)}")
        ax.set(xlabel="Predicted accessibility", ylabel=f"Measured, {row['members']} networks")
    return parts.headed(figure, title)
