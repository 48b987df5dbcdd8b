"""Reads one condition's members into arrays, a file at a time, and finds those that are copies."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcbias._conditions.catalogue import built_in
from pcbias._conditions.condition import LEARNING_TABLES, Condition
from pcbias._measurements.convergence import AlongPcs
from pcbias._store.inventory import Inventory
from pcbias._store.parcel import HasMembers
from pcbias._store.schemas import SPLITS, Row, to_array
from pcbias.analysis._stats.groups import Groups

REPEATED = "repeated"  # The state of a copy, in analysis alone. The store keeps it as done.


def each_member(
    store: HasMembers,
    table: str,
    id: str,
    members: list[int],
    columns: list[str],
    splits: Sequence[str] = SPLITS,
) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Each member's columns on each split. Within a split, the members come in order."""
    for rows in store.read_members(table, id, members, ["member", "split", *columns]):
        for split in splits:
            if len(own := rows.filter(pc.equal(rows["split"], split))):
                count = len(pc.unique(own["member"]))
                arrays = [to_array(own[column]) for column in columns]
                by_member = (array.reshape(count, -1, *array.shape[1:]) for array in arrays)
                for member in zip(*by_member, strict=True):
                    yield split, dict(zip(columns, member, strict=True))


def _on_train(
    store: HasMembers, table: str, id: str, members: list[int], column: str
) -> Iterator[np.ndarray]:
    return (own[column] for _, own in each_member(store, table, id, members, [column], ["train"]))


def each_accessibility(store: HasMembers, id: str, members: list[int]) -> Iterator[np.ndarray]:
    """Each member's scores on the training split. An example that it never saw has NaN."""
    return _on_train(store, "accessibility", id, members, "accessibility")


def each_seen(store: HasMembers, id: str, members: list[int]) -> Iterator[np.ndarray]:
    """Whether each member trained on each example."""
    return (~np.isnan(scores) for scores in each_accessibility(store, id, members))


def grouped_accessibility(store: HasMembers, id: str, members: list[int]) -> Groups:
    """The scores on the training split, in bounded memory however many the members are."""
    scores = each_accessibility(store, id, members)
    partial = bool(np.isnan(first := next(scores)).any())
    groups = Groups.empty(len(members), first.shape, partial=partial)
    for place, own in enumerate(itertools.chain([first], scores)):
        groups.add(place, own, ~np.isnan(own) if partial else None)
    return groups


def agreement(
    store: HasMembers, id: str, members: list[int], condition: Condition, split: str = "train"
) -> np.ndarray:
    """TP-agreement [epochs + 1, n]. On the training split, of the members that saw an example."""
    right, seen_by, masks = np.zeros((), np.int32), np.zeros(()), each_seen(store, id, members)
    for _, own in each_member(store, "predictions", id, members, ["correct"], [split]):
        seen = next(masks) if condition.leaves_out and split == "train" else np.True_
        right, seen_by = right + (own["correct"] & seen), seen_by + seen
    return right / np.where(seen_by, seen_by, np.nan)


def early_answers(
    store: HasMembers, id: str, members: list[int], tables: Sequence[str]
) -> Iterator[dict[tuple[int, int], np.ndarray]]:
    """Each member's answers on the training split, by epoch and step, from these tables."""

    def of_table(table: str) -> Iterator[dict[tuple[int, int], np.ndarray]]:
        for rows in store.read_members(table, id, members, ["member", "epoch", "step", "correct"]):
            correct, count = to_array(rows["correct"]), len(pc.unique(rows["member"]))
            moments = rows.slice(0, len(rows) // count)
            keys = list(zip(moments["epoch"].to_pylist(), moments["step"].to_pylist(), strict=True))
            yield from (dict(zip(keys, own, strict=True)) for own in np.split(correct, count))

    for _, *parts in zip(members, *map(of_table, tables), strict=True):
        yield {key: answers for part in parts for key, answers in part.items()}


def epoch_ends(store: HasMembers, id: str, members: list[int]) -> list[int | None]:
    """The step that ends each epoch, from epoch 0. A recorded loop has None for each."""
    (rows,) = store.read_members("curves", id, members[:1], ["member", "split", "step"])
    return list(rows.filter(pc.equal(rows["split"], "train"))["step"].to_pylist())


def read_curves(
    store: HasMembers, id: str, members: list[int]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each split's loss and accuracy, as [members, epochs + 1]."""
    columns = ["member", "split", "loss", "accuracy"]
    table, curves = pa.concat_tables(store.read_members("curves", id, members, columns)), {}
    for split in pc.unique(table["split"]).to_pylist():
        own = table.filter(pc.equal(table["split"], split))
        loss, accuracy = (to_array(own[key]).reshape(len(members), -1) for key in columns[2:])
        curves[split] = loss, accuracy
    return curves


def read_labels(store: HasMembers, id: str, members: list[int]) -> np.ndarray:
    """The labels that the condition trained on."""
    (labels,) = _on_train(store, "accessibility", id, members[:1], "label")
    return labels


def read_convergence(
    store: HasMembers, id: str, members: list[int], condition: Condition
) -> AlongPcs:
    return AlongPcs.of(store.read_members("convergence", id, members), condition)


def convergence_of(
    store: HasMembers, inventory: Inventory, id: str, condition: Condition
) -> AlongPcs | None:
    """None unless two members have it, as a spread needs."""
    members = inventory.measured(id, ["convergence"])
    return read_convergence(store, id, members, condition) if len(members) > 1 else None


def without_repeats(store: HasMembers, inventory: Inventory, rows: Mapping[str, Row]) -> Inventory:
    """Mark the members that are copies of others, since copies would agree even on pure noise.

    `rows` are from `conditions`. pcbias seeds the built-in models, so they have no copies unless
    they share a start.
    """
    members, ours = {}, built_in("model")
    for id in (i for i, r in rows.items() if r["model"] not in ours or r.get("vary") == "order"):
        members[id] = own = dict(inventory.members[id])
        for member, first in _repeats(store, id, inventory.measured(id, LEARNING_TABLES)):
            reason = f"its loss is that of member {first} at every epoch"
            own[member] = own[member] | {"state": REPEATED, "reason": reason}
    return inventory.with_members(members) if members else inventory


def _repeats(store: HasMembers, id: str, members: list[int]) -> Iterator[tuple[int, int]]:
    """Each copy, with the first member that has the same losses."""
    first: dict[bytes, int] = {}
    for table in store.read_members("curves", id, members, ["member", "loss"]):
        own = pc.unique(table["member"]).to_pylist()
        for member, loss in zip(own, to_array(table["loss"]).reshape(len(own), -1), strict=True):
            if (original := first.setdefault(hashlib.sha256(loss.data).digest(), member)) != member:
                yield member, original
