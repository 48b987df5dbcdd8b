"""What the interactive views show of one condition. It depends on its members alone."""

import base64
import zlib
from typing import Any

import numpy as np

from pcbias._conditions.condition import Condition
from pcbias._store.inventory import Inventory
from pcbias._store.parcel import HasMembers
from pcbias._store.schemas import Row
from pcbias.analysis._stats.bins import shares_of_start
from pcbias.analysis._tables.derived.scores import member_scores
from pcbias.analysis._tables.members import agreement, convergence_of
from pcbias.analysis._tables.remembered import members_stamp
from pcbias.analysis._tables.summary import Summary

MOST_EXAMPLES = 200_000  # A larger dataset has no view of examples.
_MOST_DETAILED, _MOST_ROWS = 500, 5_000_000


def all_detailed(conditions: int, examples: int) -> bool:
    """A study with more conditions, or conditions × examples, has details for its central ones."""
    return conditions <= _MOST_DETAILED and conditions * examples <= _MOST_ROWS


def in_memo(inventory: Inventory, id: str, listed: bool) -> tuple[str, str]:
    """The name and the stamp under which a run leaves a condition's details for the report."""
    return f"details/{id}", members_stamp(inventory, id) + " listed" * listed


def details_of(
    store: HasMembers,
    inventory: Inventory,
    id: str,
    condition: Condition,
    summary: Summary,
    classes: int,
    listed: bool,
) -> Row:
    """Its curves and, if the examples are `listed`, their scores on both splits."""
    so_far, members = summary.train.so_far, summary.members
    found: Row = {
        "accuracy": {
            split: [rounded(own.accuracy), rounded(own.accuracy_half_width)]
            for split, own in summary.splits.items()
        },
        "epochs": list(so_far),
        "loc": rounded(np.array([estimate.interval for estimate in so_far.values()]).T),
        "convergence": {},
    }
    if along := convergence_of(store, inventory, id, condition):
        for what in ("spread", "distance"):
            if (values := getattr(along, what)) is not None:
                pcs, rows, shares = shares_of_start(values)
                steps = along.steps[rows].tolist()
                found["convergence"][what] = [rounded(pcs), steps, rounded(shares)]
    if not listed:
        return found
    scores = member_scores(store, id, members, classes, bool(condition.holdout))
    by_split = [agreement(store, id, members, condition, split) for split in summary.splits]
    shares = np.hstack([each[list(so_far)] for each in by_split]).T
    most = 255 if condition.leaves_out else min(len(members), 255)  # So that a byte holds it.
    return found | {
        "label": packed(scores.pop("label")),
        "scores": {name: packed(own) for name, own in scores.items() if not np.isnan(own).all()},
        "correct": packed(np.rint(np.nan_to_num(shares) * most), "u1"),
        "of": most,
    }


def packed(values: np.ndarray, kind: str = "<f4") -> dict[str, str]:
    compressed = zlib.compress(np.ascontiguousarray(values, kind).tobytes(), 1)
    return {"kind": kind, "packed": base64.b64encode(compressed).decode()}


def rounded(values: Any) -> Any:
    """Nested lists, with null for what is undefined."""
    array = np.asarray(values, np.float64).round(6)
    return np.where(np.isfinite(array), array, None).tolist()  # type: ignore[call-overload]
