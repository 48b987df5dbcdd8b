"""What `Results.table` returns: a table's rows, filtered and joined to their settings."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._base.words import size
from pcbias._conditions.condition import SETTINGS
from pcbias._conditions.user_code.code import short_name
from pcbias._data import memory
from pcbias._measurements._snapshot import KEYS
from pcbias._measurements._stored import built_in_tables, exploded, tidy
from pcbias._store.schemas import DESCRIPTIONS, SCHEMAS, from_rows, stacked
from pcbias.analysis._tables.joining import Joiner
from pcbias.analysis._tables.matching import rows_with
from pcbias.analysis._tables.selection import OF_A_STUDY, Selection

if TYPE_CHECKING:
    import pandas as pd

_BYTES_A_CELL = 24  # In Arrow, in pandas, and in the copy between them.


def is_stored(name: str, selection: Selection) -> bool:
    """Whether it is one of the store's tables, and not a derived one or an experiment's."""
    described = name in (*DESCRIPTIONS, "members") and name != "assessments"
    return name in built_in_tables() or described or bool(_versions(name, selection))


def stored_table(name: str, selection: Selection) -> Iterable[pa.Table]:
    """A table's rows, a file at a time."""
    store, ids = selection.store, list(selection.rows)
    if name == "conditions":
        # Its settings and its dataset are joined to it, as they are to any other table.
        keys = [key for key in SCHEMAS[name].names if key not in (*SETTINGS, "dataset")]
        return [from_rows(name, list(selection.rows.values())).select(keys)]
    if name == "sweeps":
        return [selection.matching_rows(from_rows(name, store.sweeps()))]
    if name == "members":
        found = (sorted(selection.inventory.members[id].items()) for id in ids)
        return [from_rows(name, [row for own in found for _, row in own])]
    if name == "runs":
        runs = store.runs()
        about = [any(id in selection.rows for id in own) for own in runs["conditions"].to_pylist()]
        return [runs.filter(pa.array(about, pa.bool_()))]
    if name in DESCRIPTIONS:
        return store.tables_of(name, selection.rows.values()) or [SCHEMAS[name].empty_table()]
    return _by_member(_version(name, selection), selection)


def _versions(name: str, selection: Selection) -> list[str]:
    """A measurement has a table for each version of its code, and for each cadence.

    `NAME@default` means a built-in measurement's table at its usual cadence.
    """
    tables = selection.inventory.tables
    return [table for table in tables if name in (table, short_name(table), f"{table}@default")]


def _version(name: str, selection: Selection) -> str:
    """The version of a table that the latest runs asked for, at its default cadence if it can."""
    if not (stored := _versions(name, selection)):
        raise InputError(f'Nothing has been stored in {name}. Give a sweep measure=["{name}"].')
    rows = [row for study in selection.studies for row in study.rows.values()]
    for among in ([row for row in rows if row["latest"]], rows):
        if asked := [t for t in stored if any(t in row["measurements"] for row in among)]:
            stored = asked
            break
    if len(stored) > 1 and name not in stored:
        names = ", ".join(table if "@" in table else f"{table}@default" for table in stored)
        raise InputError(
            f"The store has several versions of {name}: {names}. "
            "Give one by its full name, or choose a sweep with sweep=."
        )
    return name if name in stored else stored[0]


def _by_member(table: str, selection: Selection) -> Iterator[pa.Table]:
    for id, condition in selection.conditions.items():
        if members := selection.inventory.measured(id, [table]):
            files = selection.store.read_members(table, id, members)
            if table == "predictions":
                files = exploded(files, ["correct"], example=0)
            for rows in tidy(table, files, condition):
                if "condition" not in rows.column_names:
                    rows = rows.add_column(0, "condition", pa.repeat(id, len(rows)))
                yield rows


def measured_columns(name: str, selection: Selection, keys: Collection[str]) -> Iterator[pa.Field]:
    """The columns of a user's measurement. They are read only if a key might name one."""
    if {*keys} <= {*KEYS, "sweep"}:
        return
    for table in (table for table in _versions(name, selection) if "@" in table):
        for id in selection.rows:
            first = selection.inventory.measured(id, [table])[:1]
            for file in selection.store.read_members(table, id, first):
                yield from (column for column in file.schema if column.name not in KEYS)


def experiments_table(
    name: str,
    compute: Callable[[Selection], pa.Table],
    whole: Selection,
    where: Mapping[str, object],
) -> "pd.DataFrame":
    """A table that an experiment yields. Its rows needn't say which conditions they are about."""
    rest, refusal = dict(where), None
    for key in (key for key in OF_A_STUDY if key in where):
        try:
            whole, _ = whole.narrowed({key: where[key]})
            del rest[key]
        except InputError as error:  # The experiment may have put its own values in that column.
            refusal = error
    table = compute(whole)
    selection, columns = whole.narrowed(rest, table.schema)
    if selection.rows.keys() != whole.rows.keys():
        if not Joiner(whole).names_conditions(table):
            raise InputError(
                f"The rows of {name} don't say what their {min(rest.keys() - columns.keys())} is. "
                "Give the table that column, or one named `condition` with each ensemble's id."
            )
        table = rows_with(name, table, {"condition": list(selection.rows)})
    found = data_frame(name, [table], selection, columns)
    if refusal and found.empty:
        raise refusal
    return found


def data_frame(
    name: str, parts: Iterable[pa.Table], selection: Selection, where: Mapping[str, object]
) -> "pd.DataFrame":
    """Keep the rows whose own columns match `where`, and join them to their settings.

    A table that wouldn't fit in memory is refused before all of it is read.
    """
    joiner, kept, cells, limit = Joiner(selection), [], 0, memory.limit() / 2
    refusal = None
    for part in parts:
        try:
            kept.append(part := rows_with(name, part, where))
        except InputError as error:  # Other files may have the column, or that kind of value.
            refusal = error
            continue
        cells += len(part) * (part.num_columns + joiner.width)
        if cells * _BYTES_A_CELL > limit:
            raise InputError(
                f"With its settings, {name} would take over {size(limit)} of memory. Ask for a "
                'part of it, as in table(NAME, condition=ID, split="test"), or read its folder.'
            )
    if not kept:
        raise refusal or InputError(f"None of these conditions has a member with rows in {name}.")
    return joiner.joined(stacked(kept).replace_schema_metadata()).to_pandas()
