"""Per-example scores, each a mean over members. docs/reference/scores.md defines them."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcbias._base.defaults import location_or_default
from pcbias._base.errors import InputError
from pcbias._conditions.models import LEARNING_TABLES
from pcbias._store.ledger import Row
from pcbias._store.schemas import SPLITS, to_array, widened
from pcbias._store.store import Store
from pcbias._theory.example_scores import NEIGHBOUR_COUNTS, NEIGHBOURS
from pcbias.analysis._tables import held_out
from pcbias.analysis._tables.moments import Moments
from pcbias.analysis._tables.repeats import without_repeats
from pcbias.analysis._tables.selection import Scope, latest_run

if TYPE_CHECKING:
    import pandas as pd

_STORED = {"aum": "margin"} | {n: n for n in ("accessibility", "confidence", "variability", "el2n")}
FROM_TRAINING = (
    "accessibility",
    "learned_epoch",
    "forgetting",
    "confidence",
    "variability",
    "aum",
    "el2n",
)
FROM_DATA = ("critical_pc", "stable_pc", "discriminability")


def scores(
    store: str | os.PathLike[str] | None = None,
    *,
    sweep: str | None = None,
    neighbours: int = NEIGHBOURS,
) -> "pd.DataFrame":
    """A row for each condition and example of a store, as `pcbias scores` writes them.

    `sweep` keeps the conditions that its latest run asked for.
    """
    opened = Store(location_or_default(store))
    scope = None if sweep is None else latest_run(opened, sweep)
    return pa.concat_tables(all_scores(opened, scope, neighbours)).to_pandas()


def all_scores(store: Store, scope: Scope | None, neighbours: int) -> Iterator[pa.Table]:
    """One table for each condition and split."""
    if neighbours not in range(1, max(NEIGHBOUR_COUNTS) + 1):
        raise InputError(
            f"neighbours must be from 1 to {max(NEIGHBOUR_COUNTS)}, not {neighbours!r}."
        )
    within = None if scope is None else {id for own in scope.values() for id in own}
    inventory = store.survey(thorough=True, within=within)
    store.warn_of_losses(inventory)
    conditions = {id: row for id, row in store.conditions().items() if inventory.has_examples(row)}
    if scope is not None:
        ids = (id for own in scope.values() for id in own)
        conditions = {id: conditions[id] for id in ids if id in conditions}
    inventory = without_repeats(store.ledger, inventory, conditions)
    usable = {
        id: members for id in conditions if (members := inventory.measured(id, LEARNING_TABLES))
    }
    if not usable:
        raise InputError(
            f"No classifier in {store.files.where()} has finished training, so there are no "
            "scores. `pcbias status` shows what it holds."
        )
    # Columns that only some conditions have are null in the others.
    rows = [conditions[id] for id in usable]
    further = list(held_out.SCHEMA) * any(row.get("holdout") for row in rows)
    if any(store.has("texts", id) for id in {row["data_id"] for row in rows}):
        further.append(pa.field("text", pa.string()))
    return (
        widened(table, pa.schema([*(f for f in table.schema if f not in further), *further]))
        for id, members in usable.items()
        for table in condition_scores(store, conditions[id], members, int(neighbours)).values()
    )


def condition_scores(
    store: Store,
    condition: Row,
    members: list[int],
    neighbours: int = NEIGHBOURS,
    splits: Sequence[str] = SPLITS,
) -> dict[str, pa.Table]:
    """By split. Members are read a few at a time."""
    id = condition["condition"]
    moments: dict[str, dict[str, Moments]] = defaultdict(dict)
    labels = {}
    stored = _each_member(store, "accessibility", id, members, ["label", *_STORED.values()], splits)
    answers = _each_member(store, "predictions", id, members, ["correct"], splits)
    for (split, member), (_, predictions) in zip(stored, answers, strict=True):
        labels[split], unseen = member["label"], np.isnan(member["accessibility"])
        found = {name: member[column] for name, column in _STORED.items()}
        for name, values in (found | from_predictions(predictions["correct"][1:])).items():
            if name not in moments[split]:
                moments[split][name] = Moments(len(values))
            moments[split][name].add(np.where(unseen, np.nan, values))

    columns = ["split", "example", "name", "class_name", *FROM_DATA[:2], "neighbours_agree"]
    examples = store.described("examples", condition["data_id"], columns)
    classes = store.described("datasets", condition["data_id"])["classes"][0].values
    tables = {}
    for split, label in labels.items():
        own = examples.filter(pc.equal(examples["split"], split))
        further: dict[str, pa.Array] = {}
        if condition.get("holdout"):
            learned = moments[split]["learned"] if split == "train" else None
            further = held_out.held_out_scores(
                store.ledger, id, members, split, label, classes, learned
            )
        if store.has("texts", condition["data_id"]):
            texts = store.described("texts", condition["data_id"])
            further["text"] = texts["text"].filter(pc.equal(texts["split"], split))
        tables[split] = pa.table(
            {
                "condition": pa.repeat(id, len(own)),
                **{key: own[key] for key in ("split", "example", "name")},
                "label": label,
                "class_name": classes.take(label),
                "source_class": own["class_name"],
                **{key: pa.repeat(str(condition[key]), len(own)) for key in ("dataset", "model")},
                "members": pa.repeat(len(members), len(own)),
                **{k: v for n in FROM_TRAINING for k, v in moments[split][n].columns(n).items()},
                "learned": moments[split]["learned"].columns("learned")["learned"],
                **{key: own[key] for key in FROM_DATA[:2]},
                "discriminability": _share(own["neighbours_agree"], neighbours),
                **further,
            }
        )
    return held_out.with_flags(tables, condition) if condition.get("holdout") else tables


def _share(agree: pa.ChunkedArray, neighbours: int) -> pa.Array:
    if agree.null_count:  # The search was left out.
        return pa.nulls(len(agree), pa.float64())
    return pa.array(to_array(agree)[:, :neighbours].mean(axis=1))


def from_predictions(correct: np.ndarray) -> dict[str, np.ndarray]:
    """One member's scores from [epochs, examples], starting at epoch 1."""
    streak = np.logical_and.accumulate(correct[::-1], axis=0).sum(axis=0)
    events = (correct[:-1] & ~correct[1:]).sum(axis=0)
    return {
        "learned_epoch": len(correct) + 1 - streak,
        # What is never learned ranks as the most forgotten, as in Toneva et al. (2019).
        "forgetting": np.where(correct.any(axis=0), events, len(correct)),
        "learned": correct[-1],
    }


def _each_member(
    store: Store, table: str, id: str, members: list[int], columns: list[str], splits: Sequence[str]
) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    for rows in store.ledger.read(table, id, members, ["member", "split", *columns]):
        for split in splits:
            if len(own := rows.filter(pc.equal(rows["split"], split))):
                count = len(pc.unique(own["member"]))
                parts = (np.split(to_array(own[column]), count) for column in columns)
                for member in zip(*parts, strict=True):
                    yield split, dict(zip(columns, member, strict=True))
