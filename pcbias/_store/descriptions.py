"""The files that describe sweeps, conditions and data: their names, and what each one needs."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

import pyarrow as pa

from pcbias._conditions.settings import BY_CHANNEL, NO_DATA_ID, RULES
from pcbias._data.dataset import is_image
from pcbias._data.spectrum import CENTRED, UNCENTRED, stored_name
from pcbias._store.files import Damaged, Files
from pcbias._store.inventory import Row
from pcbias._store.schemas import SCHEMAS

# The tables that are small enough for every survey to read, and the column that names each file.
SMALL = {"conditions": "condition", "datasets": "data_id", "sweeps": "sweep"}
_ID, _SWEEP = "[0-9a-f]{16}", "[A-Za-z0-9][A-Za-z0-9_.-]*"
_STEMS = {
    "sweeps": _SWEEP,
    "spectra": f"{_ID}-({CENTRED}|{UNCENTRED})(-({'|'.join(RULES['standardise'].choices)}))?",
    "assessments": f"{_SWEEP}-({_ID}|{NO_DATA_ID})",
}


class Misplaced(Damaged):
    """A sound Parquet file, whose rows aren't those that its name calls for."""


def is_ours(table: str, name: str) -> bool:
    """Whether pcbias could have given a file this name."""
    return bool(re.fullmatch(rf"{_STEMS.get(table, _ID)}\.parquet", name))


def read_small(files: Files, path: str) -> pa.Table:
    table, stem = path.partition("/")[0], PurePosixPath(path).stem
    rows = files.read_table(path)
    # A condition's row from an earlier release lacks the newer settings.
    wanted = ["condition", "dataset", "data_id", "model"] if table == "conditions" else None
    complete = set(wanted or SCHEMAS[table].names) <= set(rows.column_names)
    if not complete or set(rows[SMALL[table]].to_pylist()) != {stem}:
        raise Misplaced(f"{files.where(path)} doesn't describe {stem}.", path)
    return rows


def subject(path: str) -> str:
    """The id of the condition or the data that a file describes."""
    return [NO_DATA_ID, *re.findall(_ID, path)][-1]


def is_sound(files: Files, path: str, thorough: bool = True) -> bool:
    if (table := path.partition("/")[0]) not in SMALL:
        return files.is_sound(path, SCHEMAS[table].names) if thorough else files.is_parquet(path)
    with contextlib.suppress(Damaged):
        read_small(files, path)
        return True
    return False


def needed_by(condition: Row, dataset: Row | None) -> Iterator[str]:
    """The files that are written before a condition's own."""
    if (data := condition["data_id"]) != NO_DATA_ID:
        yield from (f"{table}/{data}.parquet" for table in ("datasets", "examples"))
        for rule in {BY_CHANNEL, condition.get("standardise") or BY_CHANNEL}:
            for basis in (CENTRED, UNCENTRED):
                yield f"spectra/{data}-{stored_name(basis, rule)}.parquet"
    amplified = condition.get("amplify") not in (None, "none")
    if amplified and dataset and is_image(tuple(dataset["shape"])):
        yield f"samples/{condition['condition']}.parquet"
