"""Splits CSV, TSV and other delimited text into cells, with Arrow."""

import csv
import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._conditions.data import Data
from pcbias._data.readers import files
from pcbias._data.readers.header import (
    PREAMBLE,
    Header,
    find_header,
    is_filler,
    lines_naming_the_label,
    table_under,
    trimmed,
)
from pcbias._data.readers.text_cells import Cells, TextTable

_DELIMITERS = [",", ";", "\t", "|"]
# A line, with any further lines that a quoted cell takes.
_ROW = re.compile(r'(?:[^\n"]++|(?<![^,;\t|\n])"(?:[^"]++|"")*+"(?![^,;\t|\n])|")*+\n?')
_BLOCK = 2**22  # Bytes that are split at a time. A row must fit in them.
_SAMPLE = 20_000  # Characters that CleverCSV looks at.


def read_csv(path: Path, data: Data) -> TextTable:
    text, notes = files.read_text(path, data.encoding)
    return split_text(path, text, data.label_column, notes)


def split_text(path: Path, text: str, label: str | None, notes: tuple[str, ...] = ()) -> TextTable:
    """`label` is the label column's name, if the user gave it."""
    top = [found[0] for found in itertools.islice(_ROW.finditer(text), PREAMBLE)]
    if not "".join(top).strip():
        raise files.empty(path)
    delimiter = _delimiter(path, top, label)
    header = find_header([_split(line, delimiter) for line in top], label)
    start = len("".join(top[: header.end]))
    quoted = not _has_bare_quotes(text, delimiter, start, top[max(header.end - 1, 0)])
    cells = _cells(path, text, start, header, delimiter, quoted)
    return table_under(path, header, cells, label, notes, semicolons=delimiter == ";")


def _delimiter(path: Path, top: list[str], label: str | None) -> str:
    """The one under which a line names the label. CleverCSV chooses if several do, or none."""

    def naming_the_label(marks: list[str]) -> list[str]:
        rows = {mark: [_split(line, mark) for line in top] for mark in marks}
        return [mark for mark in marks if lines_naming_the_label(rows[mark], label)]

    lines, sample = [line for line in top if line.strip()], "".join(top)
    # R's write.table puts spaces between cells, but so do the texts of any other table.
    common = any(2 * sum(mark in line for line in lines) > len(lines) for mark in _DELIMITERS)
    space = [] if common else [" "]
    named = naming_the_label(_DELIMITERS) or naming_the_label(space)
    if len(named) == 1:
        return named[0]
    if not named and "\0" in sample:
        raise InputError(f"{path}: is binary, and not a table of text. Save it as CSV in UTF-8.")
    from clevercsv import Detector

    # Quoted cells are hidden from it, since it would take the lines of a long text for rows.
    sample = re.sub('"[^"]*("|$)|\0', "x", sample[:_SAMPLE])
    possible = named or _DELIMITERS + space
    dialect = Detector().detect(sample, delimiters=possible)
    return (dialect and dialect.delimiter) or possible[0]


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # A long line is one huge cell under the wrong delimiter.
        return []


def _has_bare_quotes(text: str, delimiter: str, start: int, header_line: str) -> bool:
    """Whether quote marks are part of the texts, as in many TSV files, and enclose no cells.

    In such a file every line is a whole row, and some cell opens a quote that doesn't end with it.
    This decides whether rows are lost, and both DuckDB and CleverCSV get it wrong on some files.
    """
    slips = 1 if delimiter == "," else 0  # One mark in a CSV file is a quote that wasn't closed.
    if '"' in header_line or text.count('"', start) <= slips:
        return False
    lines = (found[0] for found in re.compile(r"^[^#\n].*", re.M).finditer(text, start))
    width = header_line.count(delimiter)
    if any(line.count(delimiter) != width for line in lines if line.strip()):
        return False
    edge, inside = f"[^{delimiter}\n]", f'[^{delimiter}\n"]*'
    unclosed = re.compile(f'(?<!{edge})"(?!{inside}(""{inside})*" *(?!{edge}))')
    return bool(unclosed.search(text, start))


def _cells(
    path: Path, text: str, start: int, header: Header, delimiter: str, quoted: bool
) -> Cells:
    """The rows from character `start` on, as wide as the header, with their line numbers."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv as arrow

    skipped, keys = len(text[:start].encode()), list(map(str, range(header.width)))
    if quoted and delimiter != " " and ' "' in text:  # Arrow sees a quote only at a cell's start.
        spaced = f'[{delimiter}] +"(?!"[^{delimiter}\n])'
        text = text[:start] + re.sub(spaced, f'{delimiter}"', text[start:])
    ragged: dict[int, str] = {}  # Rows of another width, by their number from 0.

    def set_aside(row: Any) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    try:
        cells = arrow.read_csv(
            pa.BufferReader(memoryview(text.encode())[skipped:] or b"\n"),
            arrow.ReadOptions(
                column_names=keys, block_size=_BLOCK + 256 * len(keys), use_threads=False
            ),
            arrow.ParseOptions(
                delimiter=delimiter,
                quote_char='"' if quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowException as error:
        raise InputError(
            f"{path}: can't be split into cells ({first_line(error)}). Close its quotes."
        ) from error

    rows = np.delete(np.arange(len(cells) + len(ragged)), list(ragged))
    heights = np.ones(len(cells) + len(ragged), int)  # The lines that each row takes.
    above = text.count("\n", 0, start)
    if '"' in text and text.count("\n") >= above + len(heights):
        heights[rows] += sum(np.asarray(pc.count_substring(column, "\n")) for column in cells)
        heights[list(ragged)] += np.array([row.count("\n") for row in ragged.values()], int)
    lines = above + 1 + np.cumsum(heights) - heights
    if heights[-1] > 1 and text.count('"') % 2:
        raise InputError(f"{path}: line {lines[-1]} opens a quote that isn't closed. Close it.")

    fitted = {
        row: _fitted(f"{path}: line {lines[row]}", content, delimiter, header)
        for row, content in ragged.items()
    }
    if fitted:
        cells = pa.concat_tables([cells, pa.table(list(zip(*fitted.values(), strict=True)), keys)])
        rows = np.r_[rows, list(fitted)]
    order = np.argsort(rows)
    return Cells(cells, order, lines[rows[order]])


def _fitted(where: str, row: str, delimiter: str, header: Header) -> list[str]:
    """A row of another width is refused, unless it is filler or differs only in empty cells."""
    cells, named = trimmed(_split(row, delimiter)), len(header.names)
    if is_filler(cells, header.names):
        cells = []
    elif len(cells) > named or row.count(delimiter) < named - 1:
        raise InputError(
            f"{where} has {len(cells)} cells, and the header has {named}: {row[:40]!r}. Complete "
            f"or remove that line, and put quotes round any cell that holds {delimiter!r}."
        )
    return cells + [""] * (header.width - len(cells))
