"""Merges one store into another."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import pyarrow as pa

from pcbias._conditions.models import LEARNING_TABLES, RECORDED
from pcbias._store.inventory import Fault, Inventory, Row, has
from pcbias._store.ranges import file_name, fingerprinted
from pcbias._store.recorded import RecordedEnsemble
from pcbias._store.schemas import BlockResults
from pcbias._store.store import Store

# Each state replaces those before it, since a member may diverge when it is trained again.
_STATES = "failed", "done", "diverged"


@dataclass(frozen=True)
class Collected:
    members: int  # That were new, or gained a measurement.
    losses: list[Fault]  # The source's files that were left behind.
    renumbered: int  # Recorded members whose number another run has in the target.
    twins: int  # Recorded members that the target has under another number.


def collect(source: Store, target: Store) -> Collected:
    """Copy what the target lacks, through its commit rules. The source is only read."""
    theirs = source.survey(thorough=True)
    ours = target.survey(repair=True, within=set(theirs.members))
    target.add_descriptions(source)

    models = {id: row["model"] for id, row in target.conditions(theirs.members).items()}
    counts: Counter[str] = Counter()
    for id in models:  # A condition that neither store describes is among the source's losses.
        if models[id].startswith(RECORDED):
            counts += _copy_recorded(source, target, id, theirs, ours)
            continue
        new = [row for m, row in theirs.members[id].items() if _adds(row, ours.members[id].get(m))]
        for rows in _by_range(id, new):
            target.ledger.commit(BlockResults(id, rows, _tables(source, id, rows)))
        counts["new"] += len(new)
    target.ledger.align(theirs.tables)
    return Collected(counts["new"], theirs.losses, counts["renumbered"], counts["twin"])


def _adds(row: Row, stored: Row | None) -> bool:
    if stored is None or _STATES.index(row["state"]) > _STATES.index(stored["state"]):
        return True
    return not set(row["measurements"]) <= set(stored["measurements"])


def _by_range(id: str, rows: list[Row]) -> list[list[Row]]:
    ranges: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        ranges[file_name(id, row["member"])].append(row)
    return list(ranges.values())


def _tables(source: Store, id: str, rows: list[Row]) -> dict[str, pa.Table]:
    tables = {}
    for table in {table for row in rows for table in row["measurements"]}:
        holders = [row["member"] for row in rows if table in row["measurements"]]
        (tables[table],) = source.ledger.read(table, id, holders)
    return tables


def _copy_recorded(
    source: Store, target: Store, id: str, theirs: Inventory, ours: Inventory
) -> Counter[str]:
    """A member is copied whole, since parts of two runs must never be joined."""

    def is_new(row: Row) -> bool:
        stored = ours.members[id].get(row["member"])
        return not (stored and has(stored, LEARNING_TABLES) and stored["seconds"] == row["seconds"])

    wanted = [r for r in theirs.members[id].values() if has(r, LEARNING_TABLES) and is_new(r)]
    counts, displaced = Counter[str](), list[Row]()
    for rows in _by_range(id, wanted):
        tables, new = _tables(source, id, rows), list[Row]()
        with target.files.locked():
            ensemble = RecordedEnsemble(target.files, id)
            for row in (fingerprinted(row, tables) for row in rows):
                twin = ensemble.twin(row["fingerprint"])
                if twin is not None or row["fingerprint"] in [each["fingerprint"] for each in new]:
                    counts["twin"] += twin != row["member"]
                else:
                    (displaced if ensemble.holds(row["member"]) else new).append(row)
            if new:
                ensemble.add(new, {name: tables[name] for r in new for name in r["measurements"]})
        counts["new"] += len(new)
    for row in displaced:  # Last, so that they take no number that another of the source's has.
        placed = target.ledger.add_recorded(BlockResults(id, [row], _tables(source, id, [row])))
        counts.update(["twin"] if placed.repeated else ["new", "renumbered"])
    return counts
