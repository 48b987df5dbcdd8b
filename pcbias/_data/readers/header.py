"""Finds a table's delimiter and header among its first lines, which may be titles."""

import csv
import dataclasses
import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from pcbias._base.errors import InputError
from pcbias._data.readers.columns import label_candidates
from pcbias._data.readers.images import names_an_image
from pcbias._data.readers.numerals import looks_numeric

_DELIMITERS = ",;\t|"
_PREAMBLE = 50  # Lines in which the header is looked for.
_POSITION = re.compile(r"column[ _]?[0-9]+", re.I)


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: list[str]
    skipped: int  # The lines above the first row.
    note: str | None = None


def find_header(path: Path, text: str, label: str | None) -> Header:
    """The widest line that names the label. Failing that, the widest line."""
    lines = [found[0] for found in itertools.islice(re.finditer(".*\n?", text), _PREAMBLE)]
    filled = [line for line in lines if line.strip()]
    if not filled:
        raise InputError(f"{path}: is empty. Give a table with a row per example.")
    shares = {mark: sum(mark in line for line in filled) / len(filled) for mark in _DELIMITERS}

    def under(delimiters: str) -> list[Header]:
        return [
            Header(delimiter, split(line, delimiter), number)
            for number, line in enumerate(lines, 1)
            for delimiter in delimiters
        ]

    found = under(_DELIMITERS)
    if max(shares.values()) <= 0.5 and not _naming(found, label):
        found += under(" ")  # R's write.table puts spaces between cells.
    if not (named := _naming(found, label)) and "\0" in "".join(lines):
        raise InputError(f"{path}: is binary, and not a table of text. Save it as CSV in UTF-8.")
    # Commas may be decimal marks, so another delimiter that is on every line comes first.
    steady = [line for line in found if line.delimiter != "," and shares.get(line.delimiter) == 1]
    header = max(named or steady or found, key=lambda line: len(line.names))
    alike = [line for line in found if line.delimiter == header.delimiter]
    if not named and (_POSITION.fullmatch(label or "") or any(map(names_an_image, header.names))):
        return _supplied(header, alike, label)
    if any(len(line.names) >= len(header.names) for line in alike[: header.skipped - 1]):
        note = f"has its header on line {header.skipped}, so the lines above it were left out"
        header = dataclasses.replace(header, note=note)
    return _with_row_names(header, alike[header.skipped :])


def split(line: str, delimiter: str) -> list[str]:
    """A line's cells, less any empty ones at its end."""
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # A long line is one huge cell under the wrong delimiter.
        return []
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def positions(count: int) -> list[str]:
    """The names of columns that have no header."""
    return [f"column{number + 1}" for number in range(count)]


def _naming(found: list[Header], label: str | None) -> list[Header]:
    """A row may hold a word such as `y`, but it has numbers too, and a line like it comes first."""

    def is_row(line: Header) -> bool:
        return any(map(_is_value, line.names)) and any(
            other.skipped < line.skipped and len(other.names) >= len(line.names) for other in found
        )

    wide = (line for line in found if len(line.names) > 1)
    return [line for line in wide if label_candidates(line.names, label) and not is_row(line)]


def _is_value(cell: str) -> bool:
    return looks_numeric(cell) or names_an_image(cell)


def _supplied(widest: Header, lines: list[Header], label: str | None) -> Header:
    """For a table with no header. A list of image files has its labels beside them."""
    rows = (line for line in lines if len(line.names) > 1 and any(map(_is_value, line.names)))
    first = next(rows, widest).skipped
    if any(len(line.names) >= len(widest.names) for line in lines[: first - 1]):
        return max(lines[: first - 1], key=lambda line: len(line.names))  # It has one after all.
    names, note = positions(len(widest.names)), "has no header"
    if not label and len(names) > 1:
        column = 1 if names_an_image(widest.names[0]) else 0
        names[column] = "label"
        note += f", so column {column + 1} is taken as the label"
    return Header(widest.delimiter, names, first - 1, None if label else note)


def _with_row_names(header: Header, rows: list[Header]) -> Header:
    """R's write.table starts each row with a name, and has no cell for it in the header."""
    cells = [row.names for row in rows if row.names]
    longer = [row for row in cells if len(row) == len(header.names) + 1]
    if 2 * len(longer) <= len(cells) or len({row[0] for row in longer}) < len(longer):
        return header
    note = "has a header one cell short of its rows, so their first cells are taken as row names"
    return Header(header.delimiter, ["rownames", *header.names], header.skipped, note)
