"""Splits CSV and TSV text into cells, with Arrow."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._data.readers.columns import label_candidates
from pcbias._data.readers.header import Header, find_header, positions, split
from pcbias._data.readers.numerals import looks_numeric
from pcbias._data.readers.text import read_text
from pcbias._data.readers.text_table import Cells, TextTable

_BLOCK = 2**22  # Bytes that are split at a time. A row must fit in them.
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|mean|average):?", re.I)


def open_delimited(path: Path, label: str | None) -> TextTable:
    return from_text(path, *read_text(path), label)


def from_text(
    path: Path, text: str, notes: tuple[str, ...], label: str | None, summary: tuple[str, ...] = ()
) -> TextTable:
    header = find_header(path, text, label)
    if header.note:
        summary += (f"{path.name} {header.note}.",)
    cells = _cells(path, text, header)
    names = header.names
    if (column := _label_among_rows(cells, names, label)) is not None:
        summary += (
            f"the first line of {path.name} looks like data, so it is an example, and the label is "
            f"column {column + 1}. --label-column column{column + 1} says so.",
        )
        numbered = positions(len(names))
        header = Header(header.delimiter, numbered, header.skipped - 1)
        cells = _cells(path, text, header)
        names = [*numbered[:column], names[column], *numbered[column + 1 :]]
    if _ends_in_totals(cells):
        notes += (f"line {cells.lines[-1]} of {path.name} looks like totals, so it was left out.",)
        cells = Cells(cells.table, cells.rows[:-1], cells.lines[:-1])
    return TextTable(path, names, cells, notes, summary, semicolons=header.delimiter == ";")


def _cells(path: Path, text: str, header: Header) -> Cells:
    """The rows under the header, less blank ones and comments."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv

    delimiter, keys = header.delimiter, positions(len(header.names))
    if delimiter != " " and ' "' in text:  # Arrow sees a quote only at the very start of a cell.
        text = re.sub(f'[{delimiter}] +"(?!"[^{delimiter}\n])', f'{delimiter}"', text)
    ragged: dict[int, str] = {}  # Rows of another width, by their number from 0.

    def set_aside(row: Any) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    body = memoryview(text.encode())[_start(text, header.skipped) :]
    try:
        cells = csv.read_csv(
            pa.BufferReader(body or b"\n"),
            csv.ReadOptions(
                column_names=keys, block_size=_BLOCK + 256 * len(keys), use_threads=False
            ),
            csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowException as error:
        raise InputError(
            f"{path}: can't be split into cells ({first_line(error)}). Close its quotes."
        ) from error

    rows = np.delete(np.arange(len(cells) + len(ragged)), list(ragged))
    heights = np.ones(len(cells) + len(ragged), int)
    if '"' in text and text.count("\n") >= header.skipped + len(heights):
        heights[rows] += sum(np.asarray(pc.count_substring(column, "\n")) for column in cells)
        heights[list(ragged)] += np.array([row.count("\n") for row in ragged.values()], int)
    lines = header.skipped + 1 + np.cumsum(heights) - heights
    if heights[-1] > 1 and text.count('"') % 2:
        raise InputError(f"{path}: line {lines[-1]} opens a quote that isn't closed. Close it.")

    fitted = {row: _fitted(path, lines[row], line, header) for row, line in ragged.items()}
    if fitted := {row: found for row, found in fitted.items() if found}:
        cells = pa.concat_tables([cells, pa.table(list(zip(*fitted.values(), strict=True)), keys)])
        rows = np.r_[rows, list(fitted)]
    order = np.argsort(rows)
    order = order[~np.isin(order, _padding(cells, header.names))]
    return Cells(cells, order, lines[rows[order]])


def _start(text: str, line: int) -> int:
    """The bytes before a line."""
    above = re.match(f"(.*\n?){{{line}}}", text)
    return len(above[0].encode()) if above else 0


def _fitted(path: Path, line: int, text: str, header: Header) -> list[str]:
    """A row with empty cells past the header's end, cut to its width. Nothing for a comment."""
    cells, width = split(text, header.delimiter), len(header.names)
    if _is_padding(cells, header.names):
        return []
    if len(cells) > width or text.count(header.delimiter) < width - 1:
        raise InputError(
            f"{path}: line {line} has {len(cells)} cells, and the header has {width}: "
            f"{text[:40]!r}. Complete or remove that line, and put quotes round any cell that "
            f"holds {header.delimiter!r}."
        )
    return cells + [""] * (width - len(cells))


def _is_padding(cells: list[str], names: list[str]) -> bool:
    """A blank row, a comment, or the header again where two files were joined."""
    first, *rest = [cell.strip(" \t\xa0\x1a") for cell in cells] or [""]
    return [first, *rest] == names or (first[:1] in ("", "#") and not any(rest))


def _padding(cells: Any, names: list[str]) -> list[int]:
    import pyarrow as pa
    import pyarrow.compute as pc

    rows = np.arange(len(cells))
    for column, name in zip(cells.columns[1:9], names[1:], strict=False):  # To look at fewer.
        found = pc.utf8_trim_whitespace(column.take(rows))
        rows = rows[np.asarray(pc.is_in(found, pa.array(["", "\x1a", name])), bool)]
    doubtful = zip(rows.tolist(), cells.take(rows).to_pylist(), strict=True)
    return [row for row, found in doubtful if _is_padding(list(found.values()), names)]


def _label_among_rows(cells: Cells, names: list[str], label: str | None) -> int | None:
    """The label's column, if the "header" has numbers, and its label is one of the classes."""
    found = label_candidates(names, label)
    numbers = [name for name in names if looks_numeric(name)]
    counts = [list(map(str, range(start, start + len(numbers)))) for start in (0, 1)]
    if len(found) != 1 or not numbers or (len(numbers) > 1 and numbers in counts):
        return None
    classes = {cell.strip() for cell in cells.column(found[0]).unique().to_pylist()}
    return found[0] if names[found[0]] in classes else None


def _ends_in_totals(cells: Cells) -> bool:
    """Whether the last row alone has a word such as "Total", in the first column that it fills."""
    if len(cells.rows) < 3:
        return False
    last = [column[cells.rows[-1]].as_py() for column in cells.table]
    column = next((index for index, cell in enumerate(last) if cell.strip()), 0)
    if not _TOTAL.fullmatch(last[column].strip()):
        return False
    return cells.column(column).to_pylist().count(last[column]) == 1
