"""The order of learning that the spectrum predicts. The head computes it, with no network."""

import numpy as np
import pyarrow as pa

from pcbias._conditions.settings import Condition
from pcbias._data.prepare import Preparer
from pcbias._measurements._measurement import Measurement
from pcbias._store.schemas import build
from pcbias._store.store import Store
from pcbias._theory.forecast import Forecast, forecast


def store_forecast(store: Store, preparer: Preparer, condition: Condition) -> Forecast:
    id = condition.identity(preparer.dataset.id)
    found = forecast(condition, preparer.prepare(condition), preparer.inputs(condition).uncentred())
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


def _unless_stored(store: Store, preparer: Preparer, condition: Condition) -> None:
    if not store.has_forecast(condition.identity(preparer.dataset.id)):
        store_forecast(store, preparer, condition)


MEASUREMENT = Measurement("forecast", None, lambda c: c.plain_descent, on_head=_unless_stored)
