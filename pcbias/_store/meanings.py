"""Declares a column with its meaning, for stored and derived tables alike.

The words go into the Parquet file, as metadata, and into the store's README.
"""

import functools
from collections.abc import Iterable

import pyarrow as pa

DESCRIPTION = b"description"


def column(kind: pa.DataType, name: str, meaning: str) -> pa.Field:
    return pa.field(name, kind, metadata={DESCRIPTION: meaning})


text = functools.partial(column, pa.string())
whole = functools.partial(column, pa.int64())
number = functools.partial(column, pa.float64())
int32 = functools.partial(column, pa.int32())
float32 = functools.partial(column, pa.float32())


def list_of(kind: pa.DataType, name: str, meaning: str) -> pa.Field:
    return column(pa.list_(kind), name, meaning)


def row_for_each(row: str, *columns: pa.Field) -> pa.Schema:
    """`row` is such as "condition and split"."""
    return pa.schema(columns, {DESCRIPTION: f"A row for each {row}"})


def meaning_of(described: pa.Field | pa.Schema) -> str:
    return (described.metadata or {}).get(DESCRIPTION, b"").decode()


def with_fields(table: pa.Table, fields: Iterable[pa.Field]) -> pa.Table:
    """The same columns, under these fields."""
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields, table.schema.metadata))


CONDITION = text("condition", "The condition's id, as in the table conditions")
SWEEP = text("sweep", "The sweep's name")
DATASET = text("dataset", "The dataset's name")
DATA_ID = text("data_id", "The dataset's id, as in the table datasets")
SPLIT = text("split", "train or test")
EXAMPLE = int32("example", "The example's position in its split, from 0")
