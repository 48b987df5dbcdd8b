"""The format's version, and the one upgrade that any new setting needs.

pandas and its like take a folder's schema from its first file, so every file of `conditions` must
have every column. `format.json` lists those columns. Adding one takes three steps:

1. Write `format.json` with no list, which says that the files may differ.
2. Rewrite each file with all the columns that any of them has.
3. Write the list.

Each write is atomic, and whoever next finds no list does all three again. Format 1 has no list, so
the same steps upgrade it. pcbias reads one file at a time, so it can read a store at any step.
"""

import contextlib
import json
from typing import Any

import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._conditions.settings import digest
from pcbias._store.columns import aligned
from pcbias._store.conditions import condition_of
from pcbias._store.descriptions import is_ours, read_small
from pcbias._store.files import Damaged, Files
from pcbias._store.schemas import SCHEMAS, common_schema, widened

FORMAT_VERSION = 2
MARKER = "format.json"


def read_marker(files: Files) -> dict[str, Any] | None:
    """None if it is missing or spoilt. Refuses a store that is too new to read."""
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


def write_marker(files: Files, schema: pa.Schema | None) -> None:
    marker: dict[str, object] = {"format": FORMAT_VERSION}
    if schema is not None:
        marker["conditions"] = {column.name: str(column.type) for column in schema}
        marker["check"] = digest(marker)
    files.write(MARKER, json.dumps(marker).encode())


def make_room(files: Files, *more: pa.Schema) -> pa.Schema:
    """Give `conditions` this release's columns and any more. Hold the lock. Returns its schema."""
    listed = _listed(read_marker(files) or {})
    if listed is not None and common_schema([listed, SCHEMAS["conditions"], *more]) == listed:
        return listed
    write_marker(files, None)

    def read(name: str) -> pa.Table | None:
        with contextlib.suppress(Damaged):  # The survey names it.
            return read_small(files, f"conditions/{name}")
        return None

    names = [name for name in sorted(files.sizes("conditions")) if is_ours("conditions", name)]
    found = zip(names, files.each(read, names), strict=True)
    tables = {name: table for name, table in found if table is not None}
    schema = common_schema([SCHEMAS["conditions"], *(t.schema for t in tables.values()), *more])
    for name, table in tables.items():
        files.write_table(f"conditions/{name}", in_schema(table, schema))
    write_marker(files, schema)
    return schema


def in_schema(row: pa.Table, schema: pa.Schema) -> pa.Table:
    """A condition's row, with the default of each newer setting that applies to it."""
    (values,), metadata = row.to_pylist(), row.schema.metadata
    for key, value in condition_of(values).settings().items():
        if values.get(key) is None:
            row = row.drop_columns([key] * (key in values)).append_column(key, pa.array([value]))
    # A parameter keeps its own type, whatever other conditions have made of its column.
    given = row.schema.field
    own = [given(f.name) if "." in f.name and values.get(f.name) is not None else f for f in schema]
    return aligned(widened(row, pa.schema(own, metadata)), schema)


def _listed(marker: dict[str, Any]) -> pa.Schema | None:
    """None if the list is absent or spoilt. The files themselves then give the columns."""
    with contextlib.suppress(KeyError, ValueError, TypeError, AttributeError):
        return pa.schema({key: pa.type_for_alias(v) for key, v in marker["conditions"].items()})
    return None
