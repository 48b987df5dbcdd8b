"""The commit rules: a member is stored once, or not at all.

Members 0-9 of a condition share one file in each table, as do 10-19, and so on. Their file in
`members` is the commit record. It is written last, and gives each member's measurements and the
size of each file. Rows that it doesn't vouch for are never read. They are leftovers of an
interrupted commit, or their record hasn't been copied yet.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from pcbias._spec.models import RECORDED
from pcbias._store.descriptions import read_small
from pcbias._store.files import Damaged, Files
from pcbias._store.index import Index
from pcbias._store.inventory import Inventory, Row, has
from pcbias._store.ranges import Range, file_name, fingerprinted, only
from pcbias._store.recorded import Placed, RecordedEnsemble
from pcbias._store.schemas import BlockResults

__all__ = ["Inventory", "Ledger", "Row", "file_name", "has"]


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
            if not self._is_recorded(results.condition):
                for name, rows in ranges.items():
                    Range(self._files, name).commit(rows, results.tables)
                return
            ensemble = RecordedEnsemble(self._files, results.condition)
            for rows in ranges.values():
                if new := [row for row in rows if not ensemble.holds(row["member"])]:
                    ensemble.add([fingerprinted(r, results.tables) for r in new], results.tables)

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

    def _is_recorded(self, condition: str) -> bool:
        with contextlib.suppress(Damaged):
            row = read_small(self._files, f"conditions/{condition}.parquet")
            return row["model"][0].as_py().startswith(RECORDED)
        return Index(self._files, condition).exists()
