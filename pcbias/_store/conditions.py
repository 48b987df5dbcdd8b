"""A condition as a row of the `conditions` table, and back."""

import dataclasses

import pyarrow as pa

from pcbias._base.credentials import scrubbed_setting
from pcbias._conditions.condition import SETTINGS, Condition
from pcbias._conditions.recorded import with_whole_label
from pcbias._store.schemas import SCHEMAS, Row, from_rows

_NOT_SETTINGS = set(SCHEMAS["conditions"].names) - SETTINGS.keys()


def condition_row(condition: Condition, dataset: str, data_id: str, **found: object) -> pa.Table:
    """`found` describes its prepared data. Each parameter of a user's part adds a column."""
    row = {"condition": condition.identity(data_id), "dataset": dataset, "data_id": data_id}
    more = found | {"numerics": condition.numerics}
    further = {key: scrubbed_setting(key, value) for key, value in condition.further}
    table = from_rows("conditions", [row | with_whole_label(condition.settings() | further) | more])
    for key, value in further.items():
        table = table.append_column(key, pa.array([value]))
    return table


def condition_of(row: Row) -> Condition:
    """A setting that is null or absent has its default."""
    settings = {k: v for k, v in row.items() if v is not None and k not in _NOT_SETTINGS}
    return dataclasses.replace(Condition.stored(settings), numerics=row["numerics"])
