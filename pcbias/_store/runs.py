"""The runs of a sweep, from which its rows of `sweeps` follow. They are in that file's metadata.

A run replaces the runs that its store knew of. Runs in two stores know nothing of each other, so
both are the latest once the stores are collected. Collecting takes the union of the runs, which is
the same in any order.
"""

import contextlib
import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from pcbias._conditions.settings import digest
from pcbias._conditions.user_code.code import short_name
from pcbias._store import ages
from pcbias._store.descriptions import read_small
from pcbias._store.files import Damaged, Files
from pcbias._store.inventory import Row
from pcbias._store.schemas import from_rows

_RUNS = b"runs"


class _Ask(NamedTuple):
    condition: str
    members: int  # A Recorder asks for no number. All its configs count as the latest run's.
    measurements: list[str]


@dataclass(frozen=True)
class _Run:
    id: str
    time: int
    analysis: str
    replaces: list[str]
    asks: list[_Ask]


class Runs:
    """One sweep's, as its file has them. To add to them, hold the lock from making this."""

    def __init__(self, files: Files, sweep: str) -> None:
        self._files, self._sweep, self._path = files, sweep, f"sweeps/{sweep}.parquet"
        self._runs: list[_Run] = []
        with contextlib.suppress(Damaged):  # The survey names it.
            self._runs = self._read(read_small(files, self._path))

    def add(self, rows: list[Row]) -> None:
        """A new run, unless it only repeats the last."""
        current, when = self._current(self._runs), ages.after(*(run.time for run in self._runs))
        replaced = [run.id for run in current]
        runs = [*self._runs, _run(digest({"time": when, "rows": rows}), when, rows, replaced)]
        trained = [run for run in current if any(ask.members for ask in run.asks)]
        if len(trained) > 1 or self._rows(runs) != self._rows(self._runs):
            self._write(runs)

    def merge(self, other: "Runs") -> None:
        both = sorted([*self._runs, *other._runs], key=_order)
        runs = sorted({run.id: run for run in both}.values(), key=_order)
        if runs != self._runs:
            self._write(runs)

    @staticmethod
    def _current(runs: list[_Run]) -> list[_Run]:
        replaced = {id for run in runs for id in run.replaces}
        return [run for run in runs if run.id not in replaced]

    def _rows(self, runs: list[_Run]) -> list[Row]:
        """In the order that the conditions were first asked for."""
        last = {ask.condition: ask for run in runs for ask in run.asks}
        latest: dict[str, list[_Ask]] = defaultdict(list)
        for ask in (ask for run in self._current(runs) for ask in run.asks):
            latest[ask.condition].append(ask)
        rows = []
        for id, ask in last.items():
            asks = latest.get(id, [ask])
            # Of two versions of a user's measurement, the newer.
            tables = {short_name(table): table for each in asks for table in each.measurements}
            rows.append(
                {
                    "sweep": self._sweep,
                    "condition": id,
                    "members": max(each.members for each in asks),
                    "measurements": list(tables.values()),
                    "analysis": runs[-1].analysis,
                    "latest": id in latest or not ask.members,
                }
            )
        return rows

    def _write(self, runs: list[_Run]) -> None:
        if not self._runs and self._files.exists(self._path):
            self._files.set_aside(self._path)  # It may list conditions that these runs don't.
        rows = self._rows(runs)
        places = {row["condition"]: i for i, row in enumerate(rows)}
        packed = [vars(run) | {"asks": list(_packed(run.asks, places))} for run in runs]
        table = from_rows("sweeps", rows).replace_schema_metadata({_RUNS: json.dumps(packed)})
        self._files.write_table(self._path, table)
        self._runs = runs

    def _read(self, table: pa.Table) -> list[_Run]:
        rows = table.to_pylist()
        with contextlib.suppress(ValueError, LookupError, TypeError):
            packed = json.loads(table.schema.metadata[_RUNS])
            runs = [_Run(**run | {"asks": list(_unpacked(run["asks"], rows))}) for run in packed]
            if self._rows(runs) == rows:
                return runs
        # The rows alone tell of two runs: all the earlier ones together, and the latest.
        id, when = digest({"rows": rows}), ages.made(self._files, self._path, table)
        earlier = _run(f"before {id}", when - 1, rows, [])
        latest = [row for row in rows if row["latest"]]
        return [earlier, _run(id, when, latest or rows, [earlier.id])]


def _run(id: str, time: int, rows: list[Row], replaces: list[str]) -> _Run:
    asks = [_Ask(row["condition"], row["members"], list(row["measurements"])) for row in rows]
    return _Run(id, time, rows[0]["analysis"], replaces, asks)


def _order(run: _Run) -> tuple[int, str]:
    return run.time, run.id


_Packed = tuple[int, list[str], list[int]]  # Members, measurements, and the rows that ask for them.


def _packed(asks: list[_Ask], places: dict[str, int]) -> Iterator[_Packed]:
    for same, group in itertools.groupby(asks, lambda ask: (ask.members, ask.measurements)):
        yield *same, [places[ask.condition] for ask in group]


def _unpacked(packed: Iterable[_Packed], rows: list[Row]) -> Iterator[_Ask]:
    for members, measurements, places in packed:
        yield from (_Ask(rows[i]["condition"], members, measurements) for i in places)
