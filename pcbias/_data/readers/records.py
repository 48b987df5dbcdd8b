"""Finds the header and the rows of a CSV or TSV file, among titles and blank lines."""

import contextlib
import csv
import gzip
import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pcbias._base.errors import InputError, first_line
from pcbias._data.readers.columns import label_candidates
from pcbias._data.readers.numerals import looks_numeric

_DELIMITERS = ",;\t|"
_PREAMBLE = 50  # Lines in which the header is looked for.


@dataclass(frozen=True)
class Records:
    """Iterates over the rows under the header, each with the line that it starts on."""

    path: Path
    delimiter: str
    header: list[str]
    header_line: int

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self.header)
        with _opened(self.path) as file:
            rest = itertools.islice(file, self.header_line - 1, None)
            reader = csv.reader(rest, delimiter=self.delimiter, skipinitialspace=True)
            header, line = next(reader), self.header_line + reader.line_num
            for cells in reader:
                start, line = line, self.header_line + reader.line_num
                if cells == header or not any(cell.strip(" \t\xa0\x1a") for cell in cells):
                    continue
                if cells[0].startswith("#") and not any(cells[1:]):
                    continue
                if len(cells) < width or any(cell.strip() for cell in cells[width:]):
                    raise InputError(
                        f"{self.path}: line {start} has {len(cells)} cells, and the header on line "
                        f"{self.header_line} has {width}. Complete or remove that line, and put "
                        f"quotes round any cell that holds {self.delimiter!r}."
                    )
                yield start, cells


def find_records(path: Path, label_column: str | None) -> Records:
    """The header is the widest line that names the label. Failing that, it is the widest line."""
    with _opened(path) as file:
        lines = list(itertools.islice(file, _PREAMBLE))
        if any("\0" in line for line in lines):
            raise InputError(f"{path}: is binary, or UTF-16 text. Save it as CSV in UTF-8.")
        found = [
            Records(path, delimiter, _cells(line, delimiter), number)
            for number, line in enumerate(lines, 1)
            for delimiter in _DELIMITERS
        ]
    if not any(records.header for records in found):
        raise InputError(f"{path}: is empty. Give a table with a header and a row per example.")

    def rank(records: Records) -> tuple[bool, int]:
        cells = records.header
        named = len(cells) > 1 and bool(label_candidates(cells, label_column))
        return named and not _is_row(records, found), len(cells)

    return max(found, key=rank)


def _is_row(records: Records, found: list[Records]) -> bool:
    """A row may hold a word such as `y`. It has numbers too, and a line like it comes first."""
    return any(map(looks_numeric, records.header)) and any(
        other.header_line < records.header_line and len(other.header) >= len(records.header)
        for other in found
    )


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # A long line is one huge cell under the wrong delimiter.
        return []
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[IO[str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(
            path, "rt", encoding="utf-8-sig", errors="backslashreplace", newline=""
        ) as file:
            yield file
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(
            f"{path}: can't be read ({cause}). Give a readable CSV file, with its quotes closed."
        ) from error
