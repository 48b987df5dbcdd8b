"""Ten members of a condition: their commit record, and their file in each table."""

import hashlib
import json
import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from pcbias._store.columns import aligned
from pcbias._store.files import Damaged, Files
from pcbias._store.inventory import Row, has
from pcbias._store.schemas import SCHEMAS, from_rows, stacked

RANGE = 10
NAME = re.compile(r"[0-9a-f]{16}-(\d{4})0-(\1)9\.parquet")
TABLE = re.compile(r"\w[\w@.-]*")  # A table's name is a folder's, so it can't hold a path.
_TELLING = {"accessibility": "confidence", "curves": "loss", "predictions": "correct"}
_UNSETTLED = -1  # In place of a file's size, so that every survey reads the file.


def file_name(condition: str, member: int) -> str:
    start = member - member % RANGE
    return f"{condition}-{start:05d}-{start + RANGE - 1:05d}.parquet"


def only(table: pa.Table, members: Collection[int]) -> pa.Table:
    wanted = pc.is_in(table["member"], pa.array(list(members), pa.int32()))
    return table if pc.all(wanted).as_py() else table.filter(wanted)


def fingerprint(tables: dict[str, pa.Table]) -> dict[str, str]:
    """A hash of one member's rows in each learning table, whatever the member's number."""
    hashes = {}
    for table in sorted(tables.keys() & _TELLING.keys()):
        values = tables[table][_TELLING[table]]
        array = (pc.list_flatten(values) if table == "predictions" else values).to_numpy()
        hashes[table] = hashlib.sha256(array.tobytes()).hexdigest()[:16]
    return hashes


def fingerprinted(row: Row, tables: dict[str, pa.Table]) -> Row:
    """A recorded member's row. One that diverged has no tables, and is known by its duration."""
    own = {table: only(tables[table], [row["member"]]) for table in row["measurements"]}
    return {"fingerprint": fingerprint(own) or {"seconds": str(row["seconds"])}} | row


class Range:
    """A recorded member's row also has a `fingerprint`, which ties its tables to one run."""

    def __init__(self, files: Files, name: str) -> None:
        self._files, self.name = files, name
        self.rows: dict[int, Row] = {}
        self.sizes: dict[str, int] = {}
        self._seals: dict[str, str] = {}
        self.unreadable: set[str] = set()  # The tables, `members` too, whose file is damaged.
        # By table, once it is inspected: members whose committed rows are gone, and members whose
        # rows no commit vouches for.
        self.lost: dict[str, set[int]] = {}
        self.uncommitted: dict[str, set[int]] = {}
        try:
            self._read_record()
        except Damaged as error:
            self.unreadable |= set() if error.missing else {"members"}

    def holders(self, table: str) -> set[int]:
        return {member for member, row in self.rows.items() if table in row["measurements"]}

    def surviving(self) -> dict[int, Row]:
        """Its members' rows, less the measurements that inspection has found lost."""

        def kept(member: int) -> list[str]:
            tables = self.rows[member]["measurements"]
            return [table for table in tables if member not in self.lost.get(table, ())]

        return {member: row | {"measurements": kept(member)} for member, row in self.rows.items()}

    def is_sound(self, table: str) -> bool:
        """Whether its file is the one that was committed, to the byte."""
        path = f"{table}/{self.name}"
        return self._files.is_sound(path, _columns(table), self._seals.get(table, ""))

    def inspect(self, table: str) -> pa.Table | None:
        """Read a table's file, and note how it differs from the record."""
        holders, rows = self.holders(table), None
        try:
            rows = self._files.read_table(f"{table}/{self.name}", required=_columns(table))
        except Damaged as error:
            self.unreadable |= set() if error.missing else {table}
        found = set() if rows is None else set(pc.unique(rows["member"]).to_pylist())
        self.lost[table], self.uncommitted[table] = holders - found, found - holders
        for member in holders & found:
            stated = self.rows[member].get("fingerprint", {}).get(table)
            if stated and stated != fingerprint({table: only(rows, [member])})[table]:
                self.lost[table].add(member)
        return rows

    def commit(self, rows: list[Row], tables: dict[str, pa.Table]) -> None:
        """Add trained members. Rows that are lost or uncommitted go, since training repeats."""
        for row in rows:
            stored = self.rows.get(row["member"])
            if not has(stored, ()):
                self.rows[row["member"]] = {**row, "measurements": []}
            elif row["state"] == "diverged":
                # The member diverged when it was retrained for a new measurement.
                assert stored is not None
                stored.update(state="diverged", reason=row["reason"])
        for table, fresh in tables.items():
            kept = self._committed(table)
            offered = [row["member"] for row in rows if table in row["measurements"]]
            if new := set(offered) - self.holders(table):
                self._write(table, [*kept, only(fresh, new)])
                for member in new:
                    row = self.rows[member]
                    row["measurements"] = sorted([*row["measurements"], table])
        self._write_record()

    def commit_recorded(self, rows: list[Row], tables: dict[str, pa.Table]) -> None:
        """Add recorded members. Other rows stay, and whatever is written over is set aside."""
        new = {row["member"] for row in rows}
        if "members" in self.unreadable:
            self._files.set_aside(f"members/{self.name}")
        if new & self.rows.keys():  # Their old rows are no longer vouched for, even after a kill.
            self.rows = {member: row for member, row in self.rows.items() if member not in new}
            self.sizes = dict.fromkeys(self.sizes, _UNSETTLED)
            self._write_record()
        for table, fresh in tables.items():
            found, fresh = self.inspect(table), only(fresh, new)
            over = new & self.uncommitted[table]
            if table in self.unreadable or (over and only(found, over) != only(fresh, over)):
                self._files.set_aside(f"{table}/{self.name}")
            others = (self.holders(table) | self.uncommitted[table]) - new
            self._write(table, [fresh] if found is None else [only(found, others), fresh])
            if self.lost[table] or self.uncommitted[table] - new:
                self.sizes[table] = _UNSETTLED
        self.rows |= {row["member"]: row for row in rows}
        self._write_record()

    def repair(self, tables: Collection[str]) -> None:
        """Leave these tables with only what is committed and sound. For trained members alone."""
        for table in tables:
            if kept := self._committed(table):
                self._write(table, kept)
            else:
                self._files.delete(f"{table}/{self.name}")
                self.sizes.pop(table, None)
        if self.rows:
            self._write_record()
        else:
            self._files.delete(f"members/{self.name}")

    def align(self, table: str, schema: pa.Schema) -> None:
        """Store a table's file under its folder's schema. Its rows stay as they are."""
        if (found := self.inspect(table)) is not None:
            self._write(table, [aligned(found, schema)])
            if self.lost[table] or self.uncommitted[table]:
                self.sizes[table] = _UNSETTLED
            if self.rows:
                self._write_record()

    def _committed(self, table: str) -> list[pa.Table]:
        """The rows to keep, if any. The record forgets those that are lost."""
        found = self.inspect(table)
        for member in self.lost[table]:
            self.rows[member]["measurements"].remove(table)
        return [only(found, holders)] if (holders := self.holders(table)) else []

    def _write(self, table: str, parts: list[pa.Table]) -> None:
        path, merged = f"{table}/{self.name}", stacked(parts)
        if pc.any(pc.less(merged["member"][1:], merged["member"][:-1])).as_py():
            merged = merged.sort_by("member")
        self.sizes[table], self._seals[table] = self._files.write_table(path, merged)

    def _read_record(self) -> None:
        path = f"members/{self.name}"
        table = self._files.read_table(path, required=SCHEMAS["members"].names)
        try:
            rows = {row["member"]: row for row in table.to_pylist()}
            sizes = json.loads(table.schema.metadata[b"sizes"])
            seals = dict(json.loads(table.schema.metadata.get(b"seals", "{}")))
            for member, hashes in json.loads(table.schema.metadata.get(b"fingerprints", "[]")):
                rows[member]["fingerprint"] = hashes
            named = {*sizes, *(each for row in rows.values() for each in row["measurements"])}
            ours = all(file_name(row["condition"], m) == self.name for m, row in rows.items())
            if not (ours and all(map(TABLE.fullmatch, named))):
                raise ValueError("it names a member or a table that can't be here")
        except (ValueError, KeyError, TypeError) as error:
            raise self._files.damaged(path, "it isn't a commit record") from error
        self.rows, self.sizes, self._seals = rows, sizes, seals

    def _write_record(self) -> None:
        rows = [row for _, row in sorted(self.rows.items())]
        metadata = {"sizes": json.dumps(self.sizes, sort_keys=True)}
        metadata["seals"] = json.dumps(self._seals, sort_keys=True)
        if hashes := [(row["member"], row["fingerprint"]) for row in rows if "fingerprint" in row]:
            metadata["fingerprints"] = json.dumps(hashes, sort_keys=True)
        table = from_rows("members", rows).replace_schema_metadata(metadata)
        self._files.write_table(f"members/{self.name}", table)


def _columns(table: str) -> list[str]:
    """Those that any file of the table has."""
    return SCHEMAS[table].names if table in SCHEMAS else ["member"]
