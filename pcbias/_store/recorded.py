"""The commit of members that a Recorder made: each under a number of its own, and no run twice.

They have the files and commit records of commit.py. They can't be computed again, so no row of
theirs is ever deleted, and whatever must be written over is first copied to `set-aside/`.

Storing one costs the same however many there are: it reads an index, and its own file of ten.
"""

import contextlib
import itertools
import json
import zlib
from collections import defaultdict
from typing import NamedTuple

import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._conditions.condition import LEARNING_TABLES, digest
from pcbias._conditions.grid import MAX_MEMBERS
from pcbias._store.commit import FILE_NAME, PER_FILE, CommitRecord, file_name, fingerprint, rows_of
from pcbias._store.files import Files
from pcbias._store.inventory import has
from pcbias._store.schemas import Row

INDEX = "index"  # The folder.


class Placed(NamedTuple):
    member: int
    repeated: bool  # An earlier run stored this very network, and not another rank of this run.


class RecordedEnsemble:
    """One condition's recorded members. To add one, take the lock before making this."""

    def __init__(self, files: Files, condition: str) -> None:
        self._files, self._condition = files, condition
        self._index = Index(files, condition)
        self._records: dict[str, _InspectedRecord] = {}
        self.added = 0  # Members.

    def holds(self, member: int) -> bool:
        return self._record(member).holds(member)

    def commit(self, row: Row, tables: dict[str, pa.Table], wanted: int | None) -> Placed:
        """Store a run once, as `wanted` if that is free, whatever number its rows have."""
        if (same := self.find(row["fingerprint"])) is not None:
            stored = self._record(same).rows.get(same, {}).get("fingerprint", {})
            self._add_measurements(same, tables)
            return Placed(same, repeated=stored.get("rank") == row["fingerprint"].get("rank"))
        if wanted is None or self.holds(wanted):
            wanted = self._number_for(row["fingerprint"])
        numbered = {name: _numbered(rows, wanted) for name, rows in tables.items()}
        self.add([row | {"member": wanted}], numbered)
        return Placed(wanted, repeated=False)

    def find(self, hashes: dict[str, str]) -> int | None:
        """The stored member with this fingerprint."""
        member = self._look_up(key := _key(hashes))
        if member is None or not self.holds(member):
            return None
        return member if self._record(member).keys.get(member) == key else None

    def add(self, rows: list[Row], tables: dict[str, pa.Table]) -> None:
        """Store members of one file, under numbers that are free. Each row has a fingerprint."""
        name = file_name(self._condition, rows[0]["member"])
        for row in rows:  # A damaged index must be rebuilt before it is added to.
            self._look_up(_key(row["fingerprint"]))
        self._write(name, {r["member"]: r | {"condition": self._condition} for r in rows}, tables)
        self._records.pop(name, None)
        self.added += len(rows)
        for row in sorted(rows, key=lambda row: row["member"]):
            self._index.put(_key(row["fingerprint"]), row["member"])
            if row["member"] == self._index.next:
                self._index.next += 1
        self._index.save()

    def _add_measurements(self, member: int, tables: dict[str, pa.Table]) -> None:
        """Those that a run of the same network has, and the stored member lacks."""
        record = CommitRecord(self._files, name := file_name(self._condition, member))
        row = record.rows.get(member)
        if row and (lacking := tables.keys() - set(row["measurements"])):
            self._write_tables(record, {member}, {t: _numbered(tables[t], member) for t in lacking})
            row["measurements"] = sorted([*row["measurements"], *lacking])
            record.write()
            del self._records[name]
            self.added += 1

    def _write(self, name: str, rows: dict[int, Row], tables: dict[str, pa.Table]) -> None:
        record, new = CommitRecord(self._files, name), set(rows)
        if "members" in record.unreadable:
            self._files.set_aside(record.path("members"))
        if new & record.rows.keys():  # Unlist them first, so that a kill can't mix two runs' rows.
            record.rows = {member: row for member, row in record.rows.items() if member not in new}
            for table in record.sizes:
                record.distrust(table)
            record.write()
        self._write_tables(record, new, tables)
        record.rows |= rows
        record.write()

    def _write_tables(
        self, record: CommitRecord, new: set[int], tables: dict[str, pa.Table]
    ) -> None:
        for table, fresh in tables.items():
            found, fresh = record.inspect(table), rows_of(fresh, new)
            taken = new & record.uncommitted[table]
            differs = taken and rows_of(found, taken) != rows_of(fresh, taken)
            if differs or table in record.unreadable:
                self._files.set_aside(record.path(table))
            others = (record.listed(table) | record.uncommitted[table]) - new
            record.write_table(table, [fresh] if found is None else [rows_of(found, others), fresh])
            if record.lost[table] or record.uncommitted[table] - new:
                record.distrust(table)

    def _number_for(self, hashes: dict[str, str]) -> int:
        """The number that this very run had before it was lost, or else the next free one."""
        member = self._look_up(key := _key(hashes))
        if member is not None and self._record(member).keys.get(member, key) == key:
            return member
        if self._index.next >= MAX_MEMBERS:
            raise InputError(
                f"This ensemble has used all {MAX_MEMBERS:,} numbers. Give another name or config."
            )
        return self._index.next

    def _look_up(self, key: str) -> int | None:
        """The member that the index has for a key, once the index is up to date."""
        self._index.get(key)  # Reading the key's shard shows whether that is sound.
        if not self._index.sound:
            self._rebuild_index()
        before = self._index.next
        self._skip_taken_numbers()
        if self._index.next != before:
            self._index.save()
        return self._index.get(key)

    def _skip_taken_numbers(self) -> None:
        """It skips all ten numbers of a damaged file too, since a copy may yet restore them."""
        index = self._index
        while index.next < MAX_MEMBERS:
            record = self._record(index.next)
            damaged = record.is_damaged(interrupted=index.next)
            if not (damaged or index.next in record.rows):
                return
            for member, key in record.keys.items():  # A writer may have died before indexing them.
                if index.get(key) is None:
                    index.put(key, member)
            index.next += PER_FILE - index.next % PER_FILE if damaged else 1

    def _rebuild_index(self) -> None:
        entries, taken = self._index.entries(), set[int]()
        tables = "members", *LEARNING_TABLES
        listed = (name for table in tables for name in self._files.sizes(table, self._condition))
        # Highest first, so that a key that several members have leads to the lowest.
        names = sorted(set(filter(FILE_NAME.fullmatch, listed)), reverse=True)
        for record in self._files.each(lambda name: _InspectedRecord(self._files, name), names):
            entries |= {key: member for member, key in sorted(record.keys.items(), reverse=True)}
            taken |= record.rows.keys()
        taken |= set(entries.values())
        self._index.reset(entries, next(m for m in itertools.count() if m not in taken))
        self._index.save()

    def _record(self, member: int) -> "_InspectedRecord":
        if (name := file_name(self._condition, member)) not in self._records:
            self._records[name] = _InspectedRecord(self._files, name)
        return self._records[name]


class _InspectedRecord(CommitRecord):
    """A commit record whose tables have all been read, with each member's key in the index."""

    def __init__(self, files: Files, name: str) -> None:
        super().__init__(files, name)
        tables = {table: self.inspect(table) for table in LEARNING_TABLES}
        stated = {m: row["fingerprint"] for m, row in self.rows.items() if "fingerprint" in row}
        self.keys = {member: _key(hashes) for member, hashes in stated.items()}
        # Any other member that has rows in every table, committed or not, is known by those rows.
        present = ((self.listed(t) - self.lost[t]) | self.uncommitted[t] for t in tables)
        for member in set.intersection(*present) - stated.keys():
            own = {table: rows_of(rows, [member]) for table, rows in tables.items()}
            self.keys[member] = _key(fingerprint(own))

    def holds(self, member: int) -> bool:
        """Whether it is stored whole. A member whose rows are lost can be recorded again."""
        return has(self.surviving().get(member), LEARNING_TABLES)

    def is_damaged(self, interrupted: int) -> bool:
        """Uncommitted rows of the one member whose commit may have been interrupted don't count."""
        uncommitted = set().union(*self.uncommitted.values()) - {interrupted}
        return bool(uncommitted or self.unreadable or any(self.lost.values()))


def fingerprinted(
    row: Row,
    tables: dict[str, pa.Table],
    replica: dict[str, str] | None = None,
    curves: pa.Table | None = None,
) -> Row:
    """The row with a fingerprint, if it has none. See `Store.commit_recorded`."""
    if "fingerprint" in row:
        return row
    hashes = fingerprint({t: rows_of(tables[t], [row["member"]]) for t in row["measurements"]})
    if not hashes and curves is not None:
        hashes = {"losses": digest({"losses": str(curves["loss"].to_pylist())})}
    return row | {"fingerprint": (hashes or {"seconds": str(row["seconds"])}) | (replica or {})}


def _key(hashes: dict[str, str]) -> str:
    """The ranks that train one network share its weights, though their tables may differ."""
    return hashes.get("weights") or digest(hashes)


def _numbered(rows: pa.Table, member: int) -> pa.Table:
    column = pa.repeat(pa.scalar(member, pa.int32()), len(rows))
    return rows.set_column(rows.column_names.index("member"), "member", column)


class Index:
    """The member that has each fingerprint's key, and the next free number.

    What it says is checked against the commit records, and it is rebuilt from them if it is missing
    or damaged. Its entries are spread over up to 256 shards, whose checksums are in `head.json`.
    """

    def __init__(self, files: Files, condition: str) -> None:
        self._files, self._folder = files, f"{INDEX}/{condition}"
        self._shards: dict[str, dict[str, int]] = {}
        self._changed: set[str] = set()
        self._checksums: dict[str, int] = {}
        self.next = 0  # No number below it is free.
        self.sound = False  # As far as it has been read.
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
            head = json.loads(self._read("head"))
            if head.pop("check") == digest(head):
                self.next, self._checksums, self.sound = head["next"], head["shards"], True

    def get(self, key: str) -> int | None:
        return self._shard(key[:2]).get(key)

    def put(self, key: str, member: int) -> None:
        if self.get(key) != member:
            self._shards[key[:2]][key] = member
            self._changed.add(key[:2])

    def entries(self) -> dict[str, int]:
        """The entries of every shard that is sound."""
        shards = self._files.each(self._shard, list(self._checksums))
        return {key: member for shard in shards for key, member in shard.items()}

    def reset(self, entries: dict[str, int], next: int) -> None:
        shards: dict[str, dict[str, int]] = defaultdict(dict)
        for key, member in entries.items():
            shards[key[:2]][key] = member
        self._shards, self._changed, self._checksums = dict(shards), set(shards), {}
        self.next, self.sound = next, True

    def save(self) -> None:
        """Hold the lock."""
        for name in sorted(self._changed):
            content = json.dumps(self._shards[name]).encode()
            self._files.write(f"{self._folder}/{name}.json", content)
            self._checksums[name] = zlib.crc32(content)
        self._changed.clear()
        head = {"next": self.next, "shards": self._checksums}
        content = json.dumps(head | {"check": digest(head)}).encode()
        self._files.write(f"{self._folder}/head.json", content)

    def _shard(self, name: str) -> dict[str, int]:
        if name not in self._shards:
            self._shards[name] = {}
            if name in self._checksums:
                if zlib.crc32(content := self._read(name)) == self._checksums[name]:
                    self._shards[name] = json.loads(content)
                else:
                    self.sound = False
        return self._shards[name]

    def _read(self, name: str) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            return self._files.read(f"{self._folder}/{name}.json")
        return b""
