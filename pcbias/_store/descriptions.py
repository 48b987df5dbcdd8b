"""The files of the tables that have no rows by member: their names, checks and dates.

Each file describes one sweep, run, condition or dataset, and is named for it. It is written whole,
and needs no commit record.
"""

import contextlib
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

import pyarrow as pa

from pcbias._conditions.condition import BY_CHANNEL, NO_DATA_ID, SETTINGS
from pcbias._data.dataset import is_image
from pcbias._data.spectrum import CENTRED, UNCENTRED, stored_name
from pcbias._data.transforms import of_inputs
from pcbias._store.conditions import condition_of
from pcbias._store.files import Damaged, Entry, Files
from pcbias._store.memo import Memo
from pcbias._store.schemas import SCHEMAS, Row

# The tables that are small enough for every check to read, and the column that names each file.
SMALL = {"conditions": "condition", "datasets": "data_id", "sweeps": "sweep"}
# The tables whose content can change under one file name, as a user's names and code do.
# A file's metadata says when it was made, so that `collect` can keep the newer.
DATED = "assessments", "runs", "groups", "datasets", "conditions"

ID = "[0-9a-f]{16}"
_SWEEP = "[A-Za-z0-9][A-Za-z0-9_.-]*"
_STEMS = {
    "sweeps": _SWEEP,
    "spectra": f"{ID}-({CENTRED}|{UNCENTRED})(-({'|'.join(SETTINGS['standardise'].choices)}))?",
    "assessments": f"{_SWEEP}-{ID}",
}
_MADE = b"made"


class Misplaced(Damaged):
    """A sound Parquet file that lacks its table's columns, or describes something else."""


def path_of(table: str, id: str) -> str:
    return f"{table}/{id}.parquet"


def spectrum_id(data_id: str, basis: str) -> str:
    return f"{data_id}-{basis}"


def assessment_id(sweep: str, data_id: str) -> str:
    return f"{sweep}-{data_id}"


def is_ours(table: str, name: str) -> bool:
    """Whether pcbias could have given a file this name."""
    return bool(re.fullmatch(rf"{_STEMS.get(table, ID)}\.parquet", name))


def listing(files: Files, table: str) -> dict[str, Entry]:
    return {name: e for name, e in sorted(files.entries(table).items()) if is_ours(table, name)}


def stored_ids(files: Files, table: str) -> list[str]:
    return [name.removesuffix(".parquet") for name in listing(files, table)]


def ids_for(table: str, conditions: Iterable[Row]) -> list[str]:
    """The ids of a table's files that would describe these conditions, or their data."""
    rows = list(conditions)
    if table != "spectra":
        key = "condition" if "condition" in SCHEMAS[table].names else "data_id"
        return list(dict.fromkeys(row[key] for row in rows))
    rules = sorted({BY_CHANNEL, *(row["standardise"] or BY_CHANNEL for row in rows)})
    bases = [stored_name(basis, rule) for rule in rules for basis in (CENTRED, UNCENTRED)]
    return [spectrum_id(id, basis) for id in ids_for("datasets", rows) for basis in bases]


def needed_by(condition: Row, dataset: Row | None) -> Iterator[str]:
    """The files that are written before a condition's own."""
    tables = ["datasets", "examples", "spectra"] if condition["data_id"] != NO_DATA_ID else []
    images = dataset and is_image(tuple(dataset["shape"]))
    if images and any(call.part.pictured for call in of_inputs(condition_of(condition))):
        tables.append("samples")
    return (path_of(table, id) for table in tables for id in ids_for(table, [condition]))


def read_small(files: Files, table: str, id: str) -> pa.Table:
    rows = files.read_table(path := path_of(table, id))
    complete = set(SCHEMAS[table].names) <= set(rows.column_names)
    if not complete or set(rows[SMALL[table]].to_pylist()) != {id}:
        raise Misplaced(f"{files.where(path)} doesn't describe {id}.", path)
    return rows


def rows_of_each(
    files: Files,
    memo: Memo,
    table: str,
    listed: Mapping[str, Entry],
    verify: Callable[[str], bool] = lambda _: False,
) -> tuple[list[Row], list[Damaged]]:
    """The rows of the listed files of a small table, and the errors of those that aren't sound."""

    def parse(name: str) -> list[Row]:
        return read_small(files, table, name.removesuffix(".parquet")).to_pylist()

    found = memo.small_files(table, listed, parse, verify)
    errors = [each for each in found.values() if isinstance(each, Damaged)]
    return [row for rows in found.values() if not isinstance(rows, Damaged) for row in rows], errors


def is_sound(files: Files, table: str, id: str, thorough: bool = True) -> bool:
    """Unless the check is thorough, only the end of a large file is read."""
    if table not in SMALL:
        path = path_of(table, id)
        return files.is_sound(path, SCHEMAS[table].names) if thorough else files.is_parquet(path)
    with contextlib.suppress(Damaged):
        read_small(files, table, id)
        return True
    return False


def date_of(table: pa.Table) -> int | None:
    """When its content was made, in nanoseconds since 1970. A copy keeps its original's date."""
    with contextlib.suppress(KeyError, ValueError):
        return int((table.schema.metadata or {})[_MADE])
    return None


def dated(table: pa.Table, when: int) -> pa.Table:
    return table.replace_schema_metadata((table.schema.metadata or {}) | {_MADE: str(when)})


def now_after(*earlier: int) -> int:
    """The time now, or just after these if another machine's clock is fast."""
    return max(time.time_ns(), 1 + max(earlier, default=0))
