"""Checks a store's files against each other, and names each that is at fault."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Collection, Iterator

from pcbias._base.words import spans
from pcbias._conditions.models import LEARNING_TABLES
from pcbias._store import checkpoints, descriptions, index
from pcbias._store.files import SET_ASIDE, Files
from pcbias._store.format import MARKER, read_marker
from pcbias._store.inventory import RECORD_AGAIN, RUN_AGAIN, Fault, Findings, foreign, has
from pcbias._store.listing import Listing
from pcbias._store.ranges import TABLE, Range, file_name
from pcbias._store.schemas import DESCRIPTIONS, SCHEMAS

_DESCRIBE_AGAIN = "Running its sweep or its forecast, or making its Recorder, writes it again."
_ASSESS_AGAIN = "Running the sweep from its file writes it again."
_REMEDIES = {
    "assessments": _ASSESS_AGAIN,
    "loc_forecasts": "`pcbias predict SWEEP` writes it again.",
}
_FORECAST = "forecasts", "forecast_pcs"


def take_survey(
    files: Files,
    repair: bool = False,
    thorough: bool = False,
    within: Collection[str] | None = None,
) -> Findings:
    """To repair, hold the lock. A repair removes only what training will bring back."""
    listing = Listing(files)
    if within is not None:
        within = {
            *within,
            *(row["data_id"] for id, row in listing.conditions.items() if id in within),
        }
    survey = _Survey(listing, within if thorough else ())
    indexed = survey.read_indexes()  # First, since a Recorder writes its index last.
    survey.check_members(repair)
    survey.check_indexed(indexed)
    survey.check_descriptions()
    survey.check_the_rest()
    for path in listing.unfinished if repair else ():
        files.delete(path)
    return survey.found


def members_of(files: Files, condition: str) -> Findings:
    """One condition's members. No other condition's file is read."""
    listing = Listing(files, prefix=condition)
    # A recorded member must not pass for stored if it is damaged, or it couldn't be recorded again.
    survey = _Survey(listing, within={condition} - listing.trained)
    survey.check_members(repair=False)
    return survey.found


class _Survey:
    """Every byte is checked of the conditions and data `within` it, or of all if that is None."""

    def __init__(self, listing: Listing, within: Collection[str] | None) -> None:
        self.found = Findings()
        self._listing, self._files, self._within = listing, listing.files, within
        self._faults = self.found.faults
        self._at_fault: set[str] = set()  # The names of ranges.

    def read_indexes(self) -> dict[str, set[int]]:
        """The members that have ever been recorded, by condition."""
        indexed = {}
        for id in sorted(name.removesuffix("/") for name in self._files.sizes(index.FOLDER)):
            path = f"{index.FOLDER}/{id}"
            if not descriptions.is_ours("conditions", f"{id}.parquet"):
                self._faults.append(foreign(path))
                continue
            own = index.Index(self._files, id)
            indexed[id] = set(own.entries().values())
            if not own.sound:
                remedy = "No result is in it, and a Recorder rebuilds it when it needs to."
                self._faults.append(Fault("Damaged", path, remedy, loses=False))
        return indexed

    def check_members(self, repair: bool) -> None:
        listing, read = self._listing, functools.partial(Range, self._files)
        ranges = {each.name: each for each in self._files.each(read, listing.sizes("members"))}
        self.found.tables = sorted({table for each in ranges.values() for table in each.sizes})
        # A table whose first commit was cut short is in no commit record, but a sweep names it.
        asked = {table for row in listing.asked for table in row["measurements"]}
        named = {*self.found.tables, *asked, *SCHEMAS} - {*DESCRIPTIONS, "members"}
        tables = sorted(filter(TABLE.fullmatch, named))
        unrecorded = {name for table in tables for name in listing.sizes(table)} - ranges.keys()
        ranges |= {each.name: each for each in self._files.each(read, unrecorded)}

        names = sorted(ranges)
        inspected = self._files.each(lambda name: self._inspect(ranges[name], tables), names)
        for name, suspect in zip(names, inspected, strict=True):
            each, id = ranges[name], name[:16]
            trained = id in listing.trained
            for member, row in each.surviving().items():
                if trained or has(row, LEARNING_TABLES):  # A recorded member is whole or absent.
                    self.found.members[id][member] = row
            if faults := list(self._faults_of(each, trained)):
                self._at_fault.add(name)
            if repair and trained and (suspect or faults) and self._covers(id):
                each.repair(suspect)
            self._faults += faults

    def check_indexed(self, indexed: dict[str, set[int]]) -> None:
        """Name recorded members that have left no other trace."""
        for id, members in indexed.items():
            gone = defaultdict(list)
            for member in sorted(members - self.found.members.get(id, {}).keys()):
                gone[file_name(id, member)].append(member)
            for name in (name for name in gone if name not in self._at_fault):
                kind = "Damaged" if name in self._listing.sizes("members") else "Missing"
                remedy = f"It held {spans(gone[name])}, as did its namesakes. {RECORD_AGAIN}"
                self._faults.append(Fault(kind, f"members/{name}", remedy))

    def check_descriptions(self) -> None:
        listing = self._listing
        there = {path for table in DESCRIPTIONS for path in listing.paths(table)}
        large = sorted(path for path in there if path.partition("/")[0] not in descriptions.SMALL)

        def is_sound(path: str) -> bool:
            return descriptions.is_sound(
                self._files, path, self._covers(descriptions.subject(path))
            )

        verdicts = zip(large, self._files.each(is_sound, large), strict=True)
        for path in (*listing.unsound, *(path for path, sound in verdicts if not sound)):
            remedy = _REMEDIES.get(path.partition("/")[0], _DESCRIBE_AGAIN)
            self._faults.append(Fault("Damaged", path, remedy))

        listed = {row["condition"] for row in listing.asked}
        needed = {f"conditions/{id}.parquet" for id in (*self.found.members, *listed)}
        for row in listing.conditions.values():
            needed.update(descriptions.needed_by(row, listing.datasets.get(row["data_id"])))
        forecasts = {name for table in _FORECAST for name in listing.sizes(table)}
        needed |= {f"{table}/{name}" for table in (*_FORECAST, "conditions") for name in forecasts}
        self._faults += [Fault("Missing", path, _DESCRIBE_AGAIN) for path in sorted(needed - there)]
        if unlisted := sorted(self.found.members.keys() - listed):
            ids = ", ".join(unlisted[:5]) + ", ..." * (len(unlisted) > 5)
            cause = f"It lacks the file that lists {ids}, whose members the report leaves out."
            self._faults.append(Fault("Missing", "sweeps", f"{cause} {_DESCRIBE_AGAIN}"))
        for path in sorted(set(self._assessments_due()) - there):
            self._faults.append(Fault("Missing", path, _ASSESS_AGAIN, loses=False))

    def check_the_rest(self) -> None:
        """None of these holds a result."""
        notes = []
        if read_marker(self._files) is None:
            kind = "Damaged" if self._files.exists(MARKER) else "Missing"
            notes.append((kind, MARKER, "The tables are read without it, and a run rewrites it."))
        for name in self._listing.sizes(checkpoints.FOLDER):
            with contextlib.suppress(FileNotFoundError):  # Its block has just finished.
                if self._covers(name[:16]) and checkpoints.read(self._files, name) is None:
                    remedy = "Running its sweep trains that block from the start."
                    notes.append(("Damaged", f"{checkpoints.FOLDER}/{name}", remedy))
        for path in self._listing.paths(SET_ASIDE):
            remedy = "This is a copy of a file that was written over. Delete it when you like."
            notes.append(("Set aside", path, remedy))
        self._faults += [Fault(*note, loses=False) for note in notes]
        self._faults += map(foreign, self._listing.foreign)

    def _covers(self, id: str) -> bool:
        return self._within is None or id in self._within

    def _inspect(self, each: Range, tables: list[str]) -> list[str]:
        """Read the files that aren't as they were committed, and return their tables."""
        suspect = []
        for table in tables:
            size = self._listing.sizes(table).get(each.name)
            if size is None:
                sound = table not in each.sizes and not each.holders(table)
            else:
                trusted = not self._covers(each.name[:16])
                sound = size == each.sizes.get(table) and (trusted or each.is_sound(table))
            if not sound:
                each.inspect(table)
                suspect.append(table)
        return suspect

    def _faults_of(self, each: Range, trained: bool) -> Iterator[Fault]:
        remedy = RUN_AGAIN if trained else RECORD_AGAIN
        for table in sorted({*each.unreadable, *(t for t, lost in each.lost.items() if lost)}):
            held = f"It held {spans(sorted(lost))}. " if (lost := each.lost.get(table)) else ""
            kind = "Damaged" if each.name in self._listing.sizes(table) else "Missing"
            yield Fault(kind, f"{table}/{each.name}", held + remedy)
        if "members" not in each.unreadable and (loose := set().union(*each.uncommitted.values())):
            cause = (
                f"Other tables have rows of {spans(sorted(loose))}, which it should vouch for. "
                "A write or a copy was cut short, or is under way."
            )
            kind = "Uncommitted" if each.name in self._listing.sizes("members") else "Missing"
            yield Fault(kind, f"members/{each.name}", f"{cause} {remedy}", loses=not trained)

    def _assessments_due(self) -> Iterator[str]:
        for row in self._listing.asked:
            condition = self._listing.conditions.get(row["condition"])
            finished = len(self.found.members.get(row["condition"], ())) >= row["members"]
            if condition and finished and row["latest"] and ":" in row["analysis"]:  # A user's.
                yield f"assessments/{row['sweep']}-{condition['data_id']}.parquet"
