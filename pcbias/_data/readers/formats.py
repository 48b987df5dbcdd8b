"""Opens a table by the end of its name."""

import csv
import io
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._data.readers.columns import label_candidates
from pcbias._data.readers.delimited import from_text, open_delimited
from pcbias._data.readers.header import find_header
from pcbias._data.readers.parquet import ParquetTable
from pcbias._data.readers.table import Table
from pcbias._data.readers.text import largest_text, read_text, too_large
from pcbias._data.readers.text_table import Cells, TextTable

_PARQUET = (".parquet", ".parq", ".pq")
# In a folder, a later group is often a copy of an earlier one, or isn't a table at all.
USUAL = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *_PARQUET)
OTHER = (".jsonl", ".xlsx")
PLAIN = (".txt", ".tab")


def ends_in(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.name.lower().endswith(suffixes) and not path.name.startswith("~$")  # Excel's lock.


def among(files: list[Path], suffixes: tuple[str, ...]) -> list[Path]:
    return [file for file in files if ends_in(file, suffixes)]


def open_table(path: Path, label: str | None) -> Table:
    """`label` is the label column's name, if the user gave it. It helps to find the header."""
    if ends_in(path, _PARQUET):
        return ParquetTable(path)
    if ends_in(path, (".jsonl",)):
        return _open_json_lines(path)
    return (_open_workbook if ends_in(path, (".xlsx",)) else open_delimited)(path, label)


def _open_json_lines(path: Path) -> Table:
    import pyarrow as pa

    text, notes = read_text(path)
    rows: dict[int, dict[str, Any]] = {}
    for line, content in enumerate(text.split("\n"), 1):
        try:
            if content.strip():
                rows[line] = {**json.loads(content)}
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(
                f"{path}: line {line} isn't a JSON object ({getattr(error, 'msg', error)}). "
                "Write one whole object on each line."
            ) from error
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    if not names:
        raise InputError(f"{path}: is empty. Give a table with a row per example.")
    try:
        cells = pa.table({name: [_cell(row.get(name)) for row in rows.values()] for name in names})
    except UnicodeError as error:
        raise InputError(f"{path}: has half of a \\u pair. Write it again.") from error
    return TextTable(path, names, Cells(cells, np.arange(len(rows)), np.array(list(rows))), notes)


def _open_workbook(path: Path, label: str | None) -> Table:
    """Its first sheet that names the label, or else its first."""
    sheets = {title: text for title, text in _sheets(path).items() if text.strip(',\n"')}
    if not sheets:
        raise InputError(f"{path}: is empty. Give a table with a row per example.")
    headers = ((title, find_header(path, text, label)) for title, text in sheets.items())
    labelled = (title for title, header in headers if label_candidates(header.names, label))
    title = next(labelled, next(iter(sheets)))
    line = f"of the sheets in {path.name}, only {title!r} was read."
    return from_text(path, sheets[title], (), label, (line,) * (len(sheets) > 1))


def _sheets(path: Path) -> dict[str, str]:
    """Each one as CSV text, with a line for each row. A formula gives its saved value."""
    import openpyxl

    found: dict[str, str] = {}
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # Of styles.
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs record the wrong size.
                writer, width = csv.writer(text := io.StringIO(), lineterminator="\n"), 0
                before, most = sum(map(len, found.values())), largest_text()
                for row in sheet.iter_rows(values_only=True):
                    width = max(width, len(row))
                    cells = [" ".join(_cell(value).splitlines()) for value in row]
                    writer.writerow(cells + [""] * (width - len(row)))
                    if before + text.tell() > most:
                        raise too_large(path)
                found[sheet.title] = text.getvalue()
    except InputError:
        raise
    except Exception as error:  # A damaged archive raises many kinds.
        raise InputError(
            f"{path}: is damaged, or not an Excel workbook ({first_line(error)}). Save it again, "
            "with no password."
        ) from error
    return found


def _cell(value: object) -> str:
    return "" if value is None else str(value)
