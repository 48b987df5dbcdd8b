"""Adds to a table's rows the dataset and the settings that they are about."""

from collections import defaultdict
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from pcbias._conditions.naming import in_order, varying
from pcbias._store.meanings import text
from pcbias._store.schemas import ABOUT_DATA, PARAMETER, SCHEMAS, stacked
from pcbias.analysis._tables.selection import Selection

_JOINED = b"joined"  # In the metadata of each column that is added.
_Column = tuple[pa.Field, pa.ChunkedArray]


class Joiner:
    def __init__(self, selection: Selection) -> None:
        conditions, self._ids = list(selection.conditions.values()), selection.rows.keys()
        # A setting that applies to no condition has no column. A recorded model keeps its config.
        rows = [
            {"condition": id, **selection.about_data[row["data_id"]]}
            | selection.conditions[id].settings()
            | {key: row[key] for key in ("dataset", "model")}
            for id, row in selection.rows.items()
        ]
        blank = pa.schema([SCHEMAS["conditions"][0], *ABOUT_DATA]).empty_table()
        alike = defaultdict(list)
        for row in rows:
            alike[*row, *map(type, row.values())].append(row)
        self._table = stacked([blank, *map(pa.Table.from_pylist, alike.values())])
        self._settings = in_order(self._table.column_names[blank.num_columns :], conditions)
        self._axes = varying(conditions)
        names, ids = ({row[key] for row in rows} for key in ("dataset", "data_id"))
        self._first = ["dataset"] * (len(names) > 1) + ["dataset_label"] * (len(ids) > len(names))
        self.width = self._table.num_columns

    def names_conditions(self, table: pa.Table, key: str = "condition") -> bool:
        """Whether it has a column of ids. A user's column `condition` may hold anything."""
        if key not in table.column_names or table[key].type != pa.string():
            return False
        return not len(table) or any(id in self._ids for id in table[key].unique().tolist())

    def joined(self, table: pa.Table) -> pa.Table:
        """What varies comes first, where a notebook shows it, and the rest comes last."""
        own: list[_Column] = list(zip(table.schema, table.columns, strict=True))
        lacking = [key for key in ABOUT_DATA.names if key not in table.column_names]
        keys = [k for k in ("condition", "condition_a") if self.names_conditions(table, k)]
        by_data = "data_id" in table.column_names and table["data_id"].type == pa.string()
        by = "data_id" if by_data else next(iter(keys), None)
        data = self._columns(table, by, lacking) if by else []
        first = [each for each in data if each[0].name in self._first]
        last = [each for each in data if each[0].name not in self._first]
        if "condition" in keys:
            first.insert(0, own.pop(table.column_names.index("condition")))
            first += self._columns(table, "condition", self._axes)
            rest = (key for key in self._settings if key not in self._axes)
            last += self._columns(table, "condition", rest)
        elif keys and self.names_conditions(table, "condition_b"):
            for side in ("_a", "_b"):
                first += self._columns(table, f"condition{side}", self._axes, side)
        fields, columns = zip(*first, *own, *last, strict=True) if own or first else ((), ())
        return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))

    def _columns(
        self, table: pa.Table, by: str, keys: Iterable[str], suffix: str = ""
    ) -> list[_Column]:
        ids = self._table["data_id" if by == "data_id" else "condition"].combine_chunks()
        places, found = pc.index_in(table[by], ids), []
        for key in (key for key in keys if key in self._table.column_names):
            name = key + suffix + "_setting" * (key + suffix in table.column_names)
            values = self._table[key].take(places)
            found.append((pa.field(name, values.type, metadata=_metadata(key)), values))
        return found


def own_columns(table: pa.Table) -> pa.Table:
    """The table as it was before it was joined."""
    return table.select(
        [i for i, f in enumerate(table.schema) if _JOINED not in (f.metadata or {})]
    )


def _metadata(key: str) -> dict[bytes, bytes]:
    known = (each for each in (*ABOUT_DATA, *SCHEMAS["conditions"]) if each.name == key)
    return next(known, text(key, PARAMETER)).metadata | {_JOINED: b""}
