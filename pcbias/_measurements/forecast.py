"""Stores the forecast in closed form, from `_theory/closed_form.py`. It needs no network."""

import numpy as np
import pyarrow as pa

from pcbias._conditions.condition import Condition
from pcbias._data.prepare import Preparer
from pcbias._measurements._declaration import measurement
from pcbias._measurements._probe import Probe
from pcbias._store.schemas import build
from pcbias._store.store import Store
from pcbias._theory.closed_form import ClosedForm, closed_form
from pcbias._theory.scope import follows_eq4


def store_closed_form(store: Store, preparer: Preparer, condition: Condition) -> ClosedForm:
    id = condition.identity(preparer.dataset.id)
    found = closed_form(condition, preparer)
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
        store_closed_form(store, preparer, condition)


@measurement
class Forecast(Probe):
    on_head = _unless_stored

    @staticmethod
    def suits(condition: Condition) -> bool:
        return follows_eq4(condition)
