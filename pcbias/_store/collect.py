"""Merges one store into another."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import pyarrow as pa

from pcbias._spec.models import LEARNING_TABLES, RECORDED
from pcbias._store.inventory import Fault, Inventory, Row, has
from pcbias._store.ranges import file_name, fingerprinted
from pcbias._store.recorded import RecordedEnsemble
from pcbias._store.schemas import BlockResults
from pcbias._store.store import Store


@dataclass(frozen=True)
class Collected:
    members: int  # That were new, or gained a measurement.
    losses: list[Fault]  # The source's files that were left behind.
    clashes: int  # Recorded members that were left behind, because another has their number.
    twins: int  # Recorded members that the target has under another number.


def collect(source: Store, target: Store) -> Collected:
    """Copy what the target lacks, through its commit rules. The source is only read."""
    theirs = source.survey(thorough=True)
    ours = target.survey(repair=True, within=set(theirs.members))
    target.add_descriptions(source)
    for id in source.assessments():
        _keep_fuller_assessment(source, target, id)
    _merge_sweeps(source, target)

    models = {id: row["model"] for id, row in target.conditions(theirs.members).items()}
    counts: Counter[str] = Counter()
    for id in models:  # A condition that neither store describes is among the source's losses.
        ranges: dict[str, list[Row]] = defaultdict(list)
        for member, row in theirs.members[id].items():
            ranges[file_name(id, member)].append(row)
        for rows in ranges.values():
            if models[id].startswith(RECORDED):
                counts += _copy_recorded(source, target, id, rows, ours)
            elif new := [row for row in rows if _adds(row, ours.members[id].get(row["member"]))]:
                target.ledger.commit(BlockResults(id, new, _tables(source, id, new)))
                counts["new"] += len(new)
    return Collected(counts["new"], theirs.losses, counts["clash"], counts["twin"])


def _adds(row: Row, stored: Row | None) -> bool:
    return stored is None or (has(row, ()) and not has(stored, row["measurements"]))


def _tables(source: Store, id: str, rows: list[Row]) -> dict[str, pa.Table]:
    tables = {}
    for table in {table for row in rows for table in row["measurements"]}:
        holders = [row["member"] for row in rows if table in row["measurements"]]
        (tables[table],) = source.ledger.read(table, id, holders)
    return tables


def _copy_recorded(
    source: Store, target: Store, id: str, rows: list[Row], ours: Inventory
) -> Counter[str]:
    """Of one range. A member is copied whole, since parts of two runs must never be joined."""

    def is_new(row: Row) -> bool:
        stored = ours.members[id].get(row["member"])
        return not (stored and has(stored, LEARNING_TABLES) and stored["seconds"] == row["seconds"])

    rows = [row for row in rows if has(row, LEARNING_TABLES) and is_new(row)]
    tables, counts = _tables(source, id, rows), Counter[str]()
    new: list[Row] = []
    with target.files.locked():
        ensemble = RecordedEnsemble(target.files, id)
        for row in (fingerprinted(row, tables) for row in rows):
            twin = ensemble.twin(row["fingerprint"])
            if twin is not None or any(row["fingerprint"] == each["fingerprint"] for each in new):
                counts["twin"] += twin != row["member"]
            elif ensemble.holds(row["member"]):
                counts["clash"] += 1
            else:
                new.append(row)
        if new:
            ensemble.add(new, {name: tables[name] for row in new for name in row["measurements"]})
    return counts + Counter(new=len(new))


def _merge_sweeps(source: Store, target: Store) -> None:
    asked = {(row["sweep"], row["condition"]): row for row in target.sweeps()}
    sweeps: dict[str, list[Row]] = defaultdict(list)
    for row in source.sweeps():
        if known := asked.get((row["sweep"], row["condition"])):
            row["members"] = max(row["members"], known["members"])
            row["measurements"] = sorted({*row["measurements"], *known["measurements"]})
        sweeps[row["sweep"]].append(row)
    for name, rows in sweeps.items():
        target.add_sweep(name, rows)


def _keep_fuller_assessment(source: Store, target: Store, id: str) -> None:
    """The source's replaces the target's, unless it rests on fewer members."""
    theirs, ours = (store.described("assessments", id) for store in (source, target))
    if theirs != ours and theirs["members"][0].as_py() >= ours["members"][0].as_py():
        target.replace("assessments", id, theirs)
