"""The table `series`: the numbers of measurements and experiments, as curves for MLflow."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcbias._conditions.condition import digest
from pcbias._conditions.rules import format_value
from pcbias._conditions.user_code.code import short_name
from pcbias._measurements._stored import has_labels, row_labels
from pcbias._store.schemas import Row, stacked
from pcbias.analysis._tables.declaration import CONDITION, SWEEP, DerivedTable, number, text, whole
from pcbias.analysis._tables.evidence import Evidence

MOST_CURVES = 100  # Of one measurement. With a row for each example, it would flood MLflow.
_MOST_STEPS = 1000  # In a curve by step, likewise.
_LONGEST_NAME = 240  # MLflow takes 250 characters, and a name may gain a hash.
_SIGNS = {"<": "_lt_", ">": "_gt_", "=": "_eq_", "≤": "_le_", "≥": "_ge_", "+": "_plus_"}


def _measured(evidence: Evidence) -> Iterator[Row]:
    """The mean over members of each column of numbers, in each measurement."""
    store, inventory = evidence.store, evidence.inventory
    for id, asked in evidence.study.rows.items():
        points: dict[tuple[str, int], float] = {}  # Two cadences may share a point.
        for table in filter(has_labels, asked["measurements"]):
            if kept := inventory.measured(id, [table]):
                rows = stacked([_scalars(file) for file in store.read_members(table, id, kept)])
                found = _points(short_name(table), rows, row_labels(table, rows.schema))
                points |= {(name, step): value for name, step, value in found}
        for (name, step), value in points.items():
            yield {"condition": id, "name": name, "step": step, "value": value}


SERIES = DerivedTable(
    "series",
    "point of a curve that a measurement or an experiment gives MLflow",
    [
        SWEEP,
        CONDITION,
        text("name", "The curve's name in MLflow"),
        whole("step", "The epoch or the training step"),
        number("value", "The curve's value. For a measurement, it is the mean over members"),
    ],
    per_study=_measured,
    metrics={"value": "{name}"},
    step="step",
    from_experiments=True,
)


def _scalars(table: pa.Table) -> pa.Table:
    return table.select([column.name for column in table.schema if not column.type.num_fields])


def _points(name: str, table: pa.Table, by: list[str]) -> Iterator[tuple[str, int, float]]:
    axis = "step" if "step" in by else "epoch"
    if axis == "step":  # Under its own name, so that no chart mixes steps with epochs.
        name, by, table = f"{name} by step", by[1:], _thinned(table)
    numbers = [f.name for f in table.schema if pa.types.is_floating(f.type) and f.name not in by]
    by = [key for key in by if key in table.column_names]
    # Arrow reads a name such as `.95` as a path, so the columns are numbered.
    place = {key: str(i) for i, key in enumerate([axis, *by, *numbers])}
    numbered = table.select(list(place)).rename_columns(list(place.values()))
    labelled = [place[key] for key in by]
    groups = numbered.group_by([place[axis], *labelled], use_threads=False)
    means = groups.aggregate([(place[column], "mean") for column in numbers])
    if len(numbers) * (len(means.group_by(labelled).aggregate([])) if by else 1) > MOST_CURVES:
        return
    curves = defaultdict(list)
    for row in means.to_pylist():
        labels = tuple((key, row[place[key]]) for key in by if row[place[key]] is not None)
        for column in numbers:
            if (value := row[f"{place[column]}_mean"]) is not None and math.isfinite(value):
                curves[column, labels].append((row[place[axis]], value))
    names = {curve: _metric_name(name, *curve) for curve in curves}
    alike = Counter(each.casefold() for each in names.values())  # MySQL ignores case.
    for curve, points in curves.items():
        suffix = f" {digest({'curve': repr(curve)})[:8]}" * (alike[names[curve].casefold()] > 1)
        yield from ((names[curve] + suffix, x, value) for x, value in points)


def _thinned(table: pa.Table) -> pa.Table:
    """The rows of evenly spaced steps, with the first and the last among them."""
    steps = np.unique(table["step"])
    places = np.linspace(0, len(steps) - 1, min(len(steps), _MOST_STEPS)).round().astype(int)
    return table.filter(pc.is_in(table["step"], pa.array(steps[places])))


def _metric_name(measurement: str, column: str, labels: Iterable[tuple[str, object]]) -> str:
    """MLflow takes only some characters, and reads a name as a path."""
    parts = measurement, column, *(f"{key}_{format_value(value)}" for key, value in labels)
    safe = (re.sub(r"^\.*$|[^\w.\- ]", lambda m: _SIGNS.get(m[0], "_"), part) for part in parts)
    return "/".join(safe)[:_LONGEST_NAME]
