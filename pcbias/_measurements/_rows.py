"""Turns what a user's measurement returns into a table, or says what is wrong with it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._conditions.rules import Value
from pcbias._store.schemas import per_step

KEYS = per_step().names


def as_table(
    found: Any, keys: dict[str, int], parameters: dict[str, Value], by: Sequence[str]
) -> pa.Table:
    """Measured numbers are all stored as floats, so that a column's type never varies."""
    rows = _rows(found)
    names = list(dict.fromkeys([*by, *(key for row in rows for key in row)]))
    for key in names:
        if not isinstance(key, str) or key in KEYS or key in parameters:
            taken = ", ".join([*KEYS, *parameters])
            raise InputError(f"it can't name a column {key!r}. Use any text but {taken}")
    columns = {key: [_value(key, row.get(key), key in by) for row in rows] for key in names}
    for key in by:
        if any(value is None for value in columns[key]):
            raise InputError(f"by names {key!r}, and a row has no value for it")
    if len(rows) > max(1, len(set(zip(*(columns[key] for key in by), strict=True)))):
        raise InputError(
            "it gives several rows that nothing tells apart. Put a column such as `layer` in each, "
            'and name it in the decorator, as in @pcbias.measurement(by="layer")'
        )
    table = {
        k: pa.repeat(pa.scalar(v, per_step().field(k).type), len(rows)) for k, v in keys.items()
    }
    table |= {key: pa.repeat(value, len(rows)) for key, value in parameters.items()}
    for key, values in columns.items():
        try:
            table[key] = pa.array(values)
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise InputError(f"its column {key!r} mixes kinds of value") from error
    return pa.table(table)


def _rows(found: Any) -> list[Mapping[str, Any]]:
    if found is None:
        raise InputError("it returns nothing. Return a number or a dict, or yield dicts")
    if isinstance(found, Mapping):
        return [found]
    if isinstance(found, Iterable) and not (hasattr(found, "shape") or isinstance(found, str)):
        found = list(found)
        if all(isinstance(row, Mapping) for row in found):
            return found
    return [{"value": found}]


def _value(key: str, value: Any, is_label: bool) -> Any:
    if value is None or isinstance(value, str):
        return value
    array = np.asarray(_on_host(value))
    if array.dtype.kind not in "biuf" or (is_label and array.ndim):
        allowed = "a number or text" if is_label else "a number, text or an array of numbers"
        kind = array.dtype if array.dtype.kind == "c" else type(value).__name__
        raise InputError(f"its column {key!r} must hold {allowed}, not {kind}")
    return array.item() if is_label else _nested(array.astype(np.float64))


def _on_host(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_on_host(each) for each in value]
    if hasattr(value, "detach"):  # A tensor. numpy has no bfloat16.
        value = value.detach().cpu()
        return (value.double() if value.is_floating_point() else value).numpy()
    return value


def _nested(array: np.ndarray) -> Any:
    """Arrow takes arrays of one axis, and lists of those."""
    return array.item() if array.ndim == 0 else array if array.ndim == 1 else [*map(_nested, array)]
