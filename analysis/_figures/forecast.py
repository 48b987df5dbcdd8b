"""A study's forecasts beside its results, and what they explain of the order."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pcbias._store.ledger import Row
from pcbias._theory.scope import KERNEL, SPECTRUM
from pcbias.analysis._claims.outputs import Picture, Rows
from pcbias.analysis._figures.plots import grid
from pcbias.analysis._figures.style import GREY, add_key, look
from pcbias.analysis._stats.account import explained
from pcbias.analysis._stats.interval import UNDEFINED, Interval, as_columns
from pcbias.analysis._stats.loc import ceiling
from pcbias.analysis._tables import forecast
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.members import grouped_accessibility
from pcbias.analysis._tables.statistics import Statistics, loc_row


def outputs(evidence: Evidence) -> Iterator[Picture | Rows]:
    rows, accounts = [], []
    for id, summary in evidence.statistics.summaries.items():
        if stored := forecast.stored(evidence.store, id):
            rows.append(
                loc_row(id, summary, "train") | forecast.beside_result(stored, summary, "train")
            )
            accounts += _account(evidence, id, stored)
    yield Rows("order_account", accounts)
    if drawn := [row for row in rows if None not in (row["r"], row["r_forecast"])]:
        yield Picture(
            "forecast",
            "Forecast against result. A point is a condition, and its forecast used no trained "
            "network. A faded point is outside the theory's range.",
            partial(against_result, evidence.statistics, drawn),
        )


def _account(evidence: Evidence, id: str, stored: list[Row]) -> list[Row]:
    study, store, summary = evidence.study, evidence.store, evidence.statistics.summaries[id]
    own = (row for row in stored if row["split"] == "train" and row["accessibility"])
    predictors = {row["method"]: np.array(row["accessibility"]) for row in own}
    if not predictors:
        return []
    # The stored neighbours are those of the plain inputs and labels.
    described = study.conditions[id].unaltered and evidence.inventory.has_examples(study.rows[id])
    if described and store.has_scores(study.data_id, ["discriminability"]):
        predictors["neighbours"] = evidence.example("discriminability")
    scores = grouped_accessibility(store.ledger, id, summary.members).filled
    shares = {name: explained(scores, values[None]) for name, values in predictors.items()}
    shares["together"] = whole = explained(scores, np.stack(list(predictors.values())))
    shares["left"] = Interval(1 - whole.value, 1 - whole.high, 1 - whole.low)
    row = {"sweep": study.sweep, "condition": id, "members": len(summary.members)}
    for name in (SPECTRUM, "neighbours", KERNEL, "together", "left"):
        row |= as_columns(name, shares.get(name, UNDEFINED))
    return [row | {"ceiling": ceiling(summary.reliability)}]


def against_result(analysis: Statistics, rows: list[Row]) -> Figure:
    figure, axes = grid(2, size=(3.3, 3.1))
    conditions = analysis.study.conditions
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
    figure.suptitle(f"{analysis.study.label}: {len(rows):,} conditions")
    add_key(figure, [conditions[row["condition"]] for row in rows])
    return figure
