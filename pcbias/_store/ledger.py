"""The commit rules: a member is stored once, or not at all.

Members 0-9 of a condition share one file in each table, as do 10-19, and so on. Their file in
`members` is the commit record. It is written last, and gives each member's measurements and the
size of each file. Rows that it doesn't vouch for are never read. They are leftovers of an
interrupted commit, or their record hasn't been copied yet.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import pyarrow as pa

from pcbias._conditions.models import RECORDED
from pcbias._conditions.user_code.code import short_name
from pcbias._store.columns import own_schema
from pcbias._store.descriptions import read_small
from pcbias._store.files import Damaged, Files
from pcbias._store.index import Index
from pcbias._store.inventory import Inventory, Row, has
from pcbias._store.ranges import NAME, Range, file_name, fingerprinted, only
from pcbias._store.recorded import Placed, RecordedEnsemble
from pcbias._store.schemas import BlockResults, common_schema

__all__ = ["Inventory", "Ledger", "Row", "file_name", "has"]


class Ledger:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._firsts: dict[str, tuple[str, pa.Schema]] = {}  # By table, as last seen.

    def commit(self, results: BlockResults) -> None:
        """Add what is new in `results`. What is stored already stays as it is."""
        ranges: dict[str, list[Row]] = defaultdict(list)
        for row in results.members:
            name = file_name(results.condition, row["member"])
            ranges[name].append({**row, "condition": results.condition})
        with self._files.locked():
            if not self._is_recorded(results.condition):
                for name, rows in ranges.items():
                    with self._first_files_widest(name, results.tables):
                        Range(self._files, name).commit(rows, results.tables)
                return
            ensemble = RecordedEnsemble(self._files, results.condition)
            for rows in ranges.values():
                if new := [row for row in rows if not ensemble.holds(row["member"])]:
                    ensemble.add([fingerprinted(r, results.tables) for r in new], results.tables)

    def align(self, tables: Iterable[str]) -> None:
        """Give all the files of each user's measurement one schema, which strict readers need.

        It reads them all, so it is done once, at the end of a run.
        """
        for table in filter(is_users, tables):
            with self._files.locked():
                stored = self._schemas(table, self._names(table))
                schema = common_schema(map(own_schema, stored.values()))
                for name in (name for name in stored if stored[name] != schema):
                    Range(self._files, name).align(table, schema)

    def add_recorded(self, results: BlockResults, member: int | None = None) -> Placed:
        """Store one recorded run, unless it is there: as `member` if that is free.

        Its cost doesn't grow with the store. The number that `results` has is ignored.
        """
        (row,) = results.members
        with self._files.locked():
            ensemble = RecordedEnsemble(self._files, results.condition)
            return ensemble.place(row, results.tables, member)

    def holds_recorded(self, condition: str, member: int) -> bool:
        """Whether it is stored whole. One whose files are damaged can be recorded again."""
        return RecordedEnsemble(self._files, condition).holds(member)

    def read(
        self, table: str, condition: str, members: list[int], columns: list[str] | None = None
    ) -> Iterator[pa.Table]:
        """These members' rows in order, a file at a time, so that memory stays bounded."""
        ranges: dict[str, list[int]] = defaultdict(list)
        for member in members:
            ranges[file_name(condition, member)].append(member)
        for name, own in ranges.items():
            yield only(self._files.read_table(f"{table}/{name}", columns), own)

    @contextlib.contextmanager
    def _first_files_widest(self, name: str, tables: dict[str, pa.Table]) -> Iterator[None]:
        """Wraps a commit to one range, since pandas drops the columns that a first file lacks."""
        wanted = {}
        for table in filter(is_users, tables):
            first, schema = self._firsts.get(table, (name, pa.schema([])))
            if name <= first or common_schema([schema, tables[table].schema]) != schema:
                stored = self._schemas(table, self._names(table)[:1])
                wanted[table] = common_schema([*stored.values(), tables[table].schema])
        yield
        for table, schema in wanted.items():
            for first, found in self._schemas(table, self._names(table)[:1]).items():
                self._firsts[table] = first, (widest := common_schema([found, schema]))
                if widest != found:
                    Range(self._files, first).align(table, widest)

    def _names(self, table: str) -> list[str]:
        return sorted(filter(NAME.fullmatch, self._files.sizes(table)))

    def _schemas(self, table: str, names: list[str]) -> dict[str, pa.Schema]:
        """Of those files that are sound, as outside readers see them."""

        def read(name: str) -> pa.Schema | None:
            with contextlib.suppress(Damaged), self._files.parquet(f"{table}/{name}") as file:
                return file.schema_arrow
            return None

        found = zip(names, self._files.each(read, names), strict=True)
        return {name: schema for name, schema in found if schema is not None}

    def _is_recorded(self, condition: str) -> bool:
        with contextlib.suppress(Damaged):
            row = read_small(self._files, f"conditions/{condition}.parquet")
            return row["model"][0].as_py().startswith(RECORDED)
        return Index(self._files, condition).exists()


def is_users(table: str) -> bool:
    """Whether it is a user's measurement. Only those have columns that may differ by condition."""
    return short_name(table) != table
