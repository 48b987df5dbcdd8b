"""One condition's members as bytes, for a process that can't reach the store."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa

from pcbias._store import parquet
from pcbias._store.commit import by_file, rows_of
from pcbias._store.schemas import Row


class HasMembers(Protocol):
    """A `Store`, or a `Parcel`."""

    def read_members(
        self, table: str, condition: str, members: list[int], columns: list[str] | None = None
    ) -> Iterator[pa.Table]: ...


@dataclass(frozen=True)
class Parcel:
    rows: dict[int, Row]  # Of the table `members`.
    contents: dict[str, bytes]  # By path.
    # A condition's statistics read its predictions three times, and decoding is most of that.
    _decoded: dict[tuple[str, ...], pa.Table] = field(default_factory=dict)

    def read_members(
        self, table: str, condition: str, members: list[int], columns: list[str] | None = None
    ) -> Iterator[pa.Table]:
        for name, own in by_file(condition, members).items():
            path = f"{table}/{name}"
            if (key := (path, *(columns or ()))) not in self._decoded:
                self._decoded[key] = parquet.decode(self.contents[path], columns)
            yield rows_of(self._decoded[key], own)
