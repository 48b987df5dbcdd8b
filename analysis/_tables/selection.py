"""The part of a store that a question is about: some conditions, and their studies."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.condition import SETTINGS, Condition
from pcbias._conditions.rules import format_value, listed
from pcbias._store.conditions import condition_of
from pcbias._store.inventory import Inventory
from pcbias._store.schemas import ABOUT_DATA, Row
from pcbias._store.store import Store
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble
from pcbias.analysis._tables.matching import candidates, conditions_with, fits, is_value
from pcbias.analysis._tables.members import without_repeats
from pcbias.analysis._tables.study import Study, find_studies
from pcbias.analysis._tables.summary import Summary

Scope = Mapping[str, Sequence[str]]  # Conditions' ids, by sweep.
OF_A_STUDY = ("sweep", "dataset", "data_id")  # Keywords that choose whole studies.


def latest_run(store: Store, sweep: str) -> Scope:
    asked = store.sweeps()
    if not (ids := [row["condition"] for row in asked if row["sweep"] == sweep and row["latest"]]):
        raise unknown("sweep", sweep, dict.fromkeys(row["sweep"] for row in asked))
    return {sweep: ids}


@dataclass(frozen=True)
class Selection:
    """Derived tables are computed from one, and share what it has read."""

    store: Store
    inventory: Inventory
    rows: dict[str, Row]  # From the table `conditions`, by id.
    studies: list[Study]
    known: dict[str, Summary] = field(default_factory=dict)  # The summaries computed so far.

    @classmethod
    def of(
        cls,
        store: Store,
        scope: Scope | None,
        known: dict[str, Summary] | None = None,
        where: Mapping[str, object] | None = None,
    ) -> "Selection":
        """With `where`, it may leave out conditions that don't match, and reads nothing of them."""
        rows = store.conditions()
        only = candidates(rows, where) if where else None
        # A condition whose row is lost might have matched, and the whole store's check says so.
        if only and any(row["condition"] not in rows for row in store.sweeps()):
            only = None
        studies = find_studies(store, rows, only := only or None)
        if scope is not None:
            studies = [study.only(set(scope.get(study.sweep, ()))) for study in studies]
        # In the order of the grids. A condition that was only forecast is in no study.
        ids = [id for study in studies for id in study.conditions]
        ids += [] if scope else [id for id in rows if only is None or id in only]
        kept = [study for study in studies if study.conditions]
        narrow = only is not None and len(only) < len(rows)
        store.warn_of_losses(
            inventory := store.inventory_of({*ids}) if narrow else store.inventory()
        )
        return cls(
            store, inventory, {id: rows[id] for id in ids}, kept, {} if known is None else known
        )

    @classmethod
    def of_study(cls, evidence: Evidence) -> "Selection":
        """One study, with all that has been computed about it."""
        study = evidence.study
        found = cls(evidence.store, evidence.inventory, study.rows, [study], evidence.known)
        vars(found)["evidence"] = [evidence]
        return found

    @functools.cached_property
    def usable(self) -> Inventory:
        """The inventory that statistics use, in which copies of a member count once."""
        return without_repeats(self.store, self.inventory, self.rows)

    @functools.cached_property
    def evidence(self) -> list[Evidence]:
        return [Evidence(self.store, study, self.usable, self.known) for study in self.studies]

    def ensembles(self, needs: Sequence[str]) -> Iterator[StoredEnsemble]:
        """Each condition once, with its members that have these tables."""
        done = set()
        for evidence in self.evidence:
            for id, row in evidence.study.rows.items():
                asked = id not in done and {*needs} <= {*row["measurements"]}
                if asked and (members := evidence.inventory.measured(id, needs)):
                    done.add(id)
                    yield StoredEnsemble(evidence, id, members)

    @functools.cached_property
    def conditions(self) -> dict[str, Condition]:
        return {id: condition_of(row) for id, row in self.rows.items()}

    @functools.cached_property
    def about_data(self) -> dict[str, Row]:
        """The columns of `ABOUT_DATA`, by `data_id`. Data that are in no study have no size."""
        found = {
            row["data_id"]: (row["dataset"], row["dataset"], None) for row in self.rows.values()
        }
        found |= {s.data_id: (s.dataset, s.label, s.data.get("train")) for s in self.studies}
        return {id: dict(zip(ABOUT_DATA.names, (*found[id], id), strict=True)) for id in found}

    def condition(self, id: str) -> Condition:
        if not isinstance(id, str) or id not in self.rows:
            raise InputError(
                f"These results have no condition {id!r}. Give an id from the column `condition` "
                'of a table, such as table("conditions").'
            )
        return self.conditions[id]

    def narrowed(
        self, where: Mapping[str, object], columns: Iterable[pa.Field] = ()
    ) -> tuple["Selection", dict[str, object]]:
        """The conditions that have these settings, and the items of `where` that aren't settings.

        If a key names both a setting and one of `columns`, it means the column, provided that the
        column's type could hold the value.
        """
        theirs = {c.name for c in columns if c.name in where and fits(c.type, where[c.name])}
        keys = {
            *SETTINGS,
            *OF_A_STUDY,
            *ABOUT_DATA.names,
            "condition",
            *(k for row in self.rows.values() for k in row),
        }
        rows, studies, rest = self.rows, self.studies, {}
        for given, wanted in where.items():
            key = given.removesuffix("_setting")
            if key not in keys or given in theirs:
                rest[given] = wanted
                continue
            if key == "sweep":
                found: list[object] = [study.sweep for study in studies]
                studies = [s for s in studies if any(is_value(s.sweep, w) for w in listed(wanted))]
                ids = {id for study in studies for id in study.conditions}
            else:
                conditions = {id: self.conditions[id] for id in rows}
                known = {id: self.about_data[row["data_id"]] | row for id, row in rows.items()}
                found = [conditions[id].settings().get(key, known[id].get(key)) for id in rows]
                ids = conditions_with(key, wanted, conditions, known, studies)
            if not (rows := {id: row for id, row in rows.items() if id in ids}):
                values = dict.fromkeys(format_value(value) for value in found if value is not None)
                have = ", ".join(list(values)[:20]) or "none"
                asked = ",".join(map(str, wanted)) if isinstance(wanted, list) else repr(wanted)
                raise InputError(f"No condition has {key}={asked}. For {key}, they have: {have}.")
        kept = [own for study in studies if (own := study.only(rows)).conditions]
        return dataclasses.replace(self, rows=rows, studies=kept), rest

    def studies_of(self, part: "Selection") -> "Selection":
        """The studies that have a condition in `part`, each with all of its conditions."""
        wanted = {(study.sweep, study.data_id) for study in part.studies}
        return self.of_studies([s for s in self.studies if (s.sweep, s.data_id) in wanted])

    def of_studies(self, studies: list[Study]) -> "Selection":
        rows = {id: self.rows[id] for study in studies for id in study.conditions}
        return dataclasses.replace(self, rows=rows, studies=studies)

    def matching_rows(self, table: pa.Table) -> pa.Table:
        """The rows of a table that are about these conditions."""
        kept = {
            "sweep": [study.sweep for study in self.studies],
            "data_id": [row["data_id"] for row in self.rows.values()],
        } | {key: list(self.rows) for key in ("condition", "condition_a", "condition_b")}
        for key in kept.keys() & table.column_names:
            if table[key].type == pa.string():
                among = pc.is_in(table[key], pa.array(kept[key], pa.string()))
                table = table.filter(pc.or_(among, pc.is_null(table[key])))
        if "conditions" in table.column_names:  # The ids that a claim rests on.
            lists = (str(ids or "").split() for ids in table["conditions"].to_pylist())
            about = [not ids or any(id in self.rows for id in ids) for ids in lists]
            table = table.filter(pa.array(about, pa.bool_()))
        return table
