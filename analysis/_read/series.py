"""A measurement's numbers as curves over the epochs, for MLflow."""

import json
import math
import re
from collections.abc import Iterator

import pyarrow as pa

from pcbias._measure import built_in, built_in_names
from pcbias._measure._user import BY
from pcbias._spec.naming import format_value
from pcbias._spec.user_code.code import short_name
from pcbias._store.ledger import Inventory, Ledger, Row
from pcbias._store.schemas import stacked
from pcbias.analysis._read.study import Study

MOST_CURVES = 100  # Of one measurement. With a row for each example, it would flood MLflow.


def measured_series(study: Study, ledger: Ledger, inventory: Inventory) -> Iterator[Row]:
    """Rows of the report's `series`: the mean over members of each column of numbers."""
    for id, asked in study.rows.items():
        for table in asked["measurements"]:
            declared = built_in(table).by if table in built_in_names() else None
            if (declared is not None or "@" in table) and (kept := inventory.measured(id, [table])):
                files = [_scalars(file) for file in ledger.read(table, id, kept)]
                by = json.loads(files[0].schema.metadata[BY]) if declared is None else declared
                for name, step, value in _points(short_name(table), stacked(files), list(by)):
                    keys = {"sweep": study.sweep, "condition": id}
                    yield keys | {"name": name, "step": step, "value": value}


def _scalars(table: pa.Table) -> pa.Table:
    return table.select([column.name for column in table.schema if not column.type.num_fields])


def _points(name: str, table: pa.Table, by: list[str]) -> Iterator[tuple[str, int, float]]:
    numbers = [f.name for f in table.schema if pa.types.is_floating(f.type) and f.name not in by]
    by = [key for key in by if key in table.column_names]
    means = table.group_by(["epoch", *by], use_threads=False).aggregate(
        [(n, "mean") for n in numbers]
    )
    if len(numbers) * (len(means.group_by(by).aggregate([])) if by else 1) > MOST_CURVES:
        return
    for row in means.to_pylist():
        labels = [f"{key}_{format_value(row[key])}" for key in by if row[key] is not None]
        for column in numbers:
            if (value := row[f"{column}_mean"]) is not None and math.isfinite(value):
                # MLflow takes only these characters, and reads a name as a path.
                parts = (re.sub(r"^\.|[^\w.\- ]", "_", p) or "_" for p in (name, column, *labels))
                yield "/".join(parts)[:250], row["epoch"], value
