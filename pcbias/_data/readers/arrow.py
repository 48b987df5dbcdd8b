"""Turns Arrow columns of numbers, or of lists of numbers, into arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data.readers.columns import key
from pcbias._data.readers.table import Kind

_IMAGE_NAMES = ("image", "img", "image_bytes", "bytes", "png", "jpg", "jpeg")


def has_field(dtype: Any, name: str) -> bool:
    import pyarrow as pa

    return pa.types.is_struct(dtype) and dtype.get_field_index(name) >= 0


def kind(name: str, dtype: Any) -> Kind:
    from pyarrow import types

    binary = types.is_binary(dtype) or types.is_large_binary(dtype)
    if has_field(dtype, "bytes") or (binary and key(name) in _IMAGE_NAMES):
        return Kind.IMAGE
    dtype = getattr(dtype, "storage_type", dtype)
    while hasattr(dtype, "value_type"):
        dtype = dtype.value_type
    tests = (types.is_integer, types.is_floating, types.is_boolean, types.is_decimal)
    return Kind.NUMBER if any(test(dtype) for test in tests) else Kind.OTHER


def cell_shape(column: Any) -> tuple[int, ...]:
    """The shape of the first cell that isn't empty: empty for a plain number."""
    if hasattr(column.type, "shape"):  # Arrow's tensor type.
        return tuple(column.type.shape)
    cell, shape = next(iter(getattr(column, "storage", column).drop_null()[:1].to_pylist()), 0), []
    while isinstance(cell, list):
        shape.append(len(cell))
        cell = cell[0] if cell else None
    return tuple(shape)


def values(
    column: Any, name: str, shape: tuple[int, ...], rows: np.ndarray, where: Callable[[int], str]
) -> np.ndarray:
    """A column's cells as [rows, values], with NaN for what is missing. `rows` are their places."""
    import pyarrow as pa

    size = int(np.prod(shape))
    lengths = [size] if hasattr(column.type, "shape") else shape
    column = getattr(column, "storage", column)
    present = np.arange(len(column))  # Places in the result of the lists, and at last the values.
    for depth, length in enumerate(lengths):
        present, column = present[np.asarray(column.is_valid())], column.drop_null()
        if (odd := np.asarray(column.value_lengths()) != length).any():
            row = rows[present[odd.argmax()] // int(np.prod(lengths[:depth]))]
            raise InputError(
                f"{where(row)}, column {name!r}, isn't of row 0's shape, {shape}. "
                "Repair it, or leave the column out with --leave-out NAME."
            )
        present, column = (present[:, None] * length + np.arange(length)).ravel(), column.flatten()
    if pa.types.is_decimal(column.type) or column.null_count:
        column = column.cast(pa.float64(), safe=False)
    found = column.to_numpy(zero_copy_only=False)
    if len(found) < len(rows) * size:
        found, some = np.full(len(rows) * size, np.nan), found
        found[present] = some
    return found.reshape(len(rows), -1)
