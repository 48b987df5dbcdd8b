"""The measurement seam: all that the rest of pcbias knows of a measurement."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcbias._conditions.settings import Condition

if TYPE_CHECKING:
    from pcbias._data.prepare import Preparer
    from pcbias._measurements._probe import Probe, Setup
    from pcbias._models.base import Cost
    from pcbias._store.store import Store

Tidy = Callable[[Iterable[pa.Table], Condition], Iterable[pa.Table]]


@dataclass(frozen=True, eq=False)
class Measurement:
    name: str  # Of its table.
    probe: Callable[["Setup"], "Probe"] | None  # Reads a block of networks as they train.
    suits: Callable[[Condition], object] = lambda condition: condition.classifier
    # Arrays that the head prepares, and the probe finds in `Prepared.extras`.
    extras: Callable[[Condition, "Preparer"], dict[str, np.ndarray]] = lambda *_: {}
    # For one that needs no network, and so has no probe: computes it and stores it.
    on_head: Callable[["Store", "Preparer", Condition], object] | None = None
    disk: Callable[["Cost"], float] = lambda _: 0.0  # Bytes for a member, where they are many.
    tidy: Tidy = lambda files, _: files  # From a condition's files to what `Results.table` gives.
    # The columns that tell a member's rows of one epoch apart. With them, numbers reach MLflow.
    by: tuple[str, ...] | None = None
    code: str = ""  # The label of a user's function.


def exploded(columns: Sequence[str], **first_index: int) -> Tidy:
    """A row for each entry of some list columns. Each keyword names an axis, outermost first."""

    def explode(table: pa.Table) -> pa.Table:
        for axis, first in first_index.items():
            lists = {name: table[name].combine_chunks() for name in columns}
            parents = pc.list_parent_indices(lists[columns[0]]).to_numpy()
            places = np.arange(len(parents)) - np.searchsorted(parents, parents) + first
            table = table.drop_columns(list(columns)).take(parents)
            table = table.append_column(axis, pa.array(places, pa.int32()))
            for name, values in lists.items():
                table = table.append_column(name, values.flatten())
        return table

    return lambda files, _: map(explode, files)
