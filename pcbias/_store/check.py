"""Checks a store's files against each other, and names each that is at fault.

A quick check reads the small tables and the commit records, and only the sizes or ends of the other
files. A thorough one reads every byte.
"""

import contextlib
import functools
import re
from collections.abc import Collection, Iterator

from pcbias._base.words import spans
from pcbias._conditions.condition import LEARNING_TABLES
from pcbias._conditions.recorded import RECORDED
from pcbias._store import checkpoints, descriptions
from pcbias._store.commit import (
    FILE_NAME,
    TABLE_NAME,
    CommitRecord,
    by_file,
    parse_record,
    repair_trained,
)
from pcbias._store.descriptions import ID, assessment_id, path_of
from pcbias._store.files import SET_ASIDE, Entry, Files
from pcbias._store.inventory import Fault, Findings, has
from pcbias._store.memo import Memo
from pcbias._store.migrate import MARKER, read_marker
from pcbias._store.recorded import INDEX, Index
from pcbias._store.schemas import DESCRIPTIONS, SCHEMAS, Row

_RUN_AGAIN = "Running its sweep recomputes it."
_RECORD_AGAIN = (
    "Recorded members can't be recomputed: restore it from a copy, or record them again."
)
_DESCRIBE_AGAIN = "Running its sweep or its forecast, or making its Recorder, writes it again."
_REMEDIES = {
    "runs": "It says how some members were made, and holds no result. Restore it, or delete it.",
    "assessments": "Running the sweep from its file writes it again.",
    "loc_forecasts": "`pcbias predict SWEEP` writes it again.",
    "kappa_forecasts": "`pcbias predict SWEEP` writes it again.",
}
_FORECAST = "forecasts", "forecast_pcs"
_FEW = 50  # Conditions, up to which a listing looks for each by its prefix.


def check_store(
    files: Files,
    memo: Memo,
    thorough: bool = False,
    within: Collection[str] | None = None,
    repair: bool = False,
) -> Findings:
    """`within` keeps the thorough part, and the repair, to some conditions and their data.

    A repair removes only what training will bring back. To repair, hold the lock.
    """
    within = within if thorough else ()
    listing = _Listing(files, memo, within)
    if within is not None:
        data = [row["data_id"] for id, row in listing.conditions.items() if id in within]
        within = {*within, *data}
    check = _Check(listing, within)
    indexed = check.indexes()  # First, since a Recorder writes its index last.
    check.members(repair)
    check.indexed_members(indexed)
    check.descriptions()
    check.other_files()
    for path in listing.unfinished if repair else ():
        files.delete(path)
    return check.found


def check_conditions(files: Files, memo: Memo, ids: Collection[str]) -> Findings:
    """Some conditions' members. No other condition's file is read."""
    listing = _Listing(files, memo, (), only=ids)
    # Recorded members are read whole. A damaged one that passed couldn't be recorded again.
    check = _Check(listing, {*ids} - listing.trained)
    check.members(repair=False)
    return check.found


class _Listing:
    """The names and sizes in a store's folders, and the rows of its small tables.

    Each folder is listed once, and with `only` for those conditions' files alone. The small files
    of the conditions to `verify`, or of all if that is None, are checked though they are known.
    """

    def __init__(
        self,
        files: Files,
        memo: Memo,
        verify: Collection[str] | None,
        only: Collection[str] | None = None,
    ) -> None:
        self.files, self.memo, self._verify, self._only = files, memo, verify, only
        self._entries: dict[str, dict[str, Entry]] = {}
        self.foreign: list[str] = []
        self.damaged: list[str] = []  # Files of the small tables.
        self.unfinished: list[str] = []  # A writer is filling them, or was when it was killed.
        # In the reverse of the order of writing, so that a running sweep seems to lack nothing.
        self.entries("members")
        self.sweeps = self._rows("sweeps")
        self.conditions = {row["condition"]: row for row in self._rows("conditions")}
        self.datasets = {row["data_id"]: row for row in self._rows("datasets")}

        recorded = {row["condition"] for row in self.sweeps if not row["members"]}
        recorded |= {id for id, row in self.conditions.items() if row["model"].startswith(RECORDED)}
        # A condition that no file describes may be a recorded one, so it isn't among these.
        self.trained = {*self.conditions, *(row["condition"] for row in self.sweeps)} - recorded

    def entries(self, folder: str) -> dict[str, Entry]:
        """The files that pcbias could have named."""
        if folder not in self._entries:
            ours = self._entries[folder] = {}
            prefix = "" if self._only is None or len(self._only) > _FEW else tuple(self._only)
            for name, entry in sorted(self.files.entries(folder, prefix).items()):
                if self._only is not None and name[:16] not in self._only:
                    continue
                if name.startswith(".") and name.endswith((".parquet.tmp", ".bin.tmp")):
                    self.unfinished.append(f"{folder}/{name}")
                elif _is_ours(folder, name):
                    ours[name] = entry
                else:
                    self.foreign.append(f"{folder}/{name}")
        return self._entries[folder]

    def ids(self, table: str) -> list[str]:
        return [name.removesuffix(".parquet") for name in self.entries(table)]

    def _rows(self, table: str) -> list[Row]:
        def verify(name: str) -> bool:
            return table != "conditions" or self._verify is None or name[:16] in self._verify

        listed = self.entries(table)
        rows, errors = descriptions.rows_of_each(self.files, self.memo, table, listed, verify)
        for error in errors:
            # Almost any name could be a sweep's, so only the content shows that a file isn't one.
            foreign = isinstance(error, descriptions.Misplaced) and table == "sweeps"
            (self.foreign if foreign else self.damaged).append(error.path)
        return rows


class _Check:
    """It is thorough for the conditions and data `within` it, or for all if that is None."""

    def __init__(self, listing: _Listing, within: Collection[str] | None) -> None:
        self.found = Findings()
        self._listing, self._files, self._within = listing, listing.files, within
        self._faults = self.found.faults
        self._at_fault: set[str] = set()  # The names of members' files.

    def indexes(self) -> dict[str, set[int]]:
        """Returns the members that have ever been recorded, by condition."""
        indexed = {}
        for id in sorted(name.removesuffix("/") for name in self._files.sizes(INDEX)):
            if not re.fullmatch(ID, id):
                self._faults.append(_foreign(f"{INDEX}/{id}"))
                continue
            index = Index(self._files, id)
            indexed[id] = set(index.entries().values())
            if not index.sound:
                remedy = "No result is in it, and a Recorder rebuilds it when it needs to."
                self._faults.append(Fault("Damaged", f"{INDEX}/{id}", remedy, loses=False))
        return indexed

    def members(self, repair: bool) -> None:
        listing, read = self._listing, functools.partial(CommitRecord, self._files)
        parse = functools.partial(parse_record, self._files)
        listed = listing.entries("members")
        parsed = listing.memo.small_files("members", listed, parse, self._is_thorough)
        records = {name: read(name, found) for name, found in parsed.items()}
        self.found.tables = sorted({table for each in records.values() for table in each.sizes})
        # A table whose first commit was interrupted is in no commit record, but a sweep names it.
        asked = {table for row in listing.sweeps for table in row["measurements"]}
        named = {*self.found.tables, *asked, *SCHEMAS} - {*DESCRIPTIONS, "members"}
        tables = sorted(filter(TABLE_NAME.fullmatch, named))
        unlisted = {name for table in tables for name in listing.entries(table)} - records.keys()
        records |= {each.name: each for each in self._files.each(read, unlisted)}

        names = sorted(records)
        inspected = self._files.each(lambda name: self._inspect(records[name], tables), names)
        for name, changed in zip(names, inspected, strict=True):
            record = records[name]
            trained = record.condition in listing.trained
            for member, row in record.surviving().items():
                if trained or has(row, LEARNING_TABLES):  # A recorded member is whole or absent.
                    self.found.members[record.condition][member] = row
            if faults := list(self._faults_of(record, trained)):
                self._at_fault.add(name)
            if repair and trained and (changed or faults) and self._is_thorough(name):
                repair_trained(record, changed)
            self._faults += faults

    def indexed_members(self, indexed: dict[str, set[int]]) -> None:
        """Name the recorded members of which only the index is left."""
        for id, members in indexed.items():
            gone = by_file(id, sorted(members - self.found.members.get(id, {}).keys()))
            for name in (name for name in gone if name not in self._at_fault):
                held = f"It held {spans(gone[name])}."
                others = "Files of the same name in other tables held them too."
                kind = "Damaged" if name in self._listing.entries("members") else "Missing"
                remedy = f"{held} {others} {_RECORD_AGAIN}"
                self._faults.append(Fault(kind, f"members/{name}", remedy))

    def descriptions(self) -> None:
        listing = self._listing
        there = {path_of(t, id): (t, id) for t in DESCRIPTIONS for id in listing.ids(t)}
        large = sorted(path for path in there if there[path][0] not in descriptions.SMALL)
        if self._within is not None:  # No result needs them, and each recorded member has one.
            large = [path for path in large if there[path][0] != "runs"]

        def is_sound(path: str) -> bool:
            return descriptions.is_sound(self._files, *there[path], self._is_thorough(path))

        verdicts = zip(large, self._files.each(is_sound, large), strict=True)
        for path in (*listing.damaged, *(path for path, sound in verdicts if not sound)):
            remedy = _REMEDIES.get(there[path][0], _DESCRIBE_AGAIN)
            self._faults.append(Fault("Damaged", path, remedy, loses=there[path][0] != "runs"))

        listed = {row["condition"] for row in listing.sweeps}
        needed = {path_of("conditions", id) for id in (*self.found.members, *listed)}
        for row in listing.conditions.values():
            needed.update(descriptions.needed_by(row, listing.datasets.get(row["data_id"])))
        forecasts = {id for table in _FORECAST for id in listing.ids(table)}
        needed |= {path_of(table, id) for table in (*_FORECAST, "conditions") for id in forecasts}
        for path in sorted(needed - there.keys()):
            self._faults.append(Fault("Missing", path, _DESCRIBE_AGAIN))
        if unlisted := sorted(self.found.members.keys() - listed):
            ids = ", ".join(unlisted[:5]) + ", ..." * (len(unlisted) > 5)
            cause = f"It lacks the file that lists {ids}, whose members the report leaves out."
            self._faults.append(Fault("Missing", "sweeps", f"{cause} {_DESCRIBE_AGAIN}"))
        for path in sorted(set(self._assessments_due()) - there.keys()):
            self._faults.append(Fault("Missing", path, _REMEDIES["assessments"], loses=False))

    def other_files(self) -> None:
        """The files that hold no result."""
        notes = []
        if read_marker(self._files) is None:
            kind = "Damaged" if self._files.exists(MARKER) else "Missing"
            notes.append((kind, MARKER, "The tables are read without it, and a run rewrites it."))
        for name in self._listing.entries(checkpoints.FOLDER):
            with contextlib.suppress(FileNotFoundError):  # Its block has just finished.
                if self._is_thorough(name[:16]) and checkpoints.read(self._files, name) is None:
                    remedy = "Running its sweep trains that block from the start."
                    notes.append(("Damaged", f"{checkpoints.FOLDER}/{name}", remedy))
        for name in self._listing.entries(SET_ASIDE):
            remedy = "This is a copy of a file that was written over. Delete it when you like."
            notes.append(("Set aside", f"{SET_ASIDE}/{name}", remedy))
        self._faults += [Fault(*note, loses=False) for note in notes]
        self._faults += map(_foreign, self._listing.foreign)

    def _is_thorough(self, name: str) -> bool:
        """For a file, by the last id in its name: that of its condition or of its data."""
        if not self._within:
            return self._within is None
        return re.findall(ID, name)[-1] in self._within

    def _inspect(self, record: CommitRecord, tables: list[str]) -> list[str]:
        """Read the files that aren't as they were committed, and return their tables."""
        changed = []
        for table in tables:
            if (entry := self._listing.entries(table).get(record.name)) is None:
                sound = table not in record.sizes and not record.listed(table)
            else:
                quick = not self._is_thorough(record.name)
                sound = entry.size == record.sizes.get(table) and (quick or record.is_sound(table))
            if not sound:
                record.inspect(table)
                changed.append(table)
        return changed

    def _faults_of(self, record: CommitRecord, trained: bool) -> Iterator[Fault]:
        remedy = _RUN_AGAIN if trained else _RECORD_AGAIN
        for table in sorted({*record.unreadable, *(t for t, lost in record.lost.items() if lost)}):
            held = f"It held {spans(sorted(lost))}. " if (lost := record.lost.get(table)) else ""
            kind = "Damaged" if record.name in self._listing.entries(table) else "Missing"
            yield Fault(kind, record.path(table), held + remedy)
        uncommitted = set().union(*record.uncommitted.values())
        if uncommitted and "members" not in record.unreadable:
            cause = (
                f"Other tables have rows of {spans(sorted(uncommitted))}, which it doesn't list. "
                "A write or a copy was cut short, or is under way."
            )
            kind = "Uncommitted" if record.name in self._listing.entries("members") else "Missing"
            yield Fault(kind, record.path("members"), f"{cause} {remedy}", loses=not trained)

    def _assessments_due(self) -> Iterator[str]:
        for row in self._listing.sweeps:
            condition = self._listing.conditions.get(row["condition"])
            finished = len(self.found.members.get(row["condition"], ())) >= row["members"]
            if condition and finished and row["latest"] and ":" in row["analysis"]:  # A user's.
                yield path_of("assessments", assessment_id(row["sweep"], condition["data_id"]))


def _is_ours(folder: str, name: str) -> bool:
    if folder in DESCRIPTIONS:
        return descriptions.is_ours(folder, name)
    pattern = checkpoints.NAME if folder == checkpoints.FOLDER else FILE_NAME
    return folder == SET_ASIDE or bool(pattern.fullmatch(name))


def _foreign(path: str) -> Fault:
    remedy = "pcbias ignores it, and other readers of the folder may not. Move it out of the store."
    return Fault("Foreign", path, remedy, loses=False)
