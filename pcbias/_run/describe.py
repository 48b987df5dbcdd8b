"""Computes and stores all that needs no trained network.

That is each dataset's spectra and examples, and the rows that describe the conditions and sweeps.
Whatever grows with the data is a function of a `Preparer`, so it can run wherever one is.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._base.words import count
from pcbias._conditions.condition import BY_CHANNEL
from pcbias._data.comparison import unlike_splits
from pcbias._data.dataset import Dataset
from pcbias._data.prepare import Apply, Preparer, preparation_order
from pcbias._data.spectrum import Spectrum, stored_name
from pcbias._run.ensemble import PlannedEnsemble, Source
from pcbias._run.plan import Plan
from pcbias._store.adding_data import add_examples, add_scores, add_spectra
from pcbias._store.conditions import condition_row
from pcbias._store.datasets import png
from pcbias._store.schemas import build
from pcbias._store.store import Store

Obstacles = dict[str, tuple[str, str]]  # Why each condition is ruled out, and the remedy.
_SAMPLES = 8


class Group(NamedTuple):
    """The ensembles of one source, with equal inputs adjacent."""

    source: Source
    preparer: Preparer | None  # None if they need no dataset.
    ensembles: list[PlannedEnsemble]


class Preparers:
    """A `Preparer` for each source, on the store's spectra.

    Only the latest is kept, with what it has prepared, so memory doesn't grow with the datasets.
    """

    def __init__(self, datasets: Mapping[str, Dataset], store: Store) -> None:
        self.datasets, self.store = datasets, store
        self.of = functools.lru_cache(maxsize=1)(functools.partial(_preparer, datasets, store))

    def groups(self, ensembles: Sequence[PlannedEnsemble]) -> Iterator[Group]:
        for source, own in grouped(ensembles).items():
            yield Group(source, self.of(source) if source.data_id in self.datasets else None, own)


def _preparer(datasets: Mapping[str, Dataset], store: Store, source: Source) -> Preparer:
    def stored(basis: str) -> Spectrum:
        return store.spectrum(source.data_id, stored_name(basis, source.rule))

    return Preparer(datasets[source.data_id], stored, source.rule)


def grouped(ensembles: Sequence[PlannedEnsemble]) -> dict[Source, list[PlannedEnsemble]]:
    groups: dict[Source, list[PlannedEnsemble]] = {}
    for each in ensembles:
        groups.setdefault(each.source, []).append(each)
    return {
        source: sorted(group, key=lambda each: preparation_order(each.condition))
        for source, group in groups.items()
    }


class Describer:
    """`elsewhere` applies a function to a source's preparer in another process.

    A user's transform stays in this one, since it may read this machine's files.
    """

    def __init__(
        self, preparers: Preparers, elsewhere: Callable[[Source], Apply] | None = None
    ) -> None:
        self._preparers, self._store, self._elsewhere = preparers, preparers.store, elsewhere
        self.ruled_out: Obstacles = {}
        self.stored: set[Source] = set()  # Their spectra are in the store.
        self.decomposed: set[Source] = set()  # Their obstacles are known, too.

    def register_data(self, plan: Plan, warn: Callable[[str], object]) -> Plan:
        """Store each dataset's spectra and examples. Returns the plan, less the conditions that
        the PCs rule out.
        """
        for group in self._preparers.groups(plan.ensembles):
            if group.preparer:
                add_spectra(self._store, group.preparer, self._apply(group))
                self.stored |= {group.source, Source(group.source.data_id, BY_CHANNEL)}
                doubtful = [(e, plan.describe(e)) for e in group.ensembles if e.condition.along_pcs]
                apply = self._apply(group, transforms=True)
                self.ruled_out |= apply(_obstacles, doubtful) if doubtful else {}
                self.decomposed.add(group.source)
                add_examples(self._store, group.preparer, self._apply(group))
        if self.ruled_out:
            why, remedy = next(iter(self.ruled_out.values()))
            if len(self.ruled_out) == len(plan.ensembles):
                raise InputError(f"{why} {remedy}")
            warn(f"{why} That leaves out {count(len(self.ruled_out), 'condition')}. {remedy}")
        return plan.without(self.ruled_out)

    def assume_stored(self, plan: Plan) -> None:
        """In place of `register_data`, for a plan that another describer has registered."""
        self.decomposed |= {each.source for each in plan.ensembles}
        self.stored |= self.decomposed | {Source(id, BY_CHANNEL) for id, _ in self.decomposed}

    def register_conditions(self, group: Group, say: Callable[[str], object]) -> None:
        """Store the files that describe each condition, unless they are there."""
        store, known = self._store, self._store.conditions(each.id for each in group.ensembles)

        def lacking(ensemble: PlannedEnsemble) -> set[str]:
            tables = [table for each in ensemble.measurements for table in each.tables_in_advance]
            if group.preparer and group.preparer.pictured(ensemble.condition):
                tables.append("samples")
            absent = {table for table in tables if not store.has(table, ensemble.id)}
            return absent if ensemble.id in known else absent | {"conditions"}

        wanted = [(each, tables) for each in group.ensembles if (tables := lacking(each))]
        if group.preparer and wanted:
            found = self._apply(group, transforms=True)(_descriptions, wanted)
        else:
            found = [_Description({}, {}, []) for _ in wanted]
        for (ensemble, absent), (columns, tables, remarks) in zip(wanted, found, strict=True):
            row = ensemble.condition, ensemble.dataset, ensemble.data_id
            for table, content in tables.items():
                store.add(table, ensemble.id, content)
            if "conditions" in absent:
                store.add("conditions", ensemble.id, condition_row(*row, **columns))
            for remark in remarks:
                say(remark)

    def score_examples(self, plan: Plan, neighbours: Callable[[str], bool]) -> None:
        """Store the scores that come from the data alone. `neighbours` takes a `data_id`."""
        for data_id in {each.data_id: None for each in plan.ensembles if each.data}:
            preparer = self._preparers.of(source := Source(data_id, BY_CHANNEL))
            apply = self._apply(Group(source, preparer, []))
            add_scores(self._store, preparer, apply, neighbours(data_id))

    def _apply(self, group: Group, transforms: bool = False) -> Apply:
        assert group.preparer
        stays = transforms and any(each.has_users_transform for each in group.ensembles)
        return (
            group.preparer.apply if stays or not self._elsewhere else self._elsewhere(group.source)
        )


def _obstacles(preparer: Preparer, named: list[tuple[PlannedEnsemble, str]]) -> Obstacles:
    return {e.id: why for e, name in named if (why := preparer.obstacle(e.condition, name))}


class _Description(NamedTuple):
    columns: dict[str, object]  # Of `conditions`: those about its prepared data.
    tables: dict[str, pa.Table]
    remarks: list[str]


def _descriptions(
    preparer: Preparer, wanted: list[tuple[PlannedEnsemble, set[str]]]
) -> list[_Description]:
    """Each ensemble comes with the tables that it lacks."""
    found = []
    for ensemble, lacking in wanted:
        c, tables, remarks = ensemble.condition, {}, []
        columns = preparer.describe(c) if "conditions" in lacking and c.uses_data else {}
        if "samples" in lacking:
            tables["samples"] = _samples(ensemble, preparer)
        for each in (m for m in ensemble.measurements if lacking & {*m.tables_in_advance}):
            try:
                tables |= each.in_advance(preparer, c)
            except InputError as error:  # A forecast of divergence doesn't stop the sweep.
                remarks.append(f"Condition {ensemble.id} has no {each.name}. {error}")
        found.append(_Description(columns, tables, remarks))
    return found


def _samples(ensemble: PlannedEnsemble, preparer: Preparer) -> pa.Table:
    """A few training images as the networks see them, each stretched from black to white."""
    condition, dataset = ensemble.condition, preparer.dataset
    chosen = np.unique(np.linspace(0, len(dataset.y_train) - 1, _SAMPLES).astype(int))
    rows = preparer.inputs(condition).training_rows(condition.dtype, chosen)
    images = [png(x, x.min(), x.max()) for x in rows.reshape(-1, *dataset.shape)]
    return build("samples", len(chosen), condition=ensemble.id, example=chosen, image=images)


def warn_of_unlike_splits(plan: Plan, store: Store, warn: Callable[[str], object]) -> None:
    by_id = {each.id: each for each in plan.ensembles}
    conditions = {id: each.condition for id, each in by_id.items()}
    ids, why = unlike_splits(conditions, store.conditions(by_id))
    if ids:
        others = f" and {count(len(ids) - 1, 'other condition')}" * (len(ids) > 1)
        warn(f"{why} This is under {plan.describe(by_id[ids[0]])}{others}.")


def register_sweeps(plan: Plan, store: Store) -> None:
    for sweep, ensembles in plan.asked.items():
        rows = [
            {
                "sweep": sweep.name,
                "condition": ensemble.id,
                "members": ensemble.members,
                "measurements": list(ensemble.tables),
                "analysis": sweep.analysis,
            }
            for ensemble in ensembles.values()
        ]
        if rows:
            store.add_sweep(sweep.name, rows)
