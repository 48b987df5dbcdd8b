"""Reads stored forecasts, and compares them with trained ensembles. `_theory` computes them.

A sweep's forecasts give columns of `loc` and `consistency`, the table `order_account`, and what
`Sweep.predict` returns. A forecast in closed form gives the table `forecast`.
"""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.compute as pc

from pcbias._conditions.condition import LEARNING_TABLES, Condition
from pcbias._conditions.naming import describe, varying
from pcbias._store.conditions import condition_of
from pcbias._store.inventory import Inventory
from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias._theory.scope import KERNEL, SPECTRUM
from pcbias.analysis._stats.account import explained
from pcbias.analysis._stats.consistency import Curve
from pcbias.analysis._stats.interval import UNDEFINED, Estimate, Interval, as_columns, pearson
from pcbias.analysis._stats.loc import ceiling, loc_of, networks_needed, reliability, rescale
from pcbias.analysis._tables.declaration import (
    CONDITION,
    MEMBERS,
    SWEEP,
    DerivedTable,
    interval,
    number,
    text,
)
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.members import grouped_accessibility
from pcbias.analysis._tables.selection import Selection
from pcbias.analysis._tables.summary import Summary

if TYPE_CHECKING:
    import pandas as pd

FORECAST_COLUMNS = [
    number("r_forecast", "The LOC that was forecast without training, for the same n_per_side"),
    number("accuracy_forecast", "The accuracy that was forecast without training"),
    number("order_forecast", "Pearson's r between the forecast and the measured accessibility"),
    text("forecast_note", "Why the condition is outside the range of the forecast's theory"),
]
_CURVES = "kappa_forecasts"
_CEILING = number("ceiling", "The correlation that a perfect forecast would reach, given the noise")


def _stored(store: Store, id: str) -> list[Row]:
    """A condition's rows of `loc_forecasts`, by every method."""
    return store.table("loc_forecasts", id).to_pylist() if store.has("loc_forecasts", id) else []


def _own_forecasts(store: Store, id: str) -> list[Row]:
    """A row for each split. Beside a kernel's forecast, the spectrum's is only for comparison."""
    rows = _stored(store, id)
    return [row for row in rows if row["method"] == KERNEL] or rows


def _loc_at(row: Row, side: int) -> float | None:
    """With `side` networks in each half of the ensemble."""
    return rescale(Estimate(1, row["r_single"]), side).r if side else None


def forecast_columns(store: Store, id: str, summary: Summary, split: str) -> Row:
    """The `FORECAST_COLUMNS` of a row of `loc`."""
    row = next((row for row in _own_forecasts(store, id) if row["split"] == split), None)
    if row is None:
        return {}
    found = {"r_forecast": _loc_at(row, summary.splits[split].loc.n_per_side)}
    found |= {"accuracy_forecast": row["accuracy"], "forecast_note": row["outside"]}
    if split == "train" and row["accessibility"]:
        r = pearson(np.array(row["accessibility"]), summary.accessibility)
        found["order_forecast"] = None if np.isnan(r) else r
    return found


def forecast_curve(store: Store, id: str) -> Curve | None:
    """The imagined networks' curve of κ. It counts as one member, and so has no intervals."""
    if not (store.has(_CURVES, id) and (rows := store.table(_CURVES, id)).num_rows):
        return None
    accuracy, kappa = (rows[key].to_numpy()[None] for key in ("accuracy", "kappa"))
    return Curve(rows["epoch"].to_pylist(), rows["step"].to_pylist(), accuracy, kappa, guess=0)


def kappa_forecast(store: Store, id: str, accuracies: np.ndarray) -> list[float | None]:
    """κ where the forecast first reaches each accuracy. None outside the range that it covers."""
    curve = forecast_curve(store, id)
    if not (curve and len(curve.rising)):
        return [None] * len(accuracies)
    x, y = curve.accuracy[curve.rising], curve.member_kappa[0, curve.rising]
    found = np.interp(accuracies, x, y, np.nan, np.nan).tolist()
    return [None if np.isnan(kappa) else kappa for kappa in found]


def before_training(store: Store, id: str, members: int, target: float) -> Iterator[Row]:
    """A row for each split, for an ensemble of that size. `target` is the LOC that is wanted."""
    for row in _own_forecasts(store, id):
        side = networks_needed(row["r_single"] or 0, 1, target)
        yield {
            **{key: row[key] for key in ("condition", "split", "method")},
            "n_per_side": members // 2,
            "r_forecast": _loc_at(row, members // 2),
            "accuracy_forecast": row["accuracy"],
            "members_needed": side and 2 * side,
            "outside": row["outside"],
            "accessibility": row["accessibility"] and np.array(row["accessibility"]),
        }


def forecast_frame(
    store: Store, asked: Iterable[tuple[str, str, Condition, int]], target: float
) -> "pd.DataFrame":
    """`before_training`, with the settings that vary.

    `asked` has each condition's id, dataset's name, settings and number of members.
    """
    import pandas as pd

    found = [
        ({"condition": id, "dataset": dataset}, condition, row)
        for id, dataset, condition, members in asked
        for row in before_training(store, id, members, target)
    ]
    axes = varying([condition for _, condition, _ in found])
    return pd.DataFrame(
        keys | {axis: c.settings().get(axis) for axis in axes} | row for keys, c, row in found
    )


def _order_accounts(evidence: Evidence) -> Iterator[Row]:
    study, store = evidence.study, evidence.store
    for id in study.conditions if study.shows_loc else ():
        rows = (r for r in _stored(store, id) if r["split"] == "train" and r["accessibility"])
        predictors = {row["method"]: np.array(row["accessibility"]) for row in rows}
        if not (predictors and (summary := evidence.summaries.get(id))):
            continue
        # The stored neighbours are those of the unaltered inputs and labels.
        scored = study.conditions[id].unaltered and evidence.inventory.has_examples(study.rows[id])
        if scored and store.has_scores(study.data_id, ["discriminability"]):
            predictors["neighbours"] = evidence.example("discriminability")
        scores = grouped_accessibility(store, id, summary.members).filled
        shares = dict.fromkeys((SPECTRUM, "neighbours", KERNEL), UNDEFINED)
        shares |= {name: explained(scores, values[None]) for name, values in predictors.items()}
        shares["together"] = whole = explained(scores, np.stack(list(predictors.values())))
        shares["left"] = Interval(1 - whole.value, 1 - whole.high, 1 - whole.low)
        keys = {"condition": id, "members": len(summary.members)}
        yield {**keys, **shares, "ceiling": ceiling(summary.reliability)}


ORDER_ACCOUNT = DerivedTable(
    "order_account",
    "LOC sweep and condition with a forecast",
    [
        SWEEP,
        CONDITION,
        MEMBERS,
        *interval(SPECTRUM, "The share of the common order that the spectrum's forecast explains"),
        *interval("neighbours", "The share of the common order that discriminability explains"),
        *interval(KERNEL, "The share of the common order that the kernel's forecast explains"),
        *interval("together", "The share of the common order that they explain together"),
        *interval("left", "The share of the common order that they leave unexplained"),
        _CEILING,
    ],
    per_study=_order_accounts,
)


@dataclass(frozen=True)
class Comparison:
    """A forecast in closed form, against each ensemble with the same inputs, labels and loss."""

    forecast: str  # The id of its condition.
    condition: Condition
    title: str
    rows: list[Row]  # Of the table `forecast`: its own ensemble first, then the non-linear ones.


def comparisons(
    store: Store, inventory: Inventory, among: Container[str] | None = None
) -> list[Comparison]:
    """One for each forecast in closed form. `among` limits the trained conditions."""
    forecasts = store.forecasts()
    described = store.conditions() if forecasts else {}
    conditions = {id: condition_of(row) for id, row in described.items()}

    def problem(id: str) -> Hashable:
        c = conditions[id]
        return described[id]["data_id"], c.standardise, c.calls("transform", "loss")

    trained = defaultdict(list)
    for id in described:
        if (among is None or id in among) and inventory.measured(id, LEARNING_TABLES):
            trained[problem(id)].append(id)
    found = []
    for id in (id for id in forecasts if id in described):
        predicted, rows = predicted_accessibility(store, id), []
        for other in sorted(trained[problem(id)], key=lambda o: (o != id, conditions[o].linear)):
            keys = {"forecast": id, "condition": other, "settings": _in_words(conditions[other])}
            rows.append(keys | _correlation(predicted, store, inventory, other))
        title = f"{described[id]['dataset']}: {_in_words(conditions[id])}"
        found.append(Comparison(id, conditions[id], title, rows))
    return found


def predicted_accessibility(store: Store, id: str) -> np.ndarray:
    """Of the training examples, in closed form."""
    table = store.table("forecasts", id)
    return table["accessibility"].filter(pc.equal(table["split"], "train")).to_numpy()


def _in_words(c: Condition) -> str:
    return describe(c, list({"model": None, **c.changed(), "lr": None, "epochs": None}))


def _correlation(predicted: np.ndarray, store: Store, inventory: Inventory, id: str) -> Row:
    groups = grouped_accessibility(store, id, inventory.measured(id, LEARNING_TABLES))
    r = Interval.correlation(lambda s: pearson(s.mean(axis=0), predicted), groups.filled)
    most = ceiling(reliability(loc_of(groups), groups.members))
    return {"members": groups.members, "ceiling": most} | as_columns("r", r)


def _compared(selection: Selection) -> Iterator[Row]:
    if not selection.store.forecasts():  # Or finding the usable members would be wasted.
        return
    for comparison in comparisons(selection.store, selection.usable, selection.rows):
        yield from comparison.rows


FORECAST = DerivedTable(
    "forecast",
    "forecast in closed form and trained condition",
    [
        text("forecast", "The id of the condition whose order of learning was forecast"),
        CONDITION,
        text("settings", "The trained condition's settings, in words"),
        MEMBERS,
        *interval("r", "Pearson's r between the forecast and the measured accessibility"),
        _CEILING,
    ],
    per_store=_compared,
)
