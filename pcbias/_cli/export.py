"""Writes tables to a file that the user names, as Parquet or CSV."""

import os
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from pcbias._base.errors import InputError

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"  # What a spreadsheet would evaluate.
_NUMBER = r"^[+\-]?[0-9]+(\.[0-9]+)?$"


def destination(name: str) -> Path:
    """Check where a table is to go, before the work of making it."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"--out must end in .parquet or .csv, not {path.name!r}.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--out must name a file in a folder that exists, not {name!r}.")
    return path


def export(tables: Iterable[pa.Table], path: Path) -> int:
    """Returns the number of rows. A file that is there is replaced only by a whole one."""
    temporary, is_csv = path.with_name(f".{path.name}.{os.getpid()}"), path.suffix.lower() == ".csv"
    rows, writer = 0, None
    try:
        with temporary.open("wb") as file:
            try:
                for table in tables:
                    kind = pyarrow.csv.CSVWriter if is_csv else pq.ParquetWriter
                    writer = writer or kind(file, table.schema)
                    writer.write_table(_as_text(table) if is_csv else table)
                    rows += len(table)
            finally:
                if writer:
                    writer.close()
        if not writer:
            raise InputError(f"There is nothing to write to {path}.")
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    return rows


def _as_text(table: pa.Table) -> pa.Table:
    """Put an apostrophe before any text that a spreadsheet would take for a formula."""
    for i, column in enumerate(table.columns):
        if pa.types.is_string(column.type):
            found = (pc.match_substring_regex(column, pattern) for pattern in (_FORMULA, _NUMBER))
            quoted = pc.binary_join_element_wise("'", column, "")
            table = table.set_column(
                i, table.field(i), pc.if_else(pc.and_not(*found), quoted, column)
            )
    return table
