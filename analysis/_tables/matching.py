"""Finds the conditions and rows that match a keyword, such as `depth=[2, 3]`."""

import contextlib
import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.condition import CHOOSERS, SETTINGS, Condition
from pcbias._conditions.data import Data
from pcbias._conditions.part import Part
from pcbias._conditions.rules import format_value, listed, plain
from pcbias._conditions.user_code.code import capture, name_of, short_name
from pcbias._store.schemas import Row
from pcbias.analysis._tables.study import Study


def is_value(stored: object, given: Any) -> bool:
    """A number also matches its text, and a user's part also matches its name."""
    if stored is None or given is None:
        return given is None and stored in (None, "none", "None")  # The last is a config's.
    if isinstance(stored, int | float) and plain(stored) == _number(given):
        return True
    text = format_value(stored)
    return format_value(given) in (text, short_name(text))


def conditions_with(
    key: str,
    wanted: Any,
    conditions: Mapping[str, Condition],
    rows: Mapping[str, Row],
    studies: Iterable[Study],
) -> set[str]:
    """The ids of the conditions with one of the wanted values. `rows` are from `conditions`."""
    sizes = {id: study.data.get("train") for study in studies for id in study.conditions}
    values = {id: c.settings().get(key, rows[id].get(key)) for id, c in conditions.items()}
    found: set[str] = set()
    for given in listed(wanted):
        if callable(given):
            found |= _with_part(given, values, conditions)
        elif key == "dataset":
            found |= _with_dataset(given, rows)
        elif key == "model":  # A recorded one is named with its config, or without it.
            found |= {
                i for i in values if any(is_value(v, given) for v in (values[i], rows[i][key]))
            }
        else:
            found |= {
                id
                for id, c in conditions.items()
                if is_value(values[id], given) or _became(key, given, c, sizes.get(id))
            }
    return found


def candidates(rows: Mapping[str, Row], where: Mapping[str, object]) -> set[str]:
    """Ids that include all that match, from rows of `conditions`, with no `Condition` built.

    It tests only the keywords whose stored value decides them.
    """
    ids = set(rows)
    for key, wanted in where.items():
        setting, given = SETTINGS.get(key), listed(wanted)
        as_stored = setting and not setting.instead_of and key not in (*CHOOSERS, "batch_size")
        if key == "condition":
            ids &= set(map(format_value, given))
        elif as_stored:
            values = {rows[id][key] for id in ids}  # Null may stand for the default.
            kept = {v for v in values if v is None or any(is_value(v, each) for each in given)}
            ids = {id for id in ids if rows[id][key] in kept}
    return ids


def _became(key: str, given: Any, condition: Condition, examples: int | None) -> bool:
    """Whether this condition has the given value in the other form in which it is stored."""
    if key == "batch_size":  # Every size from the number of examples up is a full batch.
        return condition.batch_size == examples and (_number(given) or 0) >= condition.batch_size
    if key == "widths" and key in condition.part("model").settings:  # Equal ones become `width`.
        return given in (condition.widths, "x".join(map(str, condition.hidden)))
    # A setting that stands in for another is at its default wherever that other one applies.
    setting = SETTINGS.get(key)
    return bool(
        setting and setting.instead_of in condition.settings() and is_value(setting.default, given)
    )


def _with_part(
    given: Any, labels: Mapping[str, object], conditions: Mapping[str, Condition]
) -> set[str]:
    """Match a user's part by its hash, or else by its name, and then by its parameters."""
    function, version, axes = given, None, {}  # A network needs no decorator.
    if isinstance(given, Part):
        function, version, axes = given.function, given.version, dict(given.axes)
    name = given.name if isinstance(given, Part) else name_of(function)
    if isinstance(given, Part) and given.built_in:
        axes.pop("scores", None)  # The store has a hash of the ranks, and not of the table.
    label = label if (label := capture(function, version)) in labels.values() else name

    def has_parameters(condition: Condition) -> bool:
        settings = condition.settings()
        found = ((settings.get(f"{name}.{key}"), wanted) for key, wanted in axes.items())
        return all(any(is_value(value, each) for each in wanted) for value, wanted in found)

    return {id for id, c in conditions.items() if is_value(labels[id], label) and has_parameters(c)}


def _with_dataset(given: Any, rows: Mapping[str, Row]) -> set[str]:
    """Match a dataset by its name, or by the path or the `Data` that it was given as."""
    if found := {id for id, row in rows.items() if row["dataset"] == given}:
        return found
    source = given.source if isinstance(given, Data) else given
    if name := isinstance(given, Data) and given.name:
        names = {name}
    elif isinstance(source, str | os.PathLike):
        names = {Path(source).name, Path(os.fspath(source).removesuffix(".gz")).stem}
    else:
        return set()
    found = {id for id, row in rows.items() if row["dataset"] in names}
    if len(ids := {rows[id]["data_id"] for id in found}) > 1:
        raise InputError(
            f"Several datasets match {given!r}. Choose one with data_id=, from: "
            f"{', '.join(sorted(ids))}."
        )
    return found


def fits(kind: pa.DataType, wanted: Any) -> bool:
    """Whether a column of this type could hold the values."""

    def fit(given: Any) -> bool:
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            return _number(given) is not None
        if pa.types.is_boolean(kind):
            return given in (True, False)
        return not kind.num_fields

    return all(given is None or fit(given) for given in listed(wanted))


def rows_with(name: str, table: pa.Table, where: Mapping[str, object]) -> pa.Table:
    """The rows that have, in each of these columns, one of the values."""
    for key, wanted in where.items():
        if key not in table.column_names:
            raise unknown(f"setting, or column of {name},", key, table.column_names)
        if not fits(kind := table[key].type, wanted):
            raise InputError(f"{key} holds {kind}, and not {wanted!r}.")
        table = table.filter(_among(table[key], listed(wanted)))
    return table


def _among(column: pa.ChunkedArray, values: list[Any]) -> pa.ChunkedArray:
    given = [value for value in values if value is not None]
    masks = [pc.and_(pc.is_null(column), len(given) < len(values))]
    if pa.types.is_boolean(column.type):
        masks.append(pc.is_in(column, pa.array(map(bool, given), pa.bool_())))
    elif pa.types.is_integer(column.type):
        whole = [n for n in map(_number, given) if n is not None and n % 1 == 0 and abs(n) < 2**63]
        masks.append(pc.is_in(column.cast(pa.int64()), pa.array(map(int, whole), pa.int64())))
    elif pa.types.is_floating(column.type):
        # A stored number may have come from float32, or from arithmetic.
        stored, near = column.cast(pa.float64()).to_numpy(), np.zeros(len(column), bool)
        for number in np.array([_number(value) for value in given], float):
            near |= np.isclose(stored, number, 1e-12, 0) | (stored == number.astype(np.float32))
        masks.append(pa.array(near))
    else:
        texts = pa.array(map(format_value, given), pa.string())
        masks.append(pc.is_in(column.cast(pa.string()), texts))
    return functools.reduce(pc.or_, masks)


def _number(value: Any) -> float | None:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return plain(float(value))
    return plain(value) if isinstance(value, int | float) else None
