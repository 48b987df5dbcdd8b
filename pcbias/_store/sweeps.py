"""The `sweeps` table. A sweep's rows follow from its runs, which are in its file's metadata.

A new run replaces the runs that its store knows of. Runs in two stores know nothing of each other,
so both are the latest once the stores are collected. Collecting takes the union of the runs, which
is the same in any order.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from pcbias._conditions.catalogue import without_version
from pcbias._conditions.condition import digest
from pcbias._store.descriptions import now_after, path_of, read_small
from pcbias._store.files import Damaged, Files
from pcbias._store.schemas import Row, from_rows

RUNS = b"runs"  # The key in the metadata.


class _Request(NamedTuple):
    condition: str
    members: int  # 0 for a Recorder, which asks for no number.
    measurements: list[str]


@dataclass(frozen=True)
class Run:
    id: str
    time: int
    analysis: str
    replaces: list[str]
    asks: list[_Request]

    @classmethod
    def of(cls, id: str, time: int, rows: list[Row], replaces: list[str]) -> "Run":
        asks = [_Request(r["condition"], r["members"], list(r["measurements"])) for r in rows]
        return cls(id, time, rows[0]["analysis"], replaces, asks)


def add_run(files: Files, sweep: str, rows: list[Row]) -> None:
    """Record what a run asks for, unless it only repeats the last. Hold the lock."""
    before = _read(files, sweep)
    latest, when = _latest(before), now_after(*(run.time for run in before))
    new = Run.of(digest({"time": when, "rows": rows}), when, rows, [run.id for run in latest])
    trained = [run for run in latest if any(ask.members for ask in run.asks)]
    if len(trained) > 1 or _rows(sweep, [*before, new]) != _rows(sweep, before):
        _write(files, sweep, before, [*before, new])


def merge_runs(source: Files, target: Files, sweep: str) -> None:
    """Hold the target's lock."""
    before = _read(target, sweep)
    both = sorted([*before, *_read(source, sweep)], key=_order)
    runs = sorted({run.id: run for run in both}.values(), key=_order)
    if runs != before:
        _write(target, sweep, before, runs)


def table_of(sweep: str, runs: list[Run]) -> pa.Table:
    rows = _rows(sweep, runs)
    places = {row["condition"]: i for i, row in enumerate(rows)}
    packed = [vars(run) | {"asks": list(_packed(run.asks, places))} for run in runs]
    return from_rows("sweeps", rows).replace_schema_metadata({RUNS: json.dumps(packed)})


def _rows(sweep: str, runs: list[Run]) -> list[Row]:
    """In the order that the conditions were first asked for."""
    last = {ask.condition: ask for run in runs for ask in run.asks}
    latest: dict[str, list[_Request]] = defaultdict(list)
    for ask in (ask for run in _latest(runs) for ask in run.asks):
        latest[ask.condition].append(ask)
    rows = []
    for id, ask in last.items():
        asks = latest.get(id, [ask])
        rows.append(
            {
                "sweep": sweep,
                "condition": id,
                "members": max(each.members for each in asks),
                "measurements": _measurements(asks),
                "analysis": runs[-1].analysis,
                "latest": id in latest or not ask.members,  # All a Recorder's configs are latest.
            }
        )
    return rows


def _measurements(asks: list[_Request]) -> list[str]:
    """The tables of them all. Where several name one measurement, the newest gives its version."""
    return list({without_version(t): t for ask in asks for t in ask.measurements}.values())


def _latest(runs: list[Run]) -> list[Run]:
    replaced = {id for run in runs for id in run.replaces}
    return [run for run in runs if run.id not in replaced]


def _order(run: Run) -> tuple[int, str]:
    return run.time, run.id


def _read(files: Files, sweep: str) -> list[Run]:
    """Empty if the file is missing or damaged."""
    try:
        table = read_small(files, "sweeps", sweep)
        packed, rows = json.loads(table.schema.metadata[RUNS]), table.to_pylist()
        return [Run(**run | {"asks": list(_unpacked(run["asks"], rows))}) for run in packed]
    except (Damaged, ValueError, LookupError, TypeError):
        return []


def _write(files: Files, sweep: str, before: list[Run], runs: list[Run]) -> None:
    path = path_of("sweeps", sweep)
    if not before and files.exists(path):
        files.set_aside(path)  # It is damaged, and may list conditions that these runs don't.
    files.write_table(path, table_of(sweep, runs))


_Packed = tuple[int, list[str], list[int]]  # Members, measurements, and the rows that ask for them.


def _packed(asks: list[_Request], places: dict[str, int]) -> Iterator[_Packed]:
    for same, group in itertools.groupby(asks, lambda ask: (ask.members, ask.measurements)):
        yield *same, [places[ask.condition] for ask in group]


def _unpacked(packed: Iterable[_Packed], rows: list[Row]) -> Iterator[_Request]:
    for members, measurements, places in packed:
        yield from (_Request(rows[i]["condition"], members, measurements) for i in places)
