"""The format's version, and all that pcbias knows of what earlier releases wrote.

An old file is brought up to date in memory as it is read, so the rest of the code knows one format.
That serves a store that can't be written to, and an old file that is restored into a newer store.

    What is lacking                           In releases     What takes its place
    The columns of newer settings             all             Their defaults
    The columns of a Recorder's config        0.1.0, 0.2.0    The values in its label
    A sweep's runs                            0.1.0, 0.2.0    Two runs, worked out from its rows
    The date of a description                 0.1.0, 0.2.0    Its time on disk
    What pcbias wrote in an MLflow run        0.1.0, 0.2.0    `mlflow_tags` works it out
    A checksum, in the file or in its record  0.1.0           Parquet's checksums of the pages

On disk, only `conditions` and `format.json` are ever upgraded. See `add_columns`.
"""

import contextlib
import functools
import hashlib
import itertools
import json
from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._conditions.condition import digest
from pcbias._conditions.recorded import RECORDED
from pcbias._store import descriptions, parquet, sweeps
from pcbias._store.conditions import condition_of
from pcbias._store.files import Damaged, Files
from pcbias._store.schemas import SCHEMAS, common_schema, widened

FORMAT_VERSION = 2
MARKER = "format.json"
_COLUMNS = SCHEMAS["conditions"].names
_ERA = 2**63  # Nanoseconds. No time on disk is later.


class EarlierFormats:
    """A store's `Files` read through this. It treats a file that another tool rewrote as old."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def upgraded(self, name: str, table: pa.Table, has_checksum: bool) -> pa.Table:
        folder, metadata = name.partition("/")[0], table.schema.metadata or {}
        # A file that was never ours is returned as it is, and its reader refuses it.
        with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
            if folder == "conditions":
                return _with_config(_with_newer_columns(table))
            if folder == "sweeps" and not (has_checksum and sweeps.RUNS in metadata):
                return _with_runs(table, date_of(self._files, name, table))
            if folder == "members" and b"seals" not in metadata:
                return table.replace_schema_metadata(metadata | {b"seals": "{}"})
        return table

    def is_sound(self, content: bytes, required: Collection[str]) -> bool:
        """A file with no checksum of ours is decoded, which verifies those of its pages."""
        if parquet.is_intact(content) is None:
            with contextlib.suppress(parquet.Unreadable), parquet.opened(content, required) as file:
                for group in range(file.num_row_groups):
                    file.read_row_group(group, use_threads=False)
                return True
        return False


def date_of(files: Files, path: str, table: pa.Table) -> int:
    """A description's date. Undated files come before all dated ones, by their times on disk.

    Copying may reset those times, so an assessment that rests on more members counts as newer.
    """
    if (stated := descriptions.date_of(table)) is not None:
        return stated
    members = table["members"][0].as_py() if path.startswith("assessments/") else 0
    return (members - _ERA) * _ERA + files.modified(path)


def _with_newer_columns(table: pa.Table) -> pa.Table:
    """A condition's row, with the default of each newer setting that applies to it."""
    have = set(table.column_names)
    absent = tuple(name for name in _COLUMNS if name not in have)
    if not absent or not have >= {"condition", "dataset", "data_id", "model"}:
        return table
    (row,) = table.to_pylist()
    settings = condition_of(row).settings()
    added = _constant_columns(absent, tuple(map(settings.get, absent)))
    names, metadata = [*table.column_names, *absent], table.schema.metadata
    return pa.table([*table.columns, *added], names, metadata=metadata)


def _with_config(table: pa.Table) -> pa.Table:
    """A recorded condition's row, with a column for each key of the config in its label."""
    if table["model"][0].as_py().startswith(RECORDED):
        for key, value in condition_of(table.to_pylist()[0]).further:
            if key in table.column_names and table[key].null_count:
                table = table.drop_columns(key)
            if key not in table.column_names:
                table = table.append_column(key, pa.array([value]))
    return table


@functools.cache  # Most of a store's conditions lack the same columns.
def _constant_columns(names: tuple[str, ...], values: tuple[object, ...]) -> list[pa.Array]:
    kinds = (SCHEMAS["conditions"].field(name).type for name in names)
    return [pa.array([value], kind) for value, kind in zip(values, kinds, strict=True)]


def _with_runs(table: pa.Table, when: int) -> pa.Table:
    """A sweep's rows tell of two runs: all the earlier ones together, and the latest."""
    rows = table.to_pylist()
    (sweep,), id = {row["sweep"] for row in rows}, digest({"rows": rows})
    earlier = sweeps.Run.of(f"before {id}", when - 1, rows, [])
    latest = sweeps.Run.of(id, when, [row for row in rows if row["latest"]] or rows, [earlier.id])
    return sweeps.table_of(sweep, [earlier, latest])


def mlflow_tags(tags: Mapping[str, str], settings: Mapping[str, str], data: str) -> dict[str, str]:
    """The tags to add to an MLflow run of release 0.2.0, so that its user's edits are recognised.

    That release didn't record the name that it gave a run, which was some `settings` followed by
    the `data`. It kept one hash of all the lines that it wrote in a description, not one of each.
    """
    if "pcbias.name" in tags:
        return {}

    def hashed(text: str) -> str:
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    name = tags.get("mlflow.runName", "")
    start, on, end = name.partition(f" on {data}")
    words = {f"{key}={value}" for key, value in settings.items()} | {settings["model"]}
    added = {"pcbias.name": name if on and not end and {*start.split()} <= words else "-"}
    lines = tags.get("mlflow.note.content", "").split("\n")
    for first, last in itertools.combinations(range(len(lines) + 1), 2):
        if hashed("\n".join(lines[first:last]).rstrip()) == tags.get("pcbias.note"):
            ours = (hashed(line.strip()) for line in lines[first:last] if line)
            return added | {"pcbias.note": " ".join(ours)}
    return added


def add_columns(files: Files, *more: pa.Schema) -> pa.Schema:
    """Give `conditions` this release's columns and any more. Hold the lock. Returns its schema.

    pandas takes a folder's schema from its first file, so every file must have every column.
    `format.json` lists them. Adding one takes three steps:

    1. Write `format.json` with no list, which says that the files may differ.
    2. Rewrite each file with all the columns that any of them has.
    3. Write the list.

    Each write is atomic, and whoever next finds no list does all three again. Format 1 has no
    list, so the same steps upgrade it. A store can be read at any step.
    """
    listed = _listed_columns(read_marker(files) or {})
    if listed is not None:
        schema = common_schema([listed, SCHEMAS["conditions"], *more])
        if schema == listed:
            return schema
    write_marker(files, None)
    ids = descriptions.stored_ids(files, "conditions")

    def read(id: str) -> pa.Table | None:
        with contextlib.suppress(Damaged):  # A check names it.
            return descriptions.read_small(files, "conditions", id)
        return None

    tables = {id: table for id, table in zip(ids, files.each(read, ids), strict=True) if table}
    schema = common_schema([SCHEMAS["conditions"], *(t.schema for t in tables.values()), *more])
    for id, table in tables.items():
        files.write_table(descriptions.path_of("conditions", id), with_columns(table, schema))
    write_marker(files, schema)
    return schema


def with_columns(row: pa.Table, schema: pa.Schema) -> pa.Table:
    """A condition's row as it is stored, in the schema that `add_columns` gave."""
    # A parameter keeps its own type, whatever other conditions have made of its column.
    given = {f.name: f for f in row.schema if "." in f.name and not row[f.name].null_count}
    own = pa.schema([given.get(column.name, column) for column in schema], row.schema.metadata)
    return parquet.in_folder_schema(widened(row, own), schema)


def read_marker(files: Files) -> dict[str, Any] | None:
    """`format.json`, or None if it is missing or damaged. Refuses a store that is too new."""
    try:
        marker = json.loads(files.read(MARKER))
        version = int(marker["format"])
        stated, checksum = marker.pop("check", None), digest(marker)
    except (FileNotFoundError, ValueError, KeyError, TypeError, OverflowError):
        return None
    if version > FORMAT_VERSION:
        raise InputError(
            f"The store at {files.where()} has format {version}, and this pcbias reads up to "
            f"format {FORMAT_VERSION}. Upgrade pcbias. If no newer one wrote it, "
            f"{files.where(MARKER)} is damaged: delete that file."
        )
    as_written = stated == checksum if stated else marker.keys() <= {"format", "conditions"}
    return marker if as_written else None


def write_marker(files: Files, conditions: pa.Schema | None) -> None:
    marker: dict[str, object] = {"format": FORMAT_VERSION}
    if conditions is not None:
        marker["conditions"] = {column.name: str(column.type) for column in conditions}
        marker["check"] = digest(marker)
    files.write(MARKER, json.dumps(marker).encode())


def _listed_columns(marker: dict[str, Any]) -> pa.Schema | None:
    with contextlib.suppress(KeyError, ValueError, TypeError, AttributeError):
        return pa.schema({key: pa.type_for_alias(v) for key, v in marker["conditions"].items()})
    return None
