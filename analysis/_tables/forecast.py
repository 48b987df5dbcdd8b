"""Stored forecasts of whole conditions, at the size of ensemble that is asked about."""

from collections.abc import Iterator

import numpy as np

from pcbias._store.ledger import Row
from pcbias._store.store import Store
from pcbias._theory.scope import KERNEL
from pcbias.analysis._stats.interval import Estimate, pearson
from pcbias.analysis._stats.loc import networks_needed, rescale
from pcbias.analysis._tables.summary import Summary

TABLE = "loc_forecasts"


def stored(store: Store, id: str) -> list[Row]:
    return store.described(TABLE, id).to_pylist() if store.has(TABLE, id) else []


def chosen(rows: list[Row]) -> list[Row]:
    """Those of the method that suits the condition: the kernel, if there is one."""
    return [row for row in rows if row["method"] == KERNEL] or rows


def loc_at(row: Row, side: int) -> float | None:
    return rescale(Estimate(1, row["r_single"]), side).r if side else None


def beside_result(rows: list[Row], summary: Summary, split: str) -> Row:
    """Columns of the report's `loc`."""
    for row in (row for row in chosen(rows) if row["split"] == split):
        found = {"r_forecast": loc_at(row, summary.splits[split].loc.n_per_side)}
        found |= {"accuracy_forecast": row["accuracy"], "forecast_note": row["outside"]}
        if split == "train" and row["accessibility"]:
            r = pearson(np.array(row["accessibility"]), summary.accessibility)
            found["order_forecast"] = None if np.isnan(r) else r
        return found
    return {}


def before_training(store: Store, id: str, members: int, target: float) -> Iterator[Row]:
    for row in chosen(stored(store, id)):
        side = networks_needed(row["r_single"] or 0, 1, target)
        yield {
            **{key: row[key] for key in ("condition", "split", "method")},
            "n_per_side": members // 2,
            "r_forecast": loc_at(row, members // 2),
            "accuracy_forecast": row["accuracy"],
            "members_needed": side and 2 * side,
            "outside": row["outside"],
            "accessibility": row["accessibility"] and np.array(row["accessibility"]),
        }
