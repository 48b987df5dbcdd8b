"""What the head computes and stores before any training: all that needs no network."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._base.words import count
from pcbias._data.comparison import spread_in_words, unlike
from pcbias._data.prepare import Preparer
from pcbias._run.datasets import register_dataset
from pcbias._run.plan import Plan
from pcbias._run.progress import Display
from pcbias._run.rehearsal import rehearse
from pcbias._run.units import PlannedEnsemble
from pcbias._store.conditions import condition_row
from pcbias._store.examples import png
from pcbias._store.ledger import Inventory
from pcbias._store.schemas import build
from pcbias._store.store import Store
from pcbias.analysis._claims.experiment import PAPERS

_SAMPLES = 8


def register(plan: Plan, store: Store, inventory: Inventory, display: Display) -> None:
    """Describe the sweeps, their conditions and their data in the store."""
    _refuse_borrowed_names(plan, store)
    for preparer, ensembles in registered_data(plan, store, display.warn):
        if preparer:
            rehearse([each for each in ensembles if each.lacking(inventory)], preparer)
        for ensemble in ensembles:
            register_condition(store, preparer, ensemble)
            for measurement in ensemble.measurements:
                try:
                    if measurement.on_head and preparer:
                        measurement.on_head(store, preparer, ensemble.condition)
                except InputError as error:  # A forecast of divergence doesn't stop the sweep.
                    display.say(f"Condition {ensemble.id} has no {measurement.name}. {error}")
    rows_by_id = store.conditions(each.id for each in plan.ensembles)
    if odd := [each for each in plan.ensembles if unlike(rows_by_id[each.id].get("test_spread"))]:
        first = min(odd, key=lambda each: each.condition.whitened)
        why = spread_in_words(rows_by_id[first.id]["test_spread"], first.condition.whitened)
        others = f" and {count(len(odd) - 1, 'other condition')}" * (len(odd) > 1)
        display.warn(f"{why} This is under {plan.describe(first)}{others}.")
    for sweep, ensembles_by_id in plan.asked.items():
        rows = [
            {
                "sweep": sweep.name,
                "condition": ensemble.id,
                "members": ensemble.members,
                "measurements": list(ensemble.tables),
                "analysis": sweep.experiment.label,
            }
            for ensemble in ensembles_by_id.values()
        ]
        if rows:
            store.add_sweep(sweep.name, rows)


def registered_data(
    plan: Plan, store: Store, warn: Callable[[str], object]
) -> Iterator[tuple[Preparer | None, list[PlannedEnsemble]]]:
    """`plan.by_dataset`, with each dataset stored. Amplifying never shrinks a band, so the plan
    loses the conditions whose band has its share already, which only the PCs can tell.
    """
    for preparer, ensembles in plan.by_dataset(store):
        full = {}
        if preparer:
            register_dataset(store, preparer)
            for each in (each for each in ensembles if each.condition.amplify_to):
                held = preparer.amplified_variance(each.condition, before=True)
                if held >= each.condition.amplify_to:
                    full[each.id] = (
                        f"The {each.condition.amplify} PCs of {each.dataset} hold {held:.3g} of "
                        f"the variance under {plan.describe(each)}, so amplify_to="
                        f"{each.condition.amplify_to:g} can't amplify them."
                    )
        if full:
            why, remedy = next(iter(full.values())), "Raise amplify_to, or give amplify_strength."
            if len(full) == len(plan.ensembles):
                raise InputError(f"{why} {remedy}")
            warn(f"{why} That leaves out {count(len(full), 'condition')}. {remedy}")
            plan.leave_out(full)
        yield preparer, [each for each in ensembles if each.id not in full]


def register_data(plan: Plan, store: Store) -> None:
    """The slow part of `register`. It runs no user's code, so other work can go on beside it."""
    for preparer, _ in plan.by_dataset(store):
        if preparer and not store.has("examples", preparer.dataset.id):
            register_dataset(store, preparer)


def _refuse_borrowed_names(plan: Plan, store: Store) -> None:
    """A user's sweep and one of the papers' would be reported as one if they shared a name."""
    labels = {sweep.name: sweep.experiment.label for sweep in plan.asked if sweep.name in PAPERS}
    for row in store.sweeps() if labels else ():
        if labels.get(row["sweep"], row["analysis"]) != row["analysis"]:
            raise InputError(
                f"{store.files.where()} holds another sweep named {row['sweep']}, which is a "
                "built-in experiment's name. Rename yours, or use another store."
            )


def register_condition(store: Store, preparer: Preparer | None, ensemble: PlannedEnsemble) -> None:
    condition = ensemble.condition

    def row() -> pa.Table:
        found: dict[str, object] = {}
        if preparer and condition.uses_data:
            preparer.labels(condition)  # They may be refused.
            found["test_spread"] = preparer.test_spread(condition)
            found["test_copies"] = preparer.dataset.shared_examples
            if condition.amplified:
                found["amplified_variance"] = preparer.amplified_variance(condition)
        return condition_row(condition, ensemble.dataset, ensemble.data_id, **found)

    if preparer and condition.amplified and preparer.dataset.is_image:
        store.add("samples", ensemble.id, lambda: _samples(ensemble, preparer))
    store.add("conditions", ensemble.id, row)


def _samples(ensemble: PlannedEnsemble, preparer: Preparer) -> pa.Table:
    """A few training images as the networks see them, each stretched from black to white."""
    condition, dataset = ensemble.condition, preparer.dataset
    chosen = np.unique(np.linspace(0, len(dataset.y_train) - 1, _SAMPLES).astype(int))
    rows = preparer.inputs(condition).training_rows(condition.dtype, chosen)
    images = [png(x, x.min(), x.max()) for x in rows.reshape(-1, *dataset.shape)]
    return build("samples", len(chosen), condition=ensemble.id, example=chosen, image=images)
