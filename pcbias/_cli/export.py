"""Checks the file that `--out` names, and writes tables to it as Parquet or CSV."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from pcbias._base.errors import InputError
from pcbias._conditions.data import Data
from pcbias._data.loading import BUILT_IN
from pcbias.analysis._report.destination import refuse_among_tables
from pcbias.analysis._tables.csv_text import without_formulas

_COLUMNS = {"condition", "split", "example", "accessibility"}  # Every export has these.
_OPENING = 2000  # Bytes. Enough of a file to recognise an earlier output.


def destination(name: str) -> Path:
    """Check where a table is to go, before the work of making it."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"--out must end in .parquet or .csv, not {path.name!r}.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--out must name a file in a folder that exists, not {name!r}.")
    refuse_to_overwrite(path, _COLUMNS)
    return path


def refuse_to_overwrite(path: Path, marks: set[str]) -> None:
    """Refuse a path inside a store's own folders, or a file of data that isn't an earlier output.

    An earlier output has all of `marks` among its first words or its columns. The test is by
    content, since a command can't know every file that a sweep reads or has read.
    """
    refuse_among_tables(path)
    if not path.is_file():
        return
    with path.open("rb") as file:
        opening = file.read(_OPENING)
    names = set(re.findall(r"\w+", opening.decode("latin-1")))
    with contextlib.suppress(pa.ArrowException, OSError):
        names = set(pq.read_schema(path).names)
    holds_data = len(opening) == _OPENING or len(opening.splitlines()) > 1 or b"PAR1" in opening
    if holds_data and not marks <= names:
        raise InputError(
            f"--out would replace {path}, which isn't an earlier output of this command. "
            "Name another file, or delete that one."
        )


def refuse_among_data(path: Path, datasets: Iterable[Data]) -> None:
    """Refuse a path that is a dataset, even an earlier output, or is in a dataset's folder.

    A new table in that folder could be read as the dataset's labels.
    """
    for source in (source for data in datasets for source in (data.source, data.test)):
        is_path = isinstance(source, str) and source not in BUILT_IN
        if is_path and path.resolve().is_relative_to(Path(source).expanduser().resolve()):
            raise InputError(
                f"--out can't be {path}, which is part of the dataset {source}. "
                "Name a file elsewhere."
            )


def export(tables: Iterable[pa.Table], path: Path) -> int:
    """Returns the number of rows. A file is replaced only once the new one is complete."""
    temporary, is_csv = path.with_name(f".{path.name}.{os.getpid()}"), path.suffix.lower() == ".csv"
    rows, writer = 0, None
    try:
        with temporary.open("wb") as file:
            try:
                for table in tables:
                    kind = pyarrow.csv.CSVWriter if is_csv else pq.ParquetWriter
                    writer = writer or kind(file, table.schema)
                    writer.write_table(without_formulas(table) if is_csv else table)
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
