"""The part of a store that a question is about: some conditions, and their studies."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pcbias._base.errors import InputError, unknown
from pcbias._spec.naming import format_value
from pcbias._spec.rules import listed
from pcbias._spec.settings import RULES, Condition
from pcbias._spec.user_code.code import short_name
from pcbias._store.conditions import condition_of
from pcbias._store.ledger import Inventory, Row
from pcbias._store.store import Store
from pcbias.analysis._read.study import Study, find_studies

Scope = Mapping[str, Sequence[str]]  # Conditions' ids, by sweep.


def latest_run(store: Store, sweep: str) -> Scope:
    asked = store.sweeps()
    if not (ids := [row["condition"] for row in asked if row["sweep"] == sweep and row["latest"]]):
        raise unknown("sweep", sweep, dict.fromkeys(row["sweep"] for row in asked))
    return {sweep: ids}


def matches(value: object, wanted: Any) -> bool:
    """Whether a setting has a value, or one of a list. A user's part also answers to its name."""
    for each in listed(wanted):
        name = "none" if each is None else getattr(each, "name", getattr(each, "__name__", each))
        if value == name or (isinstance(name, str) and name in _spellings(value)):
            return True
    return False


def _spellings(value: object) -> tuple[str, ...]:
    return () if value is None else (format_value(value), short_name(format_value(value)))


@dataclass(frozen=True)
class Selection:
    store: Store
    inventory: Inventory
    rows: dict[str, Row]  # Of `conditions`, by id.
    studies: list[Study]

    @classmethod
    def of(cls, store: Store, scope: Scope | None) -> "Selection":
        rows = store.conditions()
        studies = find_studies(store, rows)
        if scope is not None:
            studies = [study.only(set(scope.get(study.sweep, ()))) for study in studies]
        # In the order of the grids. A condition that was only forecast is in no study.
        ids = [id for study in studies for id in study.conditions] + ([] if scope else list(rows))
        kept = [study for study in studies if study.conditions]
        store.warn_of_losses(inventory := store.survey())
        return cls(store, inventory, {id: rows[id] for id in ids}, kept)

    @functools.cached_property
    def conditions(self) -> dict[str, Condition]:
        return {id: condition_of(row) for id, row in self.rows.items()}

    def condition(self, id: str) -> Condition:
        if not isinstance(id, str) or id not in self.rows:
            raise InputError(
                f"These results have no condition {id!r}. Give an id from the column `condition` "
                'of a table, such as table("conditions").'
            )
        return self.conditions[id]

    def narrowed(self, where: Mapping[str, object]) -> tuple["Selection", dict[str, object]]:
        """The conditions that have these values, and the keys of `where` that aren't settings."""
        keys = {
            *RULES,
            "dataset",
            "data_id",
            "condition",
            *(k for r in self.rows.values() for k in r),
        }
        rows, studies, rest = self.rows, self.studies, {}
        for given, wanted in where.items():
            key = given.removesuffix("_setting")
            if key == "sweep":
                found = [study.sweep for study in studies]
                studies = [study for study in studies if matches(study.sweep, wanted)]
                ids = {id for study in studies for id in study.conditions}
            elif key in keys:
                values = {
                    id: self.conditions[id].settings().get(key, r.get(key))
                    for id, r in rows.items()
                }
                found = [format_value(value) for value in values.values() if value is not None]
                ids = {id for id, value in values.items() if matches(value, wanted)}
            else:
                rest[given] = wanted
                continue
            if not (rows := {id: row for id, row in rows.items() if id in ids}):
                have = ", ".join(list(dict.fromkeys(found))[:20]) or "none"
                raise InputError(f"No condition has {key}={wanted!r}. Of that, they have: {have}.")
        kept = [own for study in studies if (own := study.only(rows)).conditions]
        return dataclasses.replace(self, rows=rows, studies=kept), rest

    def rows_of(self, table: pa.Table) -> pa.Table:
        """The rows of one of the report's tables that are about these conditions."""
        kept = {
            "sweep": [study.sweep for study in self.studies],
            "data_id": [row["data_id"] for row in self.rows.values()],
        } | {key: list(self.rows) for key in ("condition", "condition_a", "condition_b")}
        for key in kept.keys() & table.column_names:
            if table[key].type == pa.string():
                among = pc.is_in(table[key], pa.array(kept[key], pa.string()))
                table = table.filter(pc.or_(among, pc.is_null(table[key])))
        return table
