"""Finds the header of a CSV file or a sheet, and leaves out titles, blank rows and totals."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pcbias._base.words import count
from pcbias._data.readers.columns import label_candidates, positions
from pcbias._data.readers.files import names_an_image
from pcbias._data.readers.numerals import looks_numeric
from pcbias._data.readers.text_cells import Cells, TextTable

PREAMBLE = 50  # Rows in which the header is looked for.

_POSITION = re.compile(r"column[ _]?[0-9]+", re.I)
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|mean|average):?", re.I)


@dataclass(frozen=True)
class Header:
    names: list[str]
    width: int  # Of the rows. Cells past the last name are in unnamed columns.
    end: int  # How many rows, the header's among them, lie above the first example.
    note: str | None = None


def trimmed(row: list[str]) -> list[str]:
    """Without spaces round the cells, or empty cells at the end."""
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def lines_naming_the_label(top: list[list[str]], label: str | None) -> list[int]:
    """Which of the first rows could be the header. `label` is the user's name for it, if any."""
    rows = list(map(trimmed, top))

    def is_example(line: int) -> bool:
        """A row of data may hold a word such as `y`, but it has values too, and a header above."""
        above = (len(row) >= len(rows[line]) for row in rows[:line])
        return any(above) and any(map(_is_value, rows[line]))

    wide = (line for line, row in enumerate(rows) if len(row) > 1)
    return [line for line in wide if not is_example(line) and label_candidates(rows[line], label)]


def find_header(top: list[list[str]], label: str | None) -> Header:
    """The widest of the first rows that names the label. Failing that, the widest row."""
    rows, named = list(map(trimmed, top)), lines_naming_the_label(top, label)
    line = max(named or range(len(rows)), key=lambda line: len(rows[line]))
    names = rows[line]
    if not named and (_POSITION.fullmatch(label or "") or any(map(names_an_image, names))):
        examples = (i for i, row in enumerate(rows) if len(row) > 1 and any(map(_is_value, row)))
        first = next(examples, line)
        above = max(range(first), key=lambda line: len(rows[line]), default=None)
        if above is None or len(rows[above]) < len(names):
            return _made_up_header(names, len(top[first]), first, label)
        return Header(rows[above], len(top[above]), above + 1)
    if _have_row_names(rows[line + 1 :], len(names), len(top[line])):
        note = (
            "has a header one cell short of its rows, so their first cells are taken as row names"
        )
        return Header(["rownames", *names], max(len(names) + 1, len(top[line])), line + 1, note)
    header = Header(names, len(top[line]), line + 1)
    if any(len(row) >= len(names) for row in rows[:line]):
        note = f"has its header on line {line + 1}, so the lines above it were left out"
        return dataclasses.replace(header, note=note)
    return header


def table_under(
    path: Path,
    header: Header,
    cells: Cells,
    label: str | None,
    notes: tuple[str, ...] = (),
    semicolons: bool = False,
) -> TextTable:
    """The examples among `cells`, which are all the rows under the header."""
    names, every_row = header.names, cells
    summary: tuple[str, ...] = (f"{path.name} {header.note}.",) if header.note else ()
    cells = cells.only(~_filler(cells, names))
    if len(unnamed := _lines_with_unnamed_cells(cells, len(names))):
        notes += (
            f"the header of {path.name} leaves its last columns unnamed, so their cells went "
            f"unused in {count(len(unnamed), 'row')}, from line {unnamed[0]} on. If they belong "
            "to an earlier cell, put quotes round that cell.",
        )
    cells = dataclasses.replace(cells, table=cells.table.select(range(len(names))))
    if (column := _label_column_if_header_is_a_row(cells, names, label)) is not None:
        summary += (
            f"the first line of {path.name} looks like data, so it is an example, and the label is "
            f"column {column + 1}. --label-column column{column + 1} says so.",
        )
        cells, numbered = cells.with_first_row(names, header.end), positions(len(names))
        names = [*numbered[:column], names[column], *numbered[column + 1 :]]
    if _ends_in_totals(cells):
        notes += (f"line {cells.lines[-1]} of {path.name} looks like totals, so it was left out.",)
        cells = cells.only(slice(-1))
    return TextTable(path, names, cells, notes, summary, semicolons, every_row)


def is_filler(row: list[str], names: list[str]) -> bool:
    """A blank row, a comment, a code fence, or the header again where two files were joined."""
    first, *rest = trimmed([cell.strip("\x1a") for cell in row]) or [""]
    return [first, *rest] == names or (not rest and (not first or first.startswith(("#", "```"))))


def _is_value(cell: str) -> bool:
    return looks_numeric(cell) or names_an_image(cell)


def _made_up_header(widest: list[str], width: int, end: int, label: str | None) -> Header:
    """For a table with none. In a list of image files, the label is the column beside them."""
    names, width = positions(len(widest)), max(width, len(widest))
    if label:
        return Header(names, width, end)
    if len(names) == 1:
        return Header(names, width, end, "has no header")
    column = 1 if names_an_image(widest[0]) else 0
    names[column] = "label"
    return Header(names, width, end, f"has no header, so column {column + 1} is taken as the label")


def _have_row_names(rows: list[list[str]], named: int, width: int) -> bool:
    """R's write.table starts each row with a name, and has no cell for it in the header.

    A spreadsheet pads such a header to `width`. Measurements in the first column then show that
    it is the last column which has no name.
    """
    firsts = [row[0] for row in rows if len(row) == named + 1]
    if 2 * len(firsts) <= sum(map(bool, rows)) or len(set(firsts)) < len(firsts):
        return False
    return width == named or not all(
        looks_numeric(cell) and not cell.isdecimal() for cell in firsts
    )


def _filler(cells: Cells, names: list[str]) -> np.ndarray:
    """A mask of the rows that are filler."""
    import pyarrow as pa
    import pyarrow.compute as pc

    doubtful = np.arange(len(cells.rows))
    for column, name in enumerate(names[1:9], 1):  # Arrow rules out nearly all rows first.
        found = pc.utf8_trim_whitespace(cells.table[column].take(cells.rows[doubtful]))
        doubtful = doubtful[np.asarray(pc.is_in(found, pa.array(["", "\x1a", name])), bool)]
    rows = cells.table.take(cells.rows[doubtful]).to_pylist()
    mask = np.zeros(len(cells.rows), bool)
    mask[doubtful] = [is_filler(list(row.values()), names) for row in rows]
    return mask


def _lines_with_unnamed_cells(cells: Cells, named: int) -> np.ndarray:
    import pyarrow.compute as pc

    filled = np.zeros(len(cells.rows), bool)
    for column in range(named, cells.table.num_columns):
        filled |= np.asarray(pc.binary_length(pc.utf8_trim_whitespace(cells.column(column)))) > 0
    return cells.lines[filled]


def _label_column_if_header_is_a_row(
    cells: Cells, names: list[str], label: str | None
) -> int | None:
    """A "header" is an example if it has numbers, and its "label" is one of the classes."""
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
