"""The schemas of the tables that any store may have, and ways to build a table.

A measurement that is made on request keeps its schema in its own file. docs/reference/store.md says
what each column means.
"""

import contextlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from pcbias._conditions.condition import SETTINGS

Row = dict[str, Any]
SPLITS = ("train", "test")

_TEXT, _INT, _FLOAT, _DOUBLE = pa.string(), pa.int32(), pa.float32(), pa.float64()
_KINDS = {str: _TEXT, int: pa.int64(), float: _DOUBLE, bool: pa.bool_()}


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(list(columns.items()))


def per_member(**columns: pa.DataType) -> pa.Schema:
    return _schema(condition=_TEXT, member=_INT, **columns)


def per_step(**columns: pa.DataType) -> pa.Schema:
    return per_member(epoch=_INT, step=pa.int64(), **columns)


SCHEMAS: dict[str, pa.Schema] = {
    "conditions": _schema(
        condition=_TEXT,
        dataset=_TEXT,
        data_id=_TEXT,
        **{key: _KINDS[setting.kind] for key, setting in SETTINGS.items()},
        amplified_variance=_DOUBLE,
        test_spread=_DOUBLE,
        test_copies=_INT,
        numerics=_INT,
    ),
    "sweeps": _schema(
        sweep=_TEXT,
        condition=_TEXT,
        members=_INT,
        measurements=pa.list_(_TEXT),
        analysis=_TEXT,
        latest=pa.bool_(),
    ),
    "datasets": _schema(
        dataset=_TEXT,
        data_id=_TEXT,
        shape=pa.list_(_INT),
        classes=pa.list_(_TEXT),
        train=_INT,
        test=_INT,
        notes=pa.list_(_TEXT),
        names=_TEXT,
    ),
    "examples": _schema(
        dataset=_TEXT,
        data_id=_TEXT,
        split=_TEXT,
        example=_INT,
        name=_TEXT,
        label=_INT,
        class_name=_TEXT,
        thumbnail=pa.binary(),
        critical_pc=_INT,
        stable_pc=_INT,
        discriminability=_DOUBLE,
        neighbours_agree=pa.list_(pa.bool_()),
    ),
    "texts": _schema(data_id=_TEXT, split=_TEXT, example=_INT, text=_TEXT),
    "samples": _schema(condition=_TEXT, example=_INT, image=pa.binary()),
    "forecasts": _schema(condition=_TEXT, split=_TEXT, example=_INT, accessibility=_DOUBLE),
    "forecast_pcs": _schema(
        condition=_TEXT, pc=_INT, eigenvalue=_DOUBLE, epochs_to_converge=_DOUBLE, remaining=_DOUBLE
    ),
    "loc_forecasts": _schema(
        condition=_TEXT,
        method=_TEXT,
        split=_TEXT,
        outside=_TEXT,
        r_single=_DOUBLE,
        accuracy=_DOUBLE,
        accessibility=pa.list_(_FLOAT),
    ),
    "spectra": _schema(
        data_id=_TEXT,
        basis=_TEXT,
        pc=_INT,
        eigenvalue=_DOUBLE,
        direction=pa.list_(_DOUBLE),
    ),
    "assessments": _schema(
        sweep=_TEXT,
        data_id=_TEXT,
        members=pa.int64(),
        kind=_TEXT,
        name=_TEXT,
        caption=_TEXT,
        content=pa.large_binary(),
    ),
    "members": per_member(
        state=_TEXT,
        reason=_TEXT,
        measurements=pa.list_(_TEXT),
        seconds=_DOUBLE,
        code=_TEXT,
        versions=_TEXT,
        device=_TEXT,
        host=_TEXT,
    ),
    "accessibility": per_member(
        split=_TEXT,
        example=_INT,
        label=_INT,
        accessibility=_DOUBLE,
        confidence=_FLOAT,
        variability=_FLOAT,
        margin=_FLOAT,
        el2n=_FLOAT,
    ),
    "predictions": per_member(epoch=_INT, split=_TEXT, correct=pa.list_(pa.bool_())),
    "curves": per_member(epoch=_INT, step=pa.int64(), split=_TEXT, loss=_DOUBLE, accuracy=_DOUBLE),
}

# These describe what was asked for. Every other table has rows by member, under the commit rules.
DESCRIPTIONS = tuple(name for name, schema in SCHEMAS.items() if "member" not in schema.names)


@dataclass
class BlockResults:
    """What is committed for a block: its members' rows of `members`, and of each measurement."""

    condition: str
    members: list[Row]
    tables: dict[str, pa.Table] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        condition: str,
        members: Sequence[int],
        diverged: dict[int, str],
        tables: dict[str, pa.Table],
        seconds: float,
        provenance: dict[str, str],
    ) -> "BlockResults":
        """The tables hold every member but those that diverged, which come with a reason."""
        rows = [
            {
                "member": member,
                "state": "diverged" if member in diverged else "done",
                "reason": diverged.get(member),
                "measurements": [] if member in diverged else sorted(tables),
                "seconds": seconds / len(members),
                **provenance,
            }
            for member in members
        ]
        return cls(condition, rows, tables)


def build(schema: str | pa.Schema, rows: int, /, **columns: Any) -> pa.Table:
    """A table from arrays. A scalar or None fills its column; further axes become lists."""
    schema = SCHEMAS[schema] if isinstance(schema, str) else schema
    return pa.table([_column(columns[f.name], f.type, rows) for f in schema], schema=schema)


def from_rows(name: str, rows: Sequence[Row]) -> pa.Table:
    return pa.Table.from_pylist(rows, schema=SCHEMAS[name])


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Every column of any of them, with the first metadata that it has."""
    columns: dict[str, pa.Field] = {}
    for column in (column for schema in schemas for column in schema):
        known = columns.get(column.name, column)
        kind = _common_type(known.type, column.type)
        columns[column.name] = pa.field(column.name, kind, True, known.metadata or column.metadata)
    return pa.schema(columns.values())


def _common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """Whole numbers and fractions become floats. Types that Arrow can't unify become text."""
    if a == b:
        return a
    with contextlib.suppress(pa.ArrowException):
        both = [_schema(value=a), _schema(value=b)]
        return pa.unify_schemas(both, promote_options="permissive")[0].type
    return _TEXT


def widened(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table in a `common_schema`, with nulls in the columns that it lacked."""
    have, absent = dict(zip(table.column_names, table.columns, strict=True)), pa.nulls(len(table))
    return pa.table([_cast(have.get(f.name, absent), f.type) for f in schema], schema=schema)


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """An array that is stored as text is written as JSON."""
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if _TEXT in (column.type, kind) and (column.type.num_fields or kind.num_fields):
        convert = json.dumps if kind == _TEXT else json.loads
        return pa.array([v if v is None else convert(v) for v in column.to_pylist()], kind)
    return column.cast(kind, safe=False)


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    """The rows of tables whose columns may differ, with the first one's metadata."""
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    schema = common_schema(table.schema for table in tables)
    merged = pa.concat_tables(widened(table, schema) for table in tables)
    return merged.replace_schema_metadata(tables[0].schema.metadata)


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
    if isinstance(values, np.ma.MaskedArray):
        return pa.array(values.data, kind, mask=np.ma.getmaskarray(values))
    if pa.types.is_list(kind):
        inner = values.reshape(-1, *values.shape[2:])
        offsets = pa.array(np.arange(rows + 1) * values.shape[1], pa.int32())
        return pa.ListArray.from_arrays(offsets, _column(inner, kind.value_type, len(inner)))
    return pa.array(values, kind)
