"""Gives the files of a user's measurement one schema, though conditions may differ in its columns.

Strict readers need all of a folder's files to agree. pandas takes the schema of the first file, and
drops any other column. parquet.py keeps each file's own schema, which is what pcbias reads.
"""

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from pcbias._conditions.user_code.code import short_name
from pcbias._store.commit import FILE_NAME, CommitRecord, by_file
from pcbias._store.files import Damaged, Files
from pcbias._store.parquet import in_folder_schema, own_schema
from pcbias._store.schemas import BlockResults, common_schema


def is_users(table: str) -> bool:
    """Whether a table is named NAME@VERSION, as a user's measurement is."""
    return short_name(table) != table


def unify(files: Files, table: str) -> None:
    """Give all of a table's files one schema. Hold the lock."""
    stored = _schemas(files, table, _names(files, table))
    schema = common_schema(map(own_schema, stored.values()))
    for name in (name for name in stored if stored[name] != schema):
        _rewrite(files, table, name, schema)


class FirstFiles:
    """Keeps every column in each table's first file during a run, since `unify` reads them all."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._seen: dict[str, tuple[str, pa.Schema]] = {}  # By table: a name, and its schema.

    @contextlib.contextmanager
    def widened_for(self, results: BlockResults) -> Iterator[None]:
        """Wraps a commit, which may add columns, or replace the first file or precede it."""
        names = by_file(results.condition, (row["member"] for row in results.members))
        wanted = {}
        for table in filter(is_users, results.tables):
            new = results.tables[table].schema
            first, schema = self._seen.get(table, (min(names), pa.schema([])))
            if min(names) <= first or common_schema([schema, new]) != schema:
                wanted[table] = common_schema([*self._first(table).values(), new])
        yield
        for table, schema in wanted.items():
            for first, found in self._first(table).items():
                self._seen[table] = first, (widest := common_schema([found, schema]))
                if widest != found:
                    _rewrite(self._files, table, first, widest)

    def _first(self, table: str) -> dict[str, pa.Schema]:
        return _schemas(self._files, table, _names(self._files, table)[:1])


def _rewrite(files: Files, table: str, name: str, schema: pa.Schema) -> None:
    """Store a file in its folder's schema. Its rows stay as they are."""
    record = CommitRecord(files, name)
    if (found := record.inspect(table)) is not None:
        record.write_table(table, [in_folder_schema(found, schema)])
        if record.lost[table] or record.uncommitted[table]:
            record.distrust(table)
        if record.rows:
            record.write()


def _names(files: Files, table: str) -> list[str]:
    return sorted(filter(FILE_NAME.fullmatch, files.sizes(table)))


def _schemas(files: Files, table: str, names: list[str]) -> dict[str, pa.Schema]:
    """The schemas of those files that are sound, as other readers see them."""

    def read(name: str) -> pa.Schema | None:
        with contextlib.suppress(Damaged), files.open_table(f"{table}/{name}") as file:
            return file.schema_arrow
        return None

    found = zip(names, files.each(read, names), strict=True)
    return {name: schema for name, schema in found if schema is not None}
