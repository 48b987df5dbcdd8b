"""What the head computes and stores before any training: all that needs no network."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._data import transforms
from pcbias._data.dataset import Dataset
from pcbias._data.prepare import Preparer, inputs_key
from pcbias._data.spectrum import CENTRED, UNCENTRED, decompose
from pcbias._run.units import PlannedEnsemble
from pcbias._spec.settings import Condition
from pcbias._store.examples import dataset_table, examples_table, png, renamed
from pcbias._store.schemas import build
from pcbias._store.store import Store, condition_row
from pcbias._theory.example_scores import example_scores
from pcbias._theory.forecast import Forecast, forecast

_SAMPLES = 8


def register_dataset(store: Store, dataset: Dataset) -> None:
    row = dataset_table(dataset)
    store.add("datasets", dataset.id, lambda: row)
    if store.described("datasets", dataset.id)["names"] != row["names"]:
        if store.has("examples", dataset.id):
            now = renamed(store.described("examples", dataset.id), dataset)
            store.replace("examples", dataset.id, now)
        store.replace("datasets", dataset.id, row)
    if not len(dataset.y_train):
        return
    inputs = functools.cache(lambda: transforms.standardise(dataset))
    for basis in (CENTRED, UNCENTRED):  # One at a time, since each may take a gigabyte.
        store.add_spectrum(dataset.id, basis, lambda basis: decompose(inputs()[0], basis))

    def examples() -> pa.Table:
        scores = example_scores(dataset, inputs(), store.spectrum(dataset.id, CENTRED))
        return examples_table(dataset, scores)

    store.add("examples", dataset.id, examples)


def register_conditions(
    store: Store, preparer: Preparer, cells: list[PlannedEnsemble], say: Callable[[str], object]
) -> None:
    for cell in sorted(cells, key=lambda cell: inputs_key(cell.condition)):
        register_condition(store, preparer, cell.condition)
        if cell.forecast and not store.has_forecast(cell.id):
            try:
                register_forecast(store, preparer, cell.condition)
            except InputError as error:  # Divergence is a result, so the sweep goes on.
                say(f"Condition {cell.id} has no forecast. {error}")


def register_condition(store: Store, preparer: Preparer, condition: Condition) -> None:
    dataset = preparer.dataset
    id = condition.identity(dataset.id)

    def row() -> pa.Table:
        share = None
        if condition.amplified:
            share = transforms.amplified_variance(condition, preparer.spectrum(CENTRED))
        return condition_row(condition, dataset.name, dataset.id, share)

    if condition.amplified and dataset.is_image:
        store.add("samples", id, lambda: _samples(id, preparer, condition))
    store.add("conditions", id, row)


def register_forecast(store: Store, preparer: Preparer, condition: Condition) -> Forecast:
    id = condition.identity(preparer.dataset.id)
    found = forecast(condition, preparer.prepare(condition), preparer.trained_spectrum(condition))
    pcs = len(found.eigenvalues)
    by_pc = build(
        "forecast_pcs",
        pcs,
        condition=id,
        pc=np.arange(1, pcs + 1),
        eigenvalue=found.eigenvalues,
        epochs_to_converge=found.epochs_to_converge,
        remaining=found.remaining,
    )
    by_example = pa.concat_tables(
        build(
            "forecasts", len(a), condition=id, split=s, example=np.arange(len(a)), accessibility=a
        )
        for s, a in found.accessibility.items()
    )
    store.add("forecast_pcs", id, lambda: by_pc)
    store.add("forecasts", id, lambda: by_example)
    return found


def _samples(id: str, preparer: Preparer, condition: Condition) -> pa.Table:
    """A few training images as the networks see them, each stretched from black to white."""
    train, spectrum = preparer.standardised[0], preparer.spectrum(CENTRED)
    chosen = np.unique(np.linspace(0, len(train) - 1, _SAMPLES).astype(int))
    gains = transforms.training_gains(condition, spectrum)
    rows = transforms.rescale(train[chosen], preparer.mean, gains, condition, spectrum)
    images = [png(x, x.min(), x.max()) for x in rows.reshape(-1, *preparer.dataset.shape)]
    return build("samples", len(chosen), condition=id, example=chosen, image=images)
