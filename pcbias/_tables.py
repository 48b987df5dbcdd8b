"""The schemas of the store's tables. docs/store.md says what each column means."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from pcbias._settings import RULES

SPLITS = ("train", "test")
ALWAYS_MEASURED = ("accessibility", "curves", "predictions")
PER_MEMBER = (*ALWAYS_MEASURED, "convergence")

_TEXT, _INT, _FLOAT = pa.string(), pa.int32(), pa.float32()
_KINDS = {str: _TEXT, int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(list(columns.items()))


def _per_member(**columns: pa.DataType) -> pa.Schema:
    return _schema(condition=_TEXT, member=_INT, **columns)


SCHEMAS: dict[str, pa.Schema] = {
    "conditions": _schema(
        condition=_TEXT,
        dataset=_TEXT,
        data_id=_TEXT,
        **{key: _KINDS[rule.kind] for key, rule in RULES.items()},
        amplified_variance=pa.float64(),
        numerics=_INT,
    ),
    "sweeps": _schema(sweep=_TEXT, condition=_TEXT, members=_INT, measurements=pa.list_(_TEXT)),
    "examples": _schema(
        dataset=_TEXT,
        data_id=_TEXT,
        split=_TEXT,
        example=_INT,
        name=_TEXT,
        label=_INT,
        class_name=_TEXT,
        thumbnail=pa.binary(),
    ),
    "spectra": _schema(
        data_id=_TEXT,
        basis=_TEXT,
        pc=_INT,
        eigenvalue=pa.float64(),
        direction=pa.list_(pa.float64()),
    ),
    "members": _per_member(
        state=_TEXT,
        reason=_TEXT,
        measurements=pa.list_(_TEXT),
        seconds=pa.float64(),
        code=_TEXT,
        versions=_TEXT,
        device=_TEXT,
        host=_TEXT,
    ),
    "accessibility": _per_member(
        split=_TEXT,
        example=_INT,
        label=_INT,
        accessibility=pa.float64(),
        confidence=_FLOAT,
        variability=_FLOAT,
        margin=_FLOAT,
        el2n=_FLOAT,
    ),
    "predictions": _per_member(epoch=_INT, split=_TEXT, correct=pa.list_(pa.bool_())),
    "curves": _per_member(
        epoch=_INT, step=pa.int64(), split=_TEXT, loss=pa.float64(), accuracy=pa.float64()
    ),
    "convergence": _per_member(
        epoch=_INT,
        step=pa.int64(),
        weights=pa.list_(pa.list_(_FLOAT)),
        distance=pa.list_(_FLOAT),
    ),
}


@dataclass
class Results:
    """What a block of members leaves: their rows of `members`, and of each measurement."""

    condition: str
    members: list[dict[str, Any]]
    tables: dict[str, pa.Table] = field(default_factory=dict)


def build(name: str, rows: int, /, **columns: Any) -> pa.Table:
    """A table from arrays. A scalar or None fills its column; further axes become lists."""
    schema = SCHEMAS[name]
    return pa.table([_column(columns[f.name], f.type, rows) for f in schema], schema=schema)


def from_rows(name: str, rows: Sequence[dict[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(rows, schema=SCHEMAS[name])


def to_array(column: pa.ChunkedArray) -> np.ndarray:
    """A column of equally long lists, nested or not, as one array."""
    values, shape = column.combine_chunks(), [len(column)]
    while pa.types.is_list(values.type):
        shape.append(len(values[0]))
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(shape)


def _column(values: Any, kind: pa.DataType, rows: int) -> pa.Array:
    if values is None or np.isscalar(values):
        return pa.repeat(pa.scalar(values, kind), rows)
    if pa.types.is_list(kind):
        inner = values.reshape(-1, *values.shape[2:])
        offsets = pa.array(np.arange(rows + 1) * values.shape[1], pa.int32())
        return pa.ListArray.from_arrays(offsets, _column(inner, kind.value_type, len(inner)))
    return pa.array(values, kind)
