"""The table `group_curves`: each member's accuracy on each group of examples, epoch by epoch."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pcbias._store.schemas import GROUP, SPLITS, Row
from pcbias.analysis._tables.declaration import CONDITION, SPLIT, DerivedTable, number, whole
from pcbias.analysis._tables.evidence import StoredEnsemble
from pcbias.analysis._tables.members import each_member, each_seen, epoch_ends


@dataclass(frozen=True)
class GroupCurves:
    """On one split. Shapes: M members, G groups."""

    names: list[str]
    examples: np.ndarray  # [M, G], of those that the member saw.
    accuracy: np.ndarray  # [M, epochs + 1, G]. NaN if it saw none.


def group_curves(ensemble: StoredEnsemble) -> dict[str, GroupCurves]:
    """By split. A split whose examples have no group is left out."""
    store, where = ensemble.store, (ensemble.store, ensemble.id, ensemble.members)
    if (groups := store.groups(ensemble.study.data_id)) is None:
        return {}
    train = ensemble.study.data["train"]
    names, rows = {}, {}
    for split, own in zip(SPLITS, (groups[:train], groups[train:]), strict=True):
        by_name = defaultdict(list)
        for row, name in enumerate(own):
            by_name[name].append(row)
        if found := sorted(name for name in by_name if name is not None):
            names[split], rows[split] = found, [np.array(by_name[name]) for name in found]
    masks = each_seen(*where) if ensemble.condition.leaves_out else itertools.repeat(None)
    sizes, right = defaultdict(list), defaultdict(list)
    for split, member in each_member(store, "predictions", *where[1:], ["correct"], list(names)):
        seen = next(masks) if split == "train" else None
        used = [own if seen is None else own[seen[own]] for own in rows[split]]
        sizes[split].append(list(map(len, used)))
        right[split].append(np.stack([member["correct"][:, own].sum(axis=1) for own in used], 1))
    examples = {split: np.array(own) for split, own in sizes.items()}
    return {
        split: GroupCurves(
            names[split], n, np.array(right[split]) / np.where(n, n, np.nan)[:, None]
        )
        for split, n in examples.items()
    }


def _rows(ensemble: StoredEnsemble) -> pa.Table | list[Row]:
    tables = []
    for split, curves in group_curves(ensemble).items():
        steps = pa.array(epoch_ends(ensemble.store, ensemble.id, ensemble.members), pa.int64())
        member, epoch, group = np.indices(curves.accuracy.shape).reshape(3, -1)
        columns = {
            "member": np.take(ensemble.members, member),
            "epoch": epoch,
            "step": steps.take(epoch),
            "split": pa.repeat(split, len(epoch)),
            "group": pa.array(curves.names).take(group),
            "examples": curves.examples[member, group],
            "accuracy": pa.array(curves.accuracy.ravel(), from_pandas=True),
        }
        tables.append(pa.table(columns))
    return pa.concat_tables(tables) if tables else []


GROUP_CURVES = DerivedTable(
    "group_curves",
    "member, epoch, split and group",
    [
        CONDITION,
        whole("member", "The network's number in its condition"),
        whole("epoch", "The epochs trained so far. 0 is the untrained network"),
        whole("step", "The updates so far. Null for a recorded member"),
        SPLIT,
        GROUP,
        whole("examples", "The group's examples, less any training examples that it never saw"),
        number("accuracy", "The share of those that it gets right"),
    ],
    per_condition=_rows,
    in_report=False,
)
