"""The second stage: compute and store all that needs no trained network.

That is each dataset's examples and spectra, and the rows that describe the conditions and sweeps.
The arrays that members train on are made one condition at a time, as training asks for them.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._base.interruption import in_background
from pcbias._base.version import code_hash
from pcbias._base.words import count
from pcbias._data.comparison import unlike_splits
from pcbias._data.dataset import Dataset
from pcbias._data.prepare import Prepared, Preparer, preparation_order
from pcbias._data.spectrum import Spectrum, stored_name
from pcbias._run.ensemble import PlannedEnsemble, prepared
from pcbias._run.plan import Plan
from pcbias._run.progress import Display
from pcbias._run.tryout import rehearse
from pcbias._store.conditions import condition_row
from pcbias._store.datasets import png
from pcbias._store.inventory import Inventory
from pcbias._store.schemas import build
from pcbias._store.store import Store

_SAMPLES = 8


class Preparers:
    """A `Preparer` for each dataset and rule of standardisation, on the store's spectra.

    Only the latest is kept, with what it has prepared, so memory doesn't grow with the datasets.
    """

    def __init__(self, datasets: Mapping[str, Dataset], store: Store) -> None:
        self._datasets, self.store = datasets, store
        self._preparer = functools.lru_cache(maxsize=1)(
            functools.partial(_preparer, datasets, store)
        )

    def groups(
        self, ensembles: Sequence[PlannedEnsemble]
    ) -> Iterator[tuple[Preparer | None, list[PlannedEnsemble]]]:
        """Each preparer with its ensembles. Those that need no dataset have None."""
        for (id, rule), group in _grouped(ensembles).items():
            yield self._preparer(id, rule) if id in self._datasets else None, group


def _preparer(datasets: Mapping[str, Dataset], store: Store, data_id: str, rule: str) -> Preparer:
    def stored(basis: str) -> Spectrum:
        return store.spectrum(data_id, stored_name(basis, rule))

    return Preparer(datasets[data_id], stored, rule)


def _grouped(ensembles: Sequence[PlannedEnsemble]) -> dict[tuple[str, str], list[PlannedEnsemble]]:
    """By dataset and rule of standardisation. Within a group, equal inputs are adjacent."""
    groups: dict[tuple[str, str], list[PlannedEnsemble]] = {}
    for each in ensembles:
        groups.setdefault((each.data_id, each.condition.standardise), []).append(each)
    return {
        key: sorted(group, key=lambda each: preparation_order(each.condition))
        for key, group in groups.items()
    }


@dataclass(frozen=True, eq=False)
class Work:
    """What preparing hands to training."""

    plan: Plan
    store: Store
    inventory: Inventory  # What the store had when the run began.
    ensembles: Sequence[PlannedEnsemble]  # Those that lack members, in the order of `arrays`.
    preparers: Preparers

    def arrays(self) -> Iterator[tuple[str, Prepared | None]]:
        """Each ensemble's id and data. Equal arrays come one after another, as one object."""
        for preparer, ensembles in self.preparers.groups(self.ensembles):
            for ensemble in ensembles:
                yield ensemble.id, prepared(ensemble, preparer) if preparer else None

    def score_examples(self, neighbours: bool) -> None:
        """Store the scores that come from the data alone. Training doesn't wait for them."""
        for preparer, _ in self.preparers.groups(self.plan.ensembles):
            if preparer:
                self.store.score_examples(preparer, neighbours)


def prepare(
    plan: Plan, store: Store, display: Display, warm_up: Callable[[], object] | None = None
) -> Work:
    """`warm_up` is run on a thread during the PCA, if there is a PCA and then training to do."""
    display.say(f"Store: {store.location}")
    inventory = store.repair(within={each.id for each in plan.ensembles})
    for fault in inventory.losses:
        display.warn(fault.in_words(store.location))
    display.say(f"{plan.overview(inventory)} Code: {code_hash()}.")
    if lacking := plan.lacking(inventory):
        for dataset in plan.datasets.values():
            dataset.complete(display.say)
    if new := [each.name for id, each in plan.datasets.items() if not store.has("examples", id)]:
        display.say(f"Finding the PCs of {', '.join(new)}...")

    preparers = Preparers(plan.datasets, store)
    plan = register_data(plan, preparers, display.warn, warm_up if new and lacking else None)
    for preparer, ensembles in preparers.groups(plan.ensembles):
        if preparer:
            rehearse([each for each in ensembles if each.lacking(inventory)], preparer)
        for ensemble in ensembles:
            register_condition(store, preparer, ensemble)
            if preparer:
                _measure_on_head(store, preparer, ensemble, display.say)
    _warn_of_unlike_splits(plan, store, display.warn)
    _register_sweeps(plan, store)
    in_order = (each for group in _grouped(plan.ensembles).values() for each in group)
    return Work(plan, store, inventory, [e for e in in_order if e.lacking(inventory)], preparers)


def register_data(
    plan: Plan,
    preparers: Preparers,
    warn: Callable[[str], object],
    meanwhile: Callable[[], object] | None = None,
) -> Plan:
    """Store each dataset's examples and spectra. Returns the plan, less the conditions that the
    PCs rule out.
    """
    # The PCA runs none of the user's code, so another thread can work beside it.
    with in_background(meanwhile) if meanwhile else contextlib.nullcontext() as other:
        for preparer, _ in preparers.groups(plan.ensembles):
            if preparer:
                preparers.store.add_dataset(preparer)
        if other:
            other.result()
    ruled_out = {
        each.id: obstacle
        for preparer, ensembles in preparers.groups(plan.ensembles)
        for each in ensembles
        if preparer and (obstacle := preparer.obstacle(each.condition, plan.describe(each)))
    }
    if ruled_out:
        why, remedy = next(iter(ruled_out.values()))
        if len(ruled_out) == len(plan.ensembles):
            raise InputError(f"{why} {remedy}")
        warn(f"{why} That leaves out {count(len(ruled_out), 'condition')}. {remedy}")
    return plan.without(ruled_out)


def register_condition(store: Store, preparer: Preparer | None, ensemble: PlannedEnsemble) -> None:
    """Store the condition's row of `conditions`, unless it is there."""
    condition = ensemble.condition

    def row() -> pa.Table:
        found = preparer.describe(condition) if preparer and condition.uses_data else {}
        return condition_row(condition, ensemble.dataset, ensemble.data_id, **found)

    if preparer and preparer.pictured(condition):
        store.add("samples", ensemble.id, lambda: _samples(ensemble, preparer))
    store.add("conditions", ensemble.id, row)


def _samples(ensemble: PlannedEnsemble, preparer: Preparer) -> pa.Table:
    """A few training images as the networks see them, each stretched from black to white."""
    condition, dataset = ensemble.condition, preparer.dataset
    chosen = np.unique(np.linspace(0, len(dataset.y_train) - 1, _SAMPLES).astype(int))
    rows = preparer.inputs(condition).training_rows(condition.dtype, chosen)
    images = [png(x, x.min(), x.max()) for x in rows.reshape(-1, *dataset.shape)]
    return build("samples", len(chosen), condition=ensemble.id, example=chosen, image=images)


def _measure_on_head(
    store: Store, preparer: Preparer, ensemble: PlannedEnsemble, say: Callable[[str], object]
) -> None:
    for measurement in ensemble.measurements:
        try:
            if measurement.on_head:
                measurement.on_head(store, preparer, ensemble.condition)
        except InputError as error:  # A forecast of divergence doesn't stop the sweep.
            say(f"Condition {ensemble.id} has no {measurement.name}. {error}")


def _warn_of_unlike_splits(plan: Plan, store: Store, warn: Callable[[str], object]) -> None:
    by_id = {each.id: each for each in plan.ensembles}
    conditions = {id: each.condition for id, each in by_id.items()}
    ids, why = unlike_splits(conditions, store.conditions(by_id))
    if ids:
        others = f" and {count(len(ids) - 1, 'other condition')}" * (len(ids) > 1)
        warn(f"{why} This is under {plan.describe(by_id[ids[0]])}{others}.")


def _register_sweeps(plan: Plan, store: Store) -> None:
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
