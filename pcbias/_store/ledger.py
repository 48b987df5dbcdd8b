"""The commit rules: a member is stored once, or not at all.

Members 0-9 of a condition share one file in each table, as do 10-19, and so on. Their file in
`members` is the commit record. It is written last, and gives each member's measurements and the
size of each file. Rows that it doesn't vouch for are leftovers of an interrupted commit.
"""

import contextlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pcbias._base.words import spans
from pcbias._store.files import Damaged, Files
from pcbias._store.schemas import BlockResults, from_rows, stacked

RANGE = 10
_NAME = re.compile(r"([0-9a-f]{16})-\d{5}-\d{5}\.parquet")
_TABLE = re.compile(r"\w[\w@.-]*")  # A table's name is a folder's, so it can't hold a path.

Row = dict[str, Any]


def file_name(condition: str, member: int) -> str:
    start = member - member % RANGE
    return f"{condition}-{start:05d}-{start + RANGE - 1:05d}.parquet"


def has(row: Row | None, measurements: Collection[str]) -> bool:
    """Whether a member needs no more training. Divergence is a result, and failure is not."""
    if row is None or row["state"] == "failed":
        return False
    return row["state"] == "diverged" or set(measurements) <= set(row["measurements"])


@dataclass
class _Record:
    rows: dict[int, Row] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)

    def holders(self, table: str) -> list[int]:
        return [member for member, row in self.rows.items() if table in row["measurements"]]

    def forget(self, table: str) -> None:
        self.sizes.pop(table, None)
        for member in self.holders(table):
            self.rows[member]["measurements"].remove(table)


@dataclass
class Inventory:
    """Each condition's members, less the measurements that damaged files have lost."""

    members: dict[str, dict[int, Row]] = field(default_factory=lambda: defaultdict(dict))
    damaged: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)  # Those that have rows by member.

    def lacking(self, condition: str, members: int, measurements: Collection[str]) -> list[int]:
        rows = self.members[condition]
        return [member for member in range(members) if not has(rows.get(member), measurements)]

    def counts(self, asked: Row) -> Counter[str]:
        """The members that a row of `sweeps` asks for, by state, and those that are `missing`."""
        rows = self.members[asked["condition"]]
        wanted = map(
            rows.get, range(asked["members"]) or rows
        )  # A recorded loop asks for no number.
        return Counter(
            row["state"]
            if row and (row["state"] == "failed" or has(row, asked["measurements"]))
            else "missing"
            for row in wanted
        )

    def troubles(self, condition: str) -> Iterator[tuple[str, str, str]]:
        """For the members that diverged, and those that failed: state, which, and a reason."""
        for state in ("diverged", "failed"):
            if rows := self.in_state(condition, state):
                yield state, spans([row["member"] for row in rows]), rows[0]["reason"]

    def in_state(self, condition: str, state: str) -> list[Row]:
        return [row for _, row in sorted(self.members[condition].items()) if row["state"] == state]

    def measured(self, condition: str, measurements: Collection[str]) -> list[int]:
        """The members that belong in statistics on these measurements."""
        return [row["member"] for row in self.in_state(condition, "done") if has(row, measurements)]


class Ledger:
    def __init__(self, files: Files) -> None:
        self._files = files

    def commit(self, results: BlockResults) -> None:
        """Add what is new in `results`. What is stored already stays as it is."""
        ranges: dict[str, list[Row]] = defaultdict(list)
        for row in results.members:
            name = file_name(results.condition, row["member"])
            ranges[name].append({**row, "condition": results.condition})
        with self._files.locked():
            for name, rows in ranges.items():
                self._commit_range(name, rows, results.tables)

    def read(
        self, table: str, condition: str, members: list[int], columns: list[str] | None = None
    ) -> Iterator[pa.Table]:
        """These members' rows in order, a file at a time, so that memory stays bounded."""
        for name in dict.fromkeys(file_name(condition, member) for member in members):
            yield _only(self._files.read_table(f"{table}/{name}", columns), members)

    def survey(self, repair: bool = False, tables: Collection[str] = ()) -> Inventory:
        """Check every commit, in the tables that commit records name and in these.

        To repair, hold the lock: leftovers and damaged files then go.
        """
        inventory = Inventory()
        records: dict[str, _Record] = {}
        names = list(filter(_NAME.fullmatch, self._files.sizes("members")))
        for name, found in zip(names, self._files.each(self._sound_record, names), strict=True):
            if found:
                records[name] = found
            else:
                inventory.damaged.append(f"members/{name}")
                if repair:
                    self._files.delete(f"members/{name}")
        committed = {table for record in records.values() for table in record.sizes}
        inventory.tables = sorted(filter(_TABLE.fullmatch, {*committed, *tables}))
        for table in inventory.tables:
            sizes = self._files.sizes(table)
            for name, record in records.items():
                changed = sizes.get(name) != record.sizes.get(table)
                if changed and not self._reconcile(table, name, record, repair):
                    inventory.damaged.append(f"{table}/{name}")
            if repair:
                for name in filter(_NAME.fullmatch, sizes.keys() - records.keys()):
                    self._files.delete(f"{table}/{name}")
        for name, record in records.items():
            inventory.members[name.partition("-")[0]].update(record.rows)
        return inventory

    def _reconcile(self, table: str, name: str, record: _Record, repair: bool) -> bool:
        """Handle a file that isn't the one committed. Say whether its committed rows survive."""
        path, holders = f"{table}/{name}", record.holders(table)
        try:
            rows = _only(self._files.read_table(path), holders)
            survives = len(pc.unique(rows["member"])) == len(holders)
        except Damaged:
            survives = not holders
        if not survives:
            record.forget(table)
        if repair:
            if survives and holders:
                record.sizes[table] = self._files.write_table(path, rows)
            else:
                self._files.delete(path)
            self._write_record(name, record)
        return survives

    def _commit_range(self, name: str, rows: list[Row], tables: dict[str, pa.Table]) -> None:
        record = self._record(name) if self._files.exists(f"members/{name}") else _Record()
        for row in rows:
            stored = record.rows.get(row["member"])
            if not has(stored, ()):
                record.rows[row["member"]] = {**row, "measurements": []}
            elif row["state"] == "diverged":
                # The member diverged when it was retrained for a new measurement.
                assert stored is not None
                stored.update(state="diverged", reason=row["reason"])
        for table, fresh in tables.items():
            path, holders = f"{table}/{name}", record.holders(table)
            new = [
                row["member"]
                for row in rows
                if table in row["measurements"] and not has(record.rows[row["member"]], [table])
            ]
            if new:
                kept = [_only(self._files.read_table(path), holders)] if holders else []
                merged = stacked([*kept, _only(fresh, new)]).sort_by("member")
                record.sizes[table] = self._files.write_table(path, merged)
                for member in new:
                    row = record.rows[member]
                    row["measurements"] = sorted([*row["measurements"], table])
        self._write_record(name, record)

    def _sound_record(self, name: str) -> _Record | None:
        with contextlib.suppress(Damaged):
            return self._record(name)
        return None

    def _record(self, name: str) -> _Record:
        table = self._files.read_table(f"members/{name}")
        if b"sizes" not in (table.schema.metadata or {}):
            raise Damaged(f"{self._files.where(f'members/{name}')} isn't a commit record.")
        rows = {row["member"]: row for row in table.to_pylist()}
        sizes = json.loads(table.schema.metadata[b"sizes"])
        named = {*sizes, *(each for row in rows.values() for each in row["measurements"])}
        if not all(map(_TABLE.fullmatch, named)):
            raise Damaged(f"{self._files.where(f'members/{name}')} names a table that can't be.")
        return _Record(rows, sizes)

    def _write_record(self, name: str, record: _Record) -> None:
        table = from_rows("members", [row for _, row in sorted(record.rows.items())])
        metadata = {"sizes": json.dumps(record.sizes, sort_keys=True)}
        self._files.write_table(f"members/{name}", table.replace_schema_metadata(metadata))


def _only(table: pa.Table, members: list[int]) -> pa.Table:
    wanted = pc.is_in(table["member"], pa.array(members, pa.int32()))
    return table if pc.all(wanted).as_py() else table.filter(wanted)
