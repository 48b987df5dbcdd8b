"""Merges one store into another. The result is the same in any order of collecting."""

import functools
import itertools
from collections import Counter
from dataclasses import dataclass

import pyarrow as pa

from pcbias._conditions.condition import LEARNING_TABLES
from pcbias._conditions.recorded import RECORDED
from pcbias._store import migrate
from pcbias._store.adding_data import add_draws
from pcbias._store.commit import by_file
from pcbias._store.datasets import CRITICAL, NAMING, NEIGHBOURLY
from pcbias._store.descriptions import DATED, path_of, stored_ids
from pcbias._store.inventory import Fault, has
from pcbias._store.recorded import RecordedEnsemble, fingerprinted
from pcbias._store.schemas import DESCRIPTIONS, BlockResults, Row
from pcbias._store.store import Store
from pcbias._store.sweeps import merge_runs

# Each state replaces those before it, since a member may diverge when it is trained again.
STATES = "failed", "done", "diverged"

_Members = dict[int, Row]


@dataclass(frozen=True)
class Collected:
    members: int  # That were new, or gained a measurement.
    losses: list[Fault]  # The source's files that couldn't be copied.
    renumbered: int  # Recorded members whose number another run has in the target.
    duplicates: int  # Recorded members that the target has under another number.


def collect(source: Store, target: Store) -> Collected:
    """Copy what the target lacks, through its commit rules. The source is only read."""
    theirs = source.inventory(thorough=True)
    ours = target.repair(within=set(theirs.members))
    _copy_descriptions(source, target)

    counts: Counter[str] = Counter()
    # A condition that neither store describes is left out, and is among the source's losses.
    for id, row in target.conditions(theirs.members).items():
        copy = _copy_recorded if row["model"].startswith(RECORDED) else _copy_trained
        counts += copy(source, target, id, theirs.members[id], ours.members[id])
    target.unify_columns(theirs.tables)
    return Collected(counts["new"], theirs.losses, counts["renumbered"], counts["duplicate"])


def _copy_descriptions(source: Store, target: Store) -> None:
    # Conditions go last, so that each has its data's descriptions if the copy is interrupted.
    for table in (*sorted({*DESCRIPTIONS} - {*DATED, "sweeps"}), *DATED):
        for id in filter(functools.partial(source.has, table), stored_ids(source.files, table)):
            if table in DATED:
                _keep_newer(source, target, table, id)
            elif table == "draws":
                add_draws(target, id, source.table(table, id).to_pylist())
            else:
                target.add(table, id, functools.partial(source.table, table, id))
    for id, group in itertools.product(source.datasets(), (CRITICAL, NEIGHBOURLY)):
        theirs = source.has("examples", id) and source.has_scores(id, group)
        if theirs and not target.has_scores(id, group):
            target.update_examples(id, source.table("examples", id, list(group)))
    for sweep in stored_ids(source.files, "sweeps"):
        with target.files.locked():
            merge_runs(source.files, target.files, sweep)


def _keep_newer(source: Store, target: Store, table: str, id: str) -> None:
    path, theirs = path_of(table, id), source.table(table, id)
    date = migrate.date_of(source.files, path, theirs)
    with target.files.locked():
        sound = target.has(table, id)
        if sound and migrate.date_of(target.files, path, target.table(table, id)) >= date:
            return
        if table == "datasets" and source.has("examples", id):  # Its examples' names go with it.
            target.update_examples(id, source.table("examples", id, list(NAMING)))
        target.replace(table, id, theirs, date)


def _copy_trained(
    source: Store, target: Store, id: str, theirs: _Members, ours: _Members
) -> Counter[str]:
    new = [member for member, row in theirs.items() if _adds_to(ours.get(member), row)]
    for members in by_file(id, new).values():
        target.commit(_read(source, id, [theirs[member] for member in members]))
    return Counter(new=len(new))


def _adds_to(stored: Row | None, row: Row) -> bool:
    if stored is None or STATES.index(row["state"]) > STATES.index(stored["state"]):
        return True
    return not set(row["measurements"]) <= set(stored["measurements"])


def _copy_recorded(
    source: Store, target: Store, id: str, theirs: _Members, ours: _Members
) -> Counter[str]:
    """A member is copied whole, since parts of two runs must never be joined."""

    def is_new(row: Row) -> bool:
        stored = ours.get(row["member"])
        return not (stored and has(stored, LEARNING_TABLES) and stored["seconds"] == row["seconds"])

    wanted = [member for member, row in theirs.items() if has(row, LEARNING_TABLES) and is_new(row)]
    counts, displaced = Counter[str](), list[Row]()
    for members in by_file(id, wanted).values():
        found, new = _read(source, id, [theirs[member] for member in members]), list[Row]()
        with target.files.locked():
            ensemble = RecordedEnsemble(target.files, id)
            for row in (fingerprinted(row, found.tables) for row in found.members):
                same = ensemble.find(row["fingerprint"])
                if same is not None or row["fingerprint"] in [each["fingerprint"] for each in new]:
                    counts["duplicate"] += same != row["member"]
                else:
                    (displaced if ensemble.holds(row["member"]) else new).append(row)
            if new:
                ensemble.add(new, {t: found.tables[t] for row in new for t in row["measurements"]})
        counts["new"] += len(new)
    for row in displaced:  # Last, so that they take no number that another of the source's has.
        placed = target.commit_recorded(_read(source, id, [row]))
        counts.update(["duplicate"] if placed.repeated else ["new", "renumbered"])
    return counts


def _read(source: Store, id: str, rows: list[Row]) -> BlockResults:
    """Members of one file, with all their tables."""
    tables: dict[str, pa.Table] = {}
    for table in {table for row in rows for table in row["measurements"]}:
        members = [row["member"] for row in rows if table in row["measurements"]]
        (tables[table],) = source.read_members(table, id, members)
    return BlockResults(id, rows, tables)
