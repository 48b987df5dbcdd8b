"""Merges one store into another."""

from collections import defaultdict
from dataclasses import dataclass

from pcbias._spec.models import RECORDED
from pcbias._store.ledger import Row, file_name, has
from pcbias._store.schemas import BlockResults
from pcbias._store.store import Store


@dataclass(frozen=True)
class Collected:
    members: int  # That were new, or gained a measurement.
    damaged: list[str]  # The source's files that were left behind.
    clashes: int  # Recorded members that were left behind, because another has their number.


def collect(source: Store, target: Store) -> Collected:
    """Copy what the target lacks, through its commit rules. The source is only read."""
    theirs, ours = source.survey(), target.survey(repair=True)
    target.add_descriptions(source, skip=theirs.damaged)
    for id in source.assessments():
        if f"assessments/{id}.parquet" not in theirs.damaged:
            _keep_fuller_assessment(source, target, id)
    asked = {(row["sweep"], row["condition"]): row for row in target.sweeps()}
    sweeps: dict[str, list[Row]] = defaultdict(list)
    for row in source.sweeps():
        if known := asked.get((row["sweep"], row["condition"])):
            row["members"] = max(row["members"], known["members"])
            row["measurements"] = sorted({*row["measurements"], *known["measurements"]})
        sweeps[row["sweep"]].append(row)
    for name, rows in sweeps.items():
        target.add_sweep(name, rows)

    files: dict[tuple[str, str], list[Row]] = defaultdict(list)
    recorded = {id for id, row in source.conditions().items() if row["model"].startswith(RECORDED)}
    clashes = 0
    for id, members in theirs.members.items():
        for member, row in members.items():
            stored = ours.members[id].get(member)
            clashes += id in recorded and stored is not None and stored["seconds"] != row["seconds"]
            if stored is None or (has(row, ()) and not has(stored, row["measurements"])):
                files[id, file_name(id, member)].append(row)
    for (id, _), rows in files.items():
        tables = {}
        for table in {table for row in rows for table in row["measurements"]}:
            holders = [row["member"] for row in rows if table in row["measurements"]]
            (tables[table],) = source.ledger.read(table, id, holders)
        target.ledger.commit(BlockResults(id, rows, tables))
    return Collected(sum(map(len, files.values())), theirs.damaged, clashes)


def _keep_fuller_assessment(source: Store, target: Store, id: str) -> None:
    """The source's replaces the target's, unless it rests on fewer members."""
    theirs, ours = (store.described("assessments", id) for store in (source, target))
    if theirs != ours and theirs["members"][0].as_py() >= ours["members"][0].as_py():
        target.replace("assessments", id, theirs)
