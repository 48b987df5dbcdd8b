"""How to read a measurement's stored table, whether it is built in or a user's."""

import json
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcbias._conditions.catalogue import built_in, without_version
from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.code import short_name
from pcbias._measurements._declaration import Measurement, find_measurement
from pcbias._measurements._snapshot import LABELS
from pcbias._store.schemas import measurement_schemas


def built_in_tables() -> list[str]:
    """The built-in measurements' tables, at their default cadences."""
    return list(measurement_schemas())


def table_named(given: object) -> str:
    """The name that a reader means by a table's name, or by a measurement itself."""
    if not isinstance(given, Measurement):
        return str(given)
    return given.built_in_table if given.built_in else given.name


def among(given: object, tables: Iterable[str]) -> str | None:
    """Which of a condition's tables is meant. A built-in's plain name is its default cadence."""
    name = table_named(given).removesuffix("@default")
    return next((table for table in tables if name in (table, without_version(table))), None)


def tidy(table: str, files: Iterable[pa.Table], condition: Condition) -> Iterable[pa.Table]:
    """From a condition's files of any table to the rows that `Results.table` gives."""
    declared = _declared(table)
    return declared.probe.tidy(files, condition) if declared else files


def has_labels(table: str) -> bool:
    """Whether `row_labels` applies. In other tables, all members' rows are in one fixed order."""
    declared = _declared(table)
    return bool(declared.by) if declared else short_name(table) != table


def row_labels(table: str, schema: pa.Schema) -> list[str]:
    """The columns that tell apart a member's rows of one epoch. `step` is first, if it is one."""
    if declared := _declared(table):
        by_step = "@steps-" in table if "@" in table else declared.cadence.by_step
        return [*["step"] * by_step, *declared.by]
    return list(json.loads(schema.metadata[LABELS]))


def _declared(table: str) -> Measurement | None:
    """A store has no code, so only a built-in measurement's declaration can be found from it."""
    name = short_name(table)
    return find_measurement(name) if name in built_in("measurement") else None


def exploded(
    files: Iterable[pa.Table], columns: Sequence[str], **first_index: int
) -> Iterator[pa.Table]:
    """A row for each entry of some list columns. Each keyword names an axis, outermost first."""
    for table in files:
        for axis, first in first_index.items():
            lists = {name: table[name].combine_chunks() for name in columns}
            parents = pc.list_parent_indices(lists[columns[0]]).to_numpy()
            places = np.arange(len(parents)) - np.searchsorted(parents, parents) + first
            table = table.drop_columns(list(columns)).take(parents)
            table = table.append_column(axis, pa.array(places, pa.int32()))
            for name, values in lists.items():
                table = table.append_column(name, values.flatten())
        yield table
