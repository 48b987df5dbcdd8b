"""What the interactive views are given of a study, and of each condition."""

import base64
import json
import zlib
from typing import Any

import numpy as np

from pcbias._conditions.naming import format_value
from pcbias._store.ledger import Row
from pcbias.analysis._claims.evidence import Evidence
from pcbias.analysis._figures.condition import shares_of_start
from pcbias.analysis._stats.interval import Interval, of_optional
from pcbias.analysis._tables import held_out
from pcbias.analysis._tables.scores import FROM_DATA, FROM_TRAINING, condition_scores
from pcbias.analysis._tables.summary import agreement, read_convergence


def script(name: str, value: object) -> tuple[str, bytes]:
    """A data file's path and content."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return f"explorer/{name}.js", f"pcbias.provide({json.dumps(name)},{text});\n".encode()


def packed(values: np.ndarray, kind: str = "<f4") -> dict[str, str]:
    compressed = zlib.compress(np.ascontiguousarray(values, kind).tobytes(), 1)
    return {"kind": kind, "packed": base64.b64encode(compressed).decode()}


def of_study(evidence: Evidence, loc: list[Row], detailed: list[str], listed: bool) -> Row:
    """`loc` has the rows of the report's table. `listed` says that the examples have a file."""
    study, found, has_details = evidence.study, evidence.statistics, set(detailed)
    forecasts = {r["condition"]: r.get("r_forecast") for r in loc if r["split"] == "train"}
    conditions = []
    for id in study.conditions:
        row: Row = {"id": id, "name": study.name(id), "at": study.row_of(id), "results": {}}
        row |= {"counts": found.counts[id], "detailed": id in has_details}
        row["seeds"] = repr(study.conditions[id].seeded_by)
        if summary := found.summaries.get(id):
            forecast = forecasts.get(id)
            results = {"loc": summary.train.loc.interval, "fastest": summary.train.fastest.interval}
            results["forecast"] = of_optional(forecast, None, None)
            for split, own in summary.splits.items():
                value, half = own.accuracy[-1], own.accuracy_half_width[-1]
                results[f"{split}_accuracy"] = Interval(value, value - half, value + half)
                results |= {"test_loc": own.loc.interval} if split == "test" else {}
            row["results"] = {key: _plain(each) for key, each in results.items()}
            row |= {"n": summary.train.loc.n_per_side, "caveat": summary.caveat}
        conditions.append(row)
    axes = [[axis, list(map(format_value, study.values(axis)))] for axis in study.headings]
    sound = [id for id in detailed if not found.summaries[id].caveat]
    return {
        "title": study.title,
        "examples": f"examples-{study.data_id}" if listed else None,
        "axes": axes,
        "conditions": conditions,
        "focus": study.focus(sound or detailed, 2),
    }


def of_condition(evidence: Evidence, id: str, listed: bool) -> dict[str, bytes]:
    summary, ledger = evidence.statistics.summaries[id], evidence.store.ledger
    so_far = summary.train.so_far
    found: Row = {
        "accuracy": {
            split: [_plain(own.accuracy), _plain(own.accuracy_half_width)]
            for split, own in summary.splits.items()
        },
        "epochs": list(so_far),
        "loc": _plain(np.array([estimate.interval for estimate in so_far.values()]).T),
        "convergence": {},
    }
    if len(members := evidence.inventory.measured(id, ["convergence"])) > 1:
        along = read_convergence(ledger, id, members, evidence.study.conditions[id])
        for what in ("spread", "distance"):
            if (values := getattr(along, what)) is not None:
                pcs, rows, shares = shares_of_start(values)
                steps = along.steps[rows].tolist()
                found["convergence"][what] = [_plain(pcs), steps, _plain(shares)]
    if listed:
        found |= _examples(evidence, id, summary.members, list(so_far))
    return dict([script(f"condition-{id}", found)])


def _examples(evidence: Evidence, id: str, members: list[int], epochs: list[int]) -> Row:
    store, condition = evidence.store, evidence.study.conditions[id]
    table = condition_scores(store, evidence.study.rows[id], members, splits=["train"])["train"]
    names = (*FROM_TRAINING, *held_out.NUMBERS, *FROM_DATA[::2])
    kept = (n for n in names if n in table.column_names and table[n].null_count < len(table))
    shares = agreement(store.ledger, id, members, condition)[epochs].T
    most = 255 if condition.holdout else min(len(members), 255)  # So that a byte holds it.
    return {
        "label": packed(table["label"].to_numpy()),
        "scores": {name: packed(table[name].to_numpy()) for name in kept},
        "correct": packed(np.rint(np.nan_to_num(shares) * most), "u1"),
        "of": most,
    }


def _plain(values: Any) -> Any:
    """Nested lists, with null for what is undefined."""
    array = np.asarray(values, np.float64).round(6)
    return np.where(np.isfinite(array), array, None).tolist()  # type: ignore[call-overload]
