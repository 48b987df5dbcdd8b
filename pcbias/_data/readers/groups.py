"""Reads each example's group, which describes it and is never an input."""

import dataclasses
from typing import Any

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.data import Data
from pcbias._conditions.rules import format_value
from pcbias._data.readers import columns
from pcbias._data.readers.part import Part


def in_table(table: columns.Table, data: Data) -> np.ndarray | None:
    """None if it lacks the column, as a test split may."""
    if (column := columns.group_column(table.names, data)) is None:
        return None
    names = {str(number): name for number, name in table.classes.get(column, {}).items()}
    return _as_text([names.get(cell, cell) for cell in table.text(column)])


def out_of_frame(
    origin: str, frame: Any, data: Data, needed: bool
) -> tuple[Any, np.ndarray | None]:
    """A data frame of pandas or Polars, or an Arrow table, without the column; and the groups."""
    keys = list(getattr(frame, "column_names", frame.columns))
    if needed:
        columns.check_names(origin, list(map(str, keys)), data)
    if (column := columns.group_column(list(map(str, keys)), data)) is None:
        return frame, None
    key = keys.pop(column)
    return (frame[keys] if hasattr(frame, "iloc") else frame.select(keys)), _as_text(frame[key])


def with_given(parts: list[Part], given: Any) -> list[Part]:
    require_sizes(found := by_split(given), [len(part) for part in parts])
    named = [dataclasses.replace(part, groups=own) for part, own in zip(parts, found, strict=False)]
    return named + parts[len(named) :]


def by_split(given: Any) -> list[np.ndarray]:
    """`given` is `Data.groups`: the source's groups, or a pair of those and the test split's."""
    paired = isinstance(given, tuple | list) and len(given) == 2 and np.ndim(given[0]) > 0
    return list(map(_as_text, given if paired else [given]))


def require_sizes(found: list[np.ndarray], sizes: list[int]) -> None:
    if (have := [len(own) for own in found]) != sizes[: len(have)]:
        raise InputError(
            f"groups has {' and '.join(f'{n:,}' for n in have)} values, and the data have "
            f"{' and '.join(f'{n:,}' for n in sizes)} examples. Give one for each example, and "
            "with a test split give groups=(train, test)."
        )


def _as_text(values: Any) -> np.ndarray:
    """An empty or missing value is None, and whole numbers read alike as floats and as integers."""
    import pandas as pd

    cells = np.asarray(values.cpu() if hasattr(values, "cpu") else values, object)
    if cells.ndim != 1:
        raise InputError(f"groups must have one value for each example, not shape {cells.shape}.")
    texts = ("" if pd.isna(cell) else format_value(cell).strip() for cell in cells.tolist())
    return np.array([text or None for text in texts], object)
