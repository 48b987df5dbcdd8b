"""Stores recorded members: each under a number of its own, and no run twice.

A member costs the same to store however many there are, because only its own ten are read.
"""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._conditions.grid import MAX_MEMBERS
from pcbias._conditions.models import LEARNING_TABLES
from pcbias._conditions.settings import digest
from pcbias._store.files import Files
from pcbias._store.index import Index
from pcbias._store.inventory import Row, has
from pcbias._store.ranges import NAME, RANGE, Range, file_name, fingerprint, fingerprinted, only


class Placed(NamedTuple):
    member: int
    repeated: bool  # An earlier run left this very network, and not another rank of this run.


@dataclass
class _Ten:
    """A range, with all its tables inspected."""

    range: Range
    keys: dict[int, str] = field(default_factory=dict)  # Of each member that a key can be had for.

    def holds(self, member: int) -> bool:
        return has(self.range.surviving().get(member), LEARNING_TABLES)

    def troubled(self, leftover: int) -> bool:
        """Whether a file is at fault, beyond rows of the member whose commit may have been cut."""
        loose = set().union(*self.range.uncommitted.values()) - {leftover}
        return bool(loose or self.range.unreadable or any(self.range.lost.values()))


class RecordedEnsemble:
    """One condition's members as they stand. To add one, hold the lock from making this."""

    def __init__(self, files: Files, condition: str) -> None:
        self._files, self._condition = files, condition
        self._index = Index(files, condition)
        self._tens: dict[str, _Ten] = {}

    def holds(self, member: int) -> bool:
        """Whether it is stored whole. One whose rows are lost can be recorded again."""
        return self._ten(member).holds(member)

    def place(self, row: Row, tables: dict[str, pa.Table], wanted: int | None) -> Placed:
        """Store a run once, as `wanted` if that is free, whatever number its rows have."""
        row = fingerprinted(row, tables)
        if (twin := self.twin(row["fingerprint"])) is not None:
            stored = self._ten(twin).range.rows.get(twin, {}).get("fingerprint", {})
            return Placed(twin, repeated=stored.get("rank") == row["fingerprint"].get("rank"))
        if wanted is None or self.holds(wanted):
            wanted = self._number_for(row["fingerprint"])
        numbered = {name: _numbered(rows, wanted) for name, rows in tables.items()}
        self.add([row | {"member": wanted}], numbered)
        return Placed(wanted, repeated=False)

    def twin(self, hashes: dict[str, str]) -> int | None:
        """The stored member with this fingerprint."""
        member = self._indexed(key := _key(hashes))
        if member is None or not self.holds(member):
            return None
        return member if self._ten(member).keys.get(member) == key else None

    def _number_for(self, hashes: dict[str, str]) -> int:
        """The number that this very run had before it was lost, or else the next free one."""
        member = self._indexed(key := _key(hashes))
        if member is not None and self._ten(member).keys.get(member, key) == key:
            return member
        if self._index.next >= MAX_MEMBERS:
            raise InputError(
                f"This ensemble has used all {MAX_MEMBERS:,} numbers. Give another name or config."
            )
        return self._index.next

    def add(self, rows: list[Row], tables: dict[str, pa.Table]) -> None:
        """Members of one range, none of which it holds. Each row has a fingerprint."""
        name = file_name(self._condition, rows[0]["member"])
        rows = [row | {"condition": self._condition} for row in rows]
        for row in rows:  # An index that is spoilt must be rebuilt before it is added to.
            self._indexed(_key(row["fingerprint"]))
        Range(self._files, name).commit_recorded(rows, tables)
        self._tens.pop(name, None)
        for row in sorted(rows, key=lambda row: row["member"]):
            self._index.put(_key(row["fingerprint"]), row["member"])
            self._index.next += row["member"] == self._index.next
        self._index.save()

    def _indexed(self, key: str) -> int | None:
        self._index.get(key)  # Reading the key's shard shows whether that is sound.
        if not self._index.sound:
            self._rebuild()
        before = self._index.next
        self._advance()
        if self._index.next != before:
            self._index.save()
        return self._index.get(key)

    def _advance(self) -> None:
        """Pass numbers that are taken, and ranges that a restored copy could yet make whole."""
        index = self._index
        while index.next < MAX_MEMBERS:
            ten = self._ten(index.next)
            troubled = ten.troubled(leftover=index.next)
            if not (troubled or index.next in ten.range.rows):
                return
            for member, key in ten.keys.items():  # Their writer may have been killed before this.
                if index.get(key) is None:
                    index.put(key, member)
            index.next += RANGE - index.next % RANGE if troubled else 1

    def _rebuild(self) -> None:
        entries, taken = self._index.entries(), set[int]()
        tables = "members", *LEARNING_TABLES
        listed = (name for table in tables for name in self._files.sizes(table, self._condition))
        names = set(filter(NAME.fullmatch, listed))
        # The lowest number wins, where an earlier release stored one run several times.
        for ten in self._files.each(self._inspected, sorted(names, reverse=True)):
            entries |= {key: member for member, key in sorted(ten.keys.items(), reverse=True)}
            taken |= ten.range.rows.keys()
        taken |= set(entries.values())
        self._index.reset(entries, next(m for m in itertools.count() if m not in taken))
        self._index.save()

    def _ten(self, member: int) -> _Ten:
        if (name := file_name(self._condition, member)) not in self._tens:
            self._tens[name] = self._inspected(name)
        return self._tens[name]

    def _inspected(self, name: str) -> _Ten:
        found = Range(self._files, name)
        tables = {table: found.inspect(table) for table in LEARNING_TABLES}
        ten = _Ten(found)
        for member in found.rows.keys() | set.intersection(*found.uncommitted.values()):
            row = found.rows.get(member, {})
            if "fingerprint" in row:
                ten.keys[member] = _key(row["fingerprint"])
            elif not row or (row["state"] == "done" and ten.holds(member)):
                own = {table: only(rows, [member]) for table, rows in tables.items()}
                ten.keys[member] = digest(fingerprint(own))
        return ten


def _key(hashes: dict[str, str]) -> str:
    """The ranks that train one network share its weights, though their tables may differ."""
    return hashes.get("weights") or digest(hashes)


def _numbered(rows: pa.Table, member: int) -> pa.Table:
    column = pa.repeat(pa.scalar(member, pa.int32()), len(rows))
    return rows.set_column(rows.column_names.index("member"), "member", column)
