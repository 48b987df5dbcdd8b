"""How a derived table is declared. `Results`, the report and MLflow all read the declaration.

To add a table, put a `DerivedTable` in a new file in `derived/`.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TypeAlias

import pyarrow as pa

from pcbias._conditions.condition import LEARNING_TABLES
from pcbias._store.meanings import CONDITION as CONDITION
from pcbias._store.meanings import DATA_ID as DATA_ID
from pcbias._store.meanings import DATASET as DATASET
from pcbias._store.meanings import SPLIT as SPLIT
from pcbias._store.meanings import SWEEP as SWEEP
from pcbias._store.meanings import column as column
from pcbias._store.meanings import number as number
from pcbias._store.meanings import row_for_each
from pcbias._store.meanings import text as text
from pcbias._store.meanings import whole as whole
from pcbias._store.schemas import Row
from pcbias.analysis._stats.interval import Interval, as_columns
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble
from pcbias.analysis._tables.selection import Selection

Given: TypeAlias = Iterable[Row] | pa.Table  # Rows as dicts, or an Arrow table if they are many.


def interval(
    name: str, meaning: str, kind: Callable[[str, str], pa.Field] = number
) -> list[pa.Field]:
    """`NAME`, `NAME_low` and `NAME_high`. A row can give all three as one `Interval`."""
    return [
        kind(name, meaning),
        kind(f"{name}_low", f"The lower end of the 95% interval of {name}, over members"),
        kind(f"{name}_high", f"The upper end of the 95% interval of {name}, over members"),
    ]


MEMBERS = whole("members", "The number of members that the statistics use")


@dataclass(frozen=True, eq=False)
class DerivedTable:
    """A table that is computed from the store, by one of three kinds of function.

    `per_condition` is called once for each condition, on the members that have the stored tables in
    `needs`. `per_study` is called for each sweep and dataset, and `per_store` once. The first two
    needn't give the columns that name their condition or study. A column that a row omits is null.

    `metrics` maps a column to its name in MLflow, where it goes to the run of the row's
    `condition`. In that name, `{COLUMN}` is the row's value, and `{test_}` is `test_` on the test
    split and otherwise empty. A name with neither is taken from the training split alone.
    """

    name: str
    row: str  # What it has a row for, such as "condition and split".
    columns: Sequence[pa.Field]
    _: KW_ONLY
    per_condition: Callable[[StoredEnsemble], Given] | None = None
    per_study: Callable[[Evidence], Given] | None = None
    per_store: Callable[[Selection], Given] | None = None
    needs: Sequence[str] = LEARNING_TABLES
    metrics: Mapping[str, str] = field(default_factory=dict)
    step: str = ""  # The column that makes the metrics into curves.
    from_experiments: bool = False  # Whether experiments add rows to it.
    pools_conditions: bool = False  # Whether a row is a mean over whichever are asked about.
    in_report: bool = True  # False for a large table, which is computed only on request.

    @functools.cached_property
    def schema(self) -> pa.Schema:
        return row_for_each(self.row, *self.columns)

    def compute(self, selection: Selection, further_rows: Iterable[Row] = ()) -> pa.Table:
        """The whole table. `further_rows` are those that experiments gave."""
        further = pa.Table.from_pylist(list(further_rows), self.schema)
        return pa.concat_tables([*self.parts(selection), further]).combine_chunks()

    def about(self, part: Selection, whole: Selection) -> pa.Table:
        """The rows about some of the conditions in `whole`. Only what they need is computed."""
        # A study's rows may set these conditions against its other ones.
        return part.matching_rows(self.compute(whole.studies_of(part) if self.per_study else part))

    def rows(self, selection: Selection) -> list[Row]:
        return self.compute(selection).to_pylist()

    def rows_of(self, evidence: Evidence) -> list[Row]:
        """The rows of one study."""
        return self.rows(Selection.of_study(evidence))

    def parts(self, selection: Selection) -> Iterator[pa.Table]:
        """The table, one call of its function at a time."""
        if self.per_condition:
            for ensemble in selection.ensembles(self.needs):
                yield self.part(self.per_condition(ensemble), {"condition": ensemble.id})
        if self.per_study:
            for evidence in selection.evidence:
                yield self.part(self.per_study(evidence), evidence.study.keys)
        if self.per_store:
            yield self.part(self.per_store(selection), {})

    def metrics_of(self, row: Row) -> list[tuple[str, float, int]]:
        """A row's points in MLflow: name, value and step."""
        on_test = row.get("split") == "test"
        step = row[self.step] if self.step else 0
        return [
            (name.format(**row, test_="test_" * on_test), float(row[key]), step)
            for key, name in self.metrics.items()
            if row[key] is not None and ("{" in name or not on_test)
        ]

    def part(self, given: Given, keys: Mapping[str, str]) -> pa.Table:
        """Some rows in its schema. `keys` fill the columns that they leave out."""
        if isinstance(given, pa.Table):
            columns = dict(zip(given.column_names, given.columns, strict=True))
            self._refuse_undeclared(columns)
            rest = (name for name in self.schema.names if name not in columns)
            columns |= {name: pa.repeat(keys.get(name), len(given)) for name in rest}
            return pa.table(columns).select(self.schema.names).cast(self.schema)
        rows = [_flat(row) for row in given]
        self._refuse_undeclared(itertools.chain.from_iterable(rows))
        return pa.Table.from_pylist([{**keys, **row} for row in rows], self.schema)

    def _refuse_undeclared(self, names: Iterable[str]) -> None:
        if undeclared := {*names} - {*self.schema.names}:
            raise ValueError(f"The table {self.name} declares no column {min(undeclared)}.")


def _flat(row: Row) -> Row:
    flat: Row = {}
    for key, value in row.items():
        flat |= as_columns(key, value) if isinstance(value, Interval) else {key: value}
    return flat
