"""Reads cells of text, as CSV, Excel and JSON Lines give them, as labels and inputs."""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data.readers.columns import Kind, Labels, Table
from pcbias._data.readers.labels import check_labels
from pcbias._data.readers.numerals import (
    FAILED,
    MISSING,
    Notation,
    find_notation,
    looks_numeric,
    reads_two_ways,
)
from pcbias._data.readers.part import Numbers, block_rows

_SAMPLE_CELLS = 200_000  # The first rows say what each column holds.
_CODE = re.compile(r"[A-Z0-9]{1,3}")


@dataclass(frozen=True)
class Cells:
    """Some rows of an Arrow table of strings. They are picked when read, which saves a copy."""

    table: Any
    rows: np.ndarray
    lines: np.ndarray  # The line of the file on which each of `rows` starts.

    def column(self, column: int) -> Any:
        return self.table[column].take(self.rows)

    def take(self, which: np.ndarray | slice, columns: Iterable[int]) -> list[Any]:
        rows = self.rows[which]
        low, high = (rows.min(), rows.max() + 1) if len(rows) else (0, 0)
        return [self.table[column][low:high].take(rows - low) for column in columns]

    def only(self, which: np.ndarray | slice) -> "Cells":
        return Cells(self.table, self.rows[which], self.lines[which])

    def with_first_row(self, row: list[str], line: int) -> "Cells":
        import pyarrow as pa

        added = pa.table([[cell] for cell in row], self.table.column_names)
        rows, lines = np.r_[len(self.table), self.rows], np.r_[line, self.lines]
        return Cells(pa.concat_tables([self.table, added]), rows, lines)


class TextTable(Table):
    """`semicolons` says that they lie between its cells, so a point may group thousands."""

    def __init__(
        self,
        path: Path,
        names: list[str],
        cells: Cells,
        notes: tuple[str, ...],
        summary: tuple[str, ...] = (),
        semicolons: bool = False,
        every_row: Cells | None = None,
    ) -> None:
        self.path, self.names, self.notes, self.summary = path, names, notes, summary
        self._cells, self._semicolons, self._every_row = cells, semicolons, every_row
        first = cells.take(slice(max(20, _SAMPLE_CELLS // len(names))), range(len(names)))
        self._sample = [[cell.strip() for cell in column.to_pylist()] for column in first]
        self.kinds = list(map(_kind, self._sample))
        self._notation = functools.cache(self._find_notation)

    def __len__(self) -> int:
        return len(self._cells.rows)

    def place(self, row: int) -> str:
        return f"line {self._cells.lines[row]}"

    def left_out(self) -> Iterator[tuple[str, list[str]]]:
        """The place and cells of each row that was taken for a blank, a comment or totals."""
        if (every := self._every_row) is not None:
            cells = every.only(~np.isin(every.rows, self._cells.rows))
            for line, row in zip(
                cells.lines, cells.table.take(cells.rows).to_pylist(), strict=True
            ):
                yield f"line {line}", [cell.strip() for cell in row.values()]

    def text(self, column: int) -> list[str]:
        return [cell.strip() for cell in self._cells.column(column).to_pylist()]

    def whole_numbers(self, column: int) -> np.ndarray | None:
        cells = self._sample[column]
        return np.array(cells, float) if all(map(str.isdecimal, cells)) else None

    def has_fractions(self, column: int) -> bool:
        numbers = map(self._notation(column).number, set(self._sample[column]))
        return any(number and number % 1 > 0 for number in numbers)

    def labels(self, column: int, inputs: list[int]) -> Labels:
        """Numbers if all of them are, so that 1 and 1.0 are one class. Else the text."""
        cells, notation = self.text(column), self._notation(*inputs, column)
        values = set(cells)
        numbers = {cell: notation.number(cell) for cell in values - MISSING - FAILED}
        spellings = defaultdict(list)
        for cell in sorted(numbers):
            spellings[numbers[cell]].append(cell)
        # Codes such as 01 and 1 are different classes.
        codes = any(sum(map(_is_digits, same)) > 1 for same in spellings.values())
        numeric = None not in spellings and not codes and not all(map(str.isalpha, numbers))

        gaps = values & (MISSING | FAILED)
        if (
            numbers and not numeric
        ):  # These may be classes. `no_labels` sees every split, and decides.
            gaps -= {"-", "?", *["NA"] * all(map(_CODE.fullmatch, numbers))}

        rows = [row for row, cell in enumerate(cells) if cell not in gaps]
        words = [row for row in rows if numbers.get(cells[row], 0) is None]
        if len(words) == 1 and len(numbers) > 2:
            raise InputError(
                f"{self.where(words[0])} has the label {cells[words[0]]!r}, and every other is a "
                "number. Correct it, or remove the row."
            )
        found = np.array([numbers[cells[row]] if numeric else cells[row] for row in rows])
        return Labels(
            check_labels(found, lambda index: self.where(rows[index])),
            missing=np.array([cell in gaps for cell in cells], bool),
        )

    def inputs(self, columns: list[int], label: int) -> Numbers:
        import pyarrow as pa

        notation, shape = self._notation(*columns, label), (len(columns), 1, 1)
        if self._semicolons and not notation.certain:
            for column in columns:
                for row, cell in enumerate(self._sample[column]):
                    if reads_two_ways(cell):
                        raise self._bad_cell(row, column)

        def blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
            for start in range(0, len(rows), block_rows(shape)):
                here = rows[start : start + block_rows(shape)]
                span = self._cells.take(here, columns)
                cells = pa.concat_arrays([chunk for column in span for chunk in column.chunks])
                x = _numbers(cells, notation).reshape(len(columns), -1).T
                if len(bad := np.argwhere(np.isinf(x))):
                    raise self._bad_cell(here[bad[0, 0]], columns[bad[0, 1]])
                yield np.ascontiguousarray(x).reshape(-1, *shape)

        features = tuple(self.names[column] for column in columns)
        return Numbers(shape, np.dtype(np.float64), blocks, features)

    def _find_notation(self, *columns: int) -> Notation:
        return find_notation({cell for column in columns for cell in self._sample[column]})

    def _bad_cell(self, row: int, column: int) -> InputError:
        cell = self._cells.column(column)[row].as_py()
        place = f"{self.where(row)}, column {self.names[column]!r}, is {cell[:40]!r}"
        if reads_two_ways(cell):
            return InputError(
                f"{place}, which may have decimals or thousands. Save the file with commas "
                "between cells, decimal points and no thousands separators."
            )
        return InputError(
            f"{place}, which isn't a finite number in the notation of the rest. Write a plain "
            "number there, or leave the column out with --leave-out NAME."
        )


def _is_digits(cell: str) -> bool:
    return cell.isascii() and cell.isdecimal()


def _kind(cells: list[str]) -> Kind:
    """A column holds numbers if most of its cells do, so a stray word is refused with its line.

    If it has many different words, it holds codes.
    """
    values = set(cells) - MISSING
    words = {cell for cell in values if not looks_numeric(cell)}
    filled, worded = (sum(cell in which for cell in cells) for which in (values, words))
    codes = len(words - FAILED) > max(2, filled / 10)
    return Kind.OTHER if not filled or 2 * worded > filled or codes else Kind.NUMBER


def _numbers(cells: Any, notation: Notation) -> np.ndarray:
    """NaN stands for a missing cell, and infinity for one that isn't a finite number."""
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = pc.utf8_trim_whitespace(cells)
    missing = pc.is_in(cells, pa.array([*MISSING, *FAILED, "."]))
    cells = pc.if_else(missing, "0", cells)
    x = None
    if notation.mark == ".":
        with contextlib.suppress(pa.ArrowInvalid):
            x = np.asarray(cells.cast(pa.float64()))
    if x is None:
        coded = cells.dictionary_encode()
        distinct = np.array(list(map(notation.number, coded.dictionary.to_pylist())), float)
        x = distinct[np.asarray(coded.indices)]
    return np.where(np.asarray(missing), np.nan, np.where(np.isfinite(x), x, np.inf))
