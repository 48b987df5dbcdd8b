"""Turns Arrow columns of numbers, or of lists of numbers, into arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data.readers.columns import Kind, key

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
    """The shape of the first cell: empty for a plain number."""
    if hasattr(column.type, "shape"):  # Arrow's tensor type.
        return tuple(column.type.shape)
    cell, shape = getattr(column, "storage", column)[0].as_py(), []
    while isinstance(cell, list):
        shape.append(len(cell))
        cell = cell[0] if cell else None
    return tuple(shape)


def values(
    column: Any, name: str, shape: tuple[int, ...], rows: np.ndarray, where: Callable[[int], str]
) -> np.ndarray:
    """A column's cells as [rows, values]. `rows` are their places in the file."""
    import pyarrow as pa

    def refuse(bad: np.ndarray, cause: str) -> None:
        if bad.any():
            row = rows[bad.argmax() * len(rows) // len(bad)]
            raise InputError(
                f"{where(row)}, column {name!r}, {cause}. Repair it, or drop the row or the column."
            )

    lengths = [int(np.prod(shape))] if hasattr(column.type, "shape") else shape
    column = getattr(column, "storage", column)
    for length in lengths:
        refuse(np.asarray(column.is_null()), "is empty")
        refuse(np.asarray(column.value_lengths()) != length, f"isn't of row 0's shape, {shape}")
        column = column.flatten()
    refuse(np.asarray(column.is_null(nan_is_null=True)), "is empty")
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    return column.to_numpy(zero_copy_only=False).reshape(len(rows), -1)
