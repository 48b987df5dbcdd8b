"""The commit of trained members. A member is stored once, or not at all.

Members 0-9 of a condition share one file in each table, as do 10-19, and so on. Their file in
`members` is the commit record. It is written last, and lists each member's measurements and each
file's size and checksum. Rows that it doesn't list are never read: they were left by a commit that
was interrupted, or their record hasn't been copied yet.

Trained members can be trained again, so a commit drops whatever is unlisted or damaged. Recorded
members can't, and recorded.py commits them under the same records.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pcbias._conditions.user_code.code import short_name
from pcbias._store import parquet
from pcbias._store.descriptions import ID
from pcbias._store.files import Damaged, Files, encoded
from pcbias._store.inventory import has
from pcbias._store.schemas import SCHEMAS, BlockResults, Row, from_rows, stacked

PER_FILE = 10  # Members.
FILE_NAME = re.compile(rf"{ID}-(\d{{4}})0-(\1)9\.parquet")
TABLE_NAME = re.compile(r"\w[\w@.-]*")  # It names a folder, so it can't hold a path.
_FINGERPRINTED = {"accessibility": "confidence", "curves": "loss", "predictions": "correct"}
_UNKNOWN_SIZE = -1  # No file has it, so even a quick check reads the file.


def commit_trained(files: Files, results: BlockResults) -> int:
    """Add the members and measurements that are new. Hold the lock. Counts those that gained."""
    gained: set[int] = set()
    rows = {row["member"]: row | {"condition": results.condition} for row in results.members}
    for name, members in by_file(results.condition, rows).items():
        record = CommitRecord(files, name)
        for member in members:
            stored = record.rows.get(member)
            if stored is None or not has(stored, ()):  # It is new, or it failed last time.
                record.rows[member] = rows[member] | {"measurements": []}
                gained |= {member} if has(rows[member], ()) else set()
            elif rows[member]["state"] == "diverged":  # When trained again for a new measurement.
                stored.update(state="diverged", reason=rows[member]["reason"])
        for table in (*results.tables, *results.encoded):
            kept = _committed_rows(record, table)
            offered = {member for member in members if table in rows[member]["measurements"]}
            if new := offered - record.listed(table):
                content = results.encoded.get(table, {}).get(name)
                if content and not kept:
                    record.write_table(table, content)
                else:
                    fresh = parquet.decode(content) if content else results.tables[table]
                    record.write_table(table, [*kept, rows_of(fresh, new)])
                gained |= new
                for row in (record.rows[member] for member in new):
                    row["measurements"] = sorted([*row["measurements"], table])
        record.write()
    return len(gained)


def with_files(results: BlockResults, ensemble: int) -> BlockResults:
    """The same results, with the built-in tables as files. A user's may yet gain columns.

    A block that shares its file with others of the `ensemble`'s members is left as it is.
    """
    if len(results.members) < min(PER_FILE, ensemble):
        return results
    members = [row["member"] for row in results.members if row["measurements"]]
    ours = [table for table in results.tables if short_name(table) == table]
    files = {
        table: {
            name: encoded(table, _by_member(rows_of(results.tables[table], own)))
            for name, own in by_file(results.condition, members).items()
        }
        for table in ours
    }
    rest = {table: rows for table, rows in results.tables.items() if table not in files}
    return BlockResults(results.condition, results.members, rest, files)


def _by_member(rows: pa.Table) -> pa.Table:
    in_order = not pc.any(pc.less(rows["member"][1:], rows["member"][:-1])).as_py()
    return rows if in_order else rows.sort_by("member")


def repair_trained(record: "CommitRecord", tables: Collection[str]) -> None:
    """Leave only sound, committed rows in these tables' files. Hold the lock."""
    for table in tables:
        if kept := _committed_rows(record, table):
            record.write_table(table, kept)
        else:
            record.delete(table)
    if record.rows:
        record.write()
    else:
        record.delete("members")


def _committed_rows(record: "CommitRecord", table: str) -> list[pa.Table]:
    """The rows to keep, if any. The record stops listing those that are lost."""
    found = record.inspect(table)
    for member in record.lost[table]:
        record.rows[member]["measurements"].remove(table)
    return [rows_of(found, listed)] if (listed := record.listed(table)) else []


class CommitRecord:
    """One file of `members`, and the files of the same name in the other tables.

    A recorded member's row also has a `fingerprint`, which ties its tables to one run.
    """

    def __init__(self, files: Files, name: str, found: Any = None) -> None:
        """`found` is what `parse_record` gave or raised, if it has been called already."""
        self._files, self.name = files, name
        self.condition = name.partition("-")[0]
        self.rows: dict[int, Row] = {}  # By member.
        self.sizes: dict[str, int] = {}  # By table.
        self._checksums: dict[str, str] = {}
        self.unreadable: set[str] = set()  # The tables, `members` too, whose file is damaged.
        # `inspect` fills these in, by table: the members that are listed but whose rows are gone,
        # and those that have rows but aren't listed.
        self.lost: dict[str, set[int]] = {}
        self.uncommitted: dict[str, set[int]] = {}
        try:
            found = found or parse_record(files, name)
        except Damaged as error:
            found = error
        if isinstance(found, Damaged):
            self.unreadable |= set() if found.missing else {"members"}
        else:
            rows, self.sizes, self._checksums = found[0], dict(found[1]), dict(found[2])
            self.rows = {r["member"]: r | {"measurements": [*r["measurements"]]} for r in rows}

    def path(self, table: str) -> str:
        return f"{table}/{self.name}"

    def listed(self, table: str) -> set[int]:
        """The members whose rows of this table have been committed."""
        return {member for member, row in self.rows.items() if table in row["measurements"]}

    def surviving(self) -> dict[int, Row]:
        """Its rows, without the measurements that `inspect` has found to be lost."""

        def kept(member: int) -> list[str]:
            tables = self.rows[member]["measurements"]
            return [table for table in tables if member not in self.lost.get(table, ())]

        return {member: row | {"measurements": kept(member)} for member, row in self.rows.items()}

    def is_sound(self, table: str) -> bool:
        """Whether a table's file is the one that was committed, to the byte."""
        checksum = self._checksums.get(table, "")
        return self._files.is_sound(self.path(table), _required_columns(table), checksum)

    def inspect(self, table: str) -> pa.Table | None:
        """Read a table's file, and note how it differs from the record."""
        listed, rows = self.listed(table), None
        try:
            rows = self._files.read_table(self.path(table), required=_required_columns(table))
        except Damaged as error:
            self.unreadable |= set() if error.missing else {table}
        found = set() if rows is None else set(pc.unique(rows["member"]).to_pylist())
        self.lost[table], self.uncommitted[table] = listed - found, found - listed
        for member in listed & found:
            stated = self.rows[member].get("fingerprint", {}).get(table)
            if stated and stated != fingerprint({table: rows_of(rows, [member])})[table]:
                self.lost[table].add(member)
        return rows

    def write_table(self, table: str, parts: list[pa.Table] | bytes) -> None:
        """Replace a table's file. Its new rows count only once the record is written."""
        rows = parts if isinstance(parts, bytes) else _by_member(stacked(parts))
        self.sizes[table], self._checksums[table] = self._files.write_table(self.path(table), rows)

    def distrust(self, table: str) -> None:
        """Make every later check read a table's file, since its rows differ from the record."""
        self.sizes[table] = _UNKNOWN_SIZE

    def delete(self, table: str) -> None:
        self._files.delete(self.path(table))
        self.sizes.pop(table, None)

    def write(self) -> None:
        rows = [row for _, row in sorted(self.rows.items())]
        metadata = {"sizes": json.dumps(self.sizes, sort_keys=True)}
        metadata["seals"] = json.dumps(self._checksums, sort_keys=True)
        if hashes := [(row["member"], row["fingerprint"]) for row in rows if "fingerprint" in row]:
            metadata["fingerprints"] = json.dumps(hashes, sort_keys=True)
        table = from_rows("members", rows).replace_schema_metadata(metadata)
        self._files.write_table(self.path("members"), table)


def parse_record(files: Files, name: str) -> list[Any]:
    """A commit record's rows, and by table the sizes and the checksums of its files."""
    table = files.read_table(path := f"members/{name}", required=SCHEMAS["members"].names)
    try:
        rows, metadata = {r["member"]: r for r in table.to_pylist()}, table.schema.metadata
        sizes, checksums = json.loads(metadata[b"sizes"]), dict(json.loads(metadata[b"seals"]))
        for member, hashes in json.loads(metadata.get(b"fingerprints", "[]")):
            rows[member]["fingerprint"] = hashes
        named = {*sizes, *(each for row in rows.values() for each in row["measurements"])}
        ours = all(file_name(row["condition"], m) == name for m, row in rows.items())
        if not (ours and all(map(TABLE_NAME.fullmatch, named))):
            raise ValueError("it names a member or a table that can't be here")
    except (ValueError, KeyError, TypeError) as error:
        raise files.damaged(path, "it isn't a commit record") from error
    return [list(rows.values()), dict(sizes), checksums]


def file_name(condition: str, member: int) -> str:
    start = member - member % PER_FILE
    return f"{condition}-{start:05d}-{start + PER_FILE - 1:05d}.parquet"


def by_file(condition: str, members: Iterable[int]) -> dict[str, list[int]]:
    """The members that each file name holds."""
    groups = defaultdict(list)
    for member in members:
        groups[file_name(condition, member)].append(member)
    return groups


def rows_of(table: pa.Table, members: Collection[int]) -> pa.Table:
    wanted = pc.is_in(table["member"], pa.array(list(members), pa.int32()))
    return table if pc.all(wanted).as_py() else table.filter(wanted)


def fingerprint(tables: dict[str, pa.Table]) -> dict[str, str]:
    """A hash of one member's rows in each learning table, whatever the member's number."""
    hashes = {}
    for table in sorted(tables.keys() & _FINGERPRINTED.keys()):
        values = tables[table][_FINGERPRINTED[table]]
        array = (pc.list_flatten(values) if table == "predictions" else values).to_numpy()
        hashes[table] = hashlib.sha256(array.tobytes()).hexdigest()[:16]
    return hashes


def _required_columns(table: str) -> list[str]:
    return SCHEMAS[table].names if table in SCHEMAS else ["member"]
