"""Reads a workbook's sheet into Arrow, with openpyxl."""

import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._conditions.data import Data
from pcbias._data import memory
from pcbias._data.readers import files
from pcbias._data.readers.formats.csv import split_text
from pcbias._data.readers.header import PREAMBLE, find_header, lines_naming_the_label, table_under
from pcbias._data.readers.text_cells import Cells, TextTable

_BLOCK = 500  # Rows that are held as Python objects at a time.


def read_excel(path: Path, data: Data) -> TextTable:
    """The first sheet that names the label, or else the first that isn't empty."""
    label, sheets = data.label_column, _sheets(path)
    if not sheets:
        raise files.empty(path)
    labelled = (name for name in sheets if lines_naming_the_label(_top(sheets[name]), label))
    sheet = sheets[title := next(labelled, next(iter(sheets)))]
    if sheet.num_columns == 1:  # A CSV file that Excel opened without splitting it.
        table = split_text(path, "\n".join(sheet[0].to_pylist()), label)
    else:
        header = find_header(_top(sheet), label)
        rows = np.arange(header.end, len(sheet))
        table = table_under(path, header, Cells(sheet, rows, rows + 1), label)
    if len(sheets) > 1:
        table.summary += (f"of the sheets in {path.name}, only {title!r} was read.",)
    return table


def _top(sheet: Any) -> list[list[str]]:
    return [list(row.values()) for row in sheet[:PREAMBLE].to_pylist()]


def _sheets(path: Path) -> dict[str, Any]:
    """Those with a cell in their first rows, as tables of text: a column may mix types."""
    import openpyxl
    import pyarrow as pa

    found, size = {}, 0
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # About styles.
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                blocks = [pa.table({"0": pa.array([], pa.string())})]
                for block in _blocks(sheet):
                    blocks.append(block)
                    files.check_text_size(path, size := size + block.nbytes, memory.limit())
                joined = pa.concat_tables(blocks, promote_options="default")
                table = pa.table([cells.fill_null("") for cells in joined], joined.column_names)
                if any(map(any, _top(table))):
                    found[sheet.title] = table
    except InputError:
        raise
    except Exception as error:  # A damaged archive raises many kinds.
        raise InputError(
            f"{path}: is damaged, or not an Excel workbook ({first_line(error)}). Save it again, "
            "with no password."
        ) from error
    return found


def _blocks(sheet: Any) -> Iterator[Any]:
    """A formula gives its saved value, and a line break in a cell becomes a space."""
    import pyarrow as pa

    sheet.reset_dimensions()  # Some programs record the wrong size.
    rows = (
        ["" if cell is None else " ".join(str(cell).splitlines()) for cell in row] or [""]
        for row in sheet.iter_rows(values_only=True)
    )
    while block := list(itertools.islice(rows, _BLOCK)):
        columns = itertools.zip_longest(*block, fillvalue="")
        yield pa.table({str(i): pa.array(cells, pa.string()) for i, cells in enumerate(columns)})
