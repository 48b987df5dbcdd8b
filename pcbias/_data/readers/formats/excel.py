"""Reads a workbook's sheet into Arrow, with openpyxl."""

import itertools
import warnings
from pathlib import Path

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._conditions.data import Data
from pcbias._data import memory
from pcbias._data.readers import files
from pcbias._data.readers.formats.csv import split_text
from pcbias._data.readers.header import (
    PREAMBLE,
    Header,
    find_header,
    lines_naming_the_label,
    table_under,
)
from pcbias._data.readers.text_cells import Cells, TextTable

Sheet = list[list[str]]

_OVERHEAD = 12  # Python keeps about 70 bytes for a cell, and the limit allows six times the size.


def read_excel(path: Path, data: Data) -> TextTable:
    """The first sheet that names the label, or else the first that isn't empty."""
    label = data.label_column
    sheets = {title: rows for title, rows in _sheets(path).items() if any(map(any, rows))}
    if not sheets:
        raise files.empty(path)
    labelled = (t for t, rows in sheets.items() if lines_naming_the_label(rows[:PREAMBLE], label))
    title = next(labelled, next(iter(sheets)))
    table = _table(path, sheets[title], label)
    if len(sheets) > 1:
        table.summary += (f"of the sheets in {path.name}, only {title!r} was read.",)
    return table


def _table(path: Path, rows: Sheet, label: str | None) -> TextTable:
    import pyarrow as pa

    if (width := max(map(len, rows))) == 1:  # A CSV file that Excel opened without splitting it.
        return split_text(path, "\n".join("".join(row) for row in rows), label)
    if not any(map(any, rows[:PREAMBLE])):
        raise files.empty(path)
    found = find_header(rows[:PREAMBLE], label)
    header, rows = Header(found.names, width, found.end, found.note), rows[found.end :]
    columns = itertools.zip_longest([""] * width, *rows, fillvalue="")
    table = pa.table({str(i): pa.array(cells[1:], pa.string()) for i, cells in enumerate(columns)})
    numbers = np.arange(len(rows))
    return table_under(path, header, Cells(table, numbers, header.end + 1 + numbers), label)


def _sheets(path: Path) -> dict[str, Sheet]:
    """Cells as text, since a column may mix numbers and words. A formula gives its saved value."""
    import openpyxl

    found: dict[str, Sheet] = {}
    size, limit = 0, memory.limit()
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # About styles.
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs record the wrong size.
                rows = found[sheet.title] = []
                for row in sheet.iter_rows(values_only=True):
                    cells = [
                        "" if cell is None else " ".join(str(cell).splitlines()) for cell in row
                    ]
                    rows.append(cells)
                    size += sum(map(len, cells)) + _OVERHEAD * len(cells)
                    files.check_text_size(path, size, limit)
    except InputError:
        raise
    except Exception as error:  # A damaged archive raises many kinds.
        raise InputError(
            f"{path}: is damaged, or not an Excel workbook ({first_line(error)}). Save it again, "
            "with no password."
        ) from error
    return found
