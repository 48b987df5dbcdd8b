"""Reads a CSV or TSV file in two passes: its labels, and then the rows that were chosen."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data import memory
from pcbias._data.readers import columns
from pcbias._data.readers.arrays import check_labels
from pcbias._data.readers.columns import Kind
from pcbias._data.readers.numerals import (
    MISSING,
    Notation,
    find_notation,
    looks_numeric,
    reads_two_ways,
)
from pcbias._data.readers.part import Numbers, Part, Unlabelled, block_rows
from pcbias._data.readers.records import Records, find_records
from pcbias._spec.data import Data

_SAMPLE_CELLS = 200_000  # The first rows say what each column holds.


def read_delimited(path: Path, data: Data) -> Part:
    records = find_records(path, data.label_column)
    header = records.header
    label = columns.find_label(path, header, data.label_column)
    sample = list(itertools.islice(records, max(20, _SAMPLE_CELLS // len(header))))
    if not sample:
        raise InputError(f"{path}: has no rows under its header. Give a row per example.")
    seen = [[cells[column].strip() for _, cells in sample] for column in range(len(header))]
    roles = columns.assign(path, header, list(map(_kind, seen)), label)
    notation = find_notation({cell for column in (*roles.inputs, label) for cell in seen[column]})
    if not notation.certain and records.delimiter == ";":
        _refuse_ambiguity(records, sample, roles.inputs)
    if not (data.subsample or data.classes or data.image_size):
        _refuse_by_size(path, sample, len(roles.inputs))

    lines: list[int] = []
    wanted = (label, roles.split, *roles.identifiers)
    kept: dict[int, list[str]] = {column: [] for column in wanted if column is not None}
    for line, cells in records:
        lines.append(line)
        for column, values in kept.items():
            values.append(cells[column].strip())

    def where(row: int) -> str:
        return f"{path}: line {lines[row]}"

    labels = _labels(path, kept[label], notation, where)
    inputs = _numbers(records, roles.inputs, notation)
    return columns.table_part(path, inputs, labels, where, roles, kept.__getitem__)


def _kind(cells: list[str]) -> Kind:
    """A column is of numbers if most of it is, so that a stray word is refused with its line."""
    values = set(cells) - MISSING
    numeric = set(filter(looks_numeric, values))
    if not numeric or sum(c in numeric for c in cells) < sum(c in values for c in cells) / 2:
        return Kind.OTHER
    whole = len(values) == len(cells) and all(cell.isdecimal() for cell in cells)
    return Kind.COUNTER if whole and columns.counts_rows(np.array(cells, float)) else Kind.NUMBER


def _refuse_by_size(path: Path, sample: list[tuple[int, list[str]]], features: int) -> None:
    """Counting a huge file's rows takes minutes, so it is refused if half of a guess won't fit."""
    length = sum(len(",".join(cells)) + 1 for _, cells in sample) / len(sample)
    tenth, shape = int(path.stat().st_size / length / 10), (features, 1, 1)
    if memory.needed(shape, 8, 4 * tenth, tenth) > memory.limit():
        memory.check(f"{path}, judging by its size", shape, 8, 8 * tenth, 2 * tenth)


def _refuse_ambiguity(
    records: Records, sample: list[tuple[int, list[str]]], inputs: list[int]
) -> None:
    """Semicolons come from places where a point may group thousands."""
    for line, cells in sample:
        for column in inputs:
            if reads_two_ways(cells[column]):
                raise _bad_cell(records, line, column, cells[column])


def _bad_cell(records: Records, line: int, column: int, cell: str) -> InputError:
    place = f"{records.path}: line {line}, column {records.header[column]!r}"
    if not cell.strip():
        return InputError(f"{place}, is empty. Fill it in, or drop the row or the column.")
    if reads_two_ways(cell):
        return InputError(
            f"{place}, is {cell!r}, which may have decimals or thousands. "
            "Save the file with commas between cells, decimal points and no thousands separators."
        )
    return InputError(
        f"{place}, is {cell[:40]!r}, which isn't a finite number in the notation of the rest. "
        "Write a plain number there, or drop the row or the column."
    )


def _labels(
    path: Path, cells: list[str], notation: Notation, where: Callable[[int], str]
) -> np.ndarray:
    """Numbers if all of them are, so that 1 and 1.0 are one class. Else the text."""
    values = set(cells)
    if values <= MISSING:
        raise Unlabelled(f"{path}: its label column is empty. Give every row a label.")
    numbers = {cell: notation.number(cell) for cell in values - MISSING}
    numeric = None not in numbers.values() and not all(cell.isalpha() for cell in numbers)
    # Among names, "-" and "?" may be classes of their own.
    gaps = values & (MISSING if numeric else MISSING - {"-", "?"})
    if gaps:
        row = next(row for row, cell in enumerate(cells) if cell in gaps)
        raise InputError(
            f"{where(row)} has {repr(cells[row]) + ' for a' if cells[row] else 'an empty'} label. "
            "Fill it in, or drop the row."
        )
    words = [row for row, cell in enumerate(cells) if numbers.get(cell, 0) is None]
    if len(words) == 1 and len(numbers) > 2:
        raise InputError(
            f"{where(words[0])} has the label {cells[words[0]]!r}, and every other is a number. "
            "Correct it, or drop the row."
        )
    return check_labels(np.array([numbers[cell] for cell in cells] if numeric else cells), where)


def _numbers(records: Records, inputs: list[int], notation: Notation) -> Numbers:
    shape = (len(inputs), 1, 1)

    def read(rows: np.ndarray) -> Iterator[np.ndarray]:
        wanted = set(rows.tolist())
        for row, (line, cells) in enumerate(itertools.islice(records, rows[-1] + 1)):
            if row in wanted:
                values = notation.numbers([cells[column] for column in inputs])
                if not (finite := np.isfinite(values)).all():
                    column = inputs[finite.argmin()]
                    raise _bad_cell(records, line, column, cells[column])
                yield values

    def blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
        found = read(rows)
        while block := list(itertools.islice(found, block_rows(shape))):
            yield np.reshape(block, (-1, *shape))

    features = tuple(records.header[column] for column in inputs)
    return Numbers(shape, np.dtype(np.float64), blocks, features)
