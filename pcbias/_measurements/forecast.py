"""The tables of the forecast in closed form, from `_theory/closed_form.py`. It needs no network."""

import numpy as np
import pyarrow as pa

from pcbias._conditions.condition import Condition
from pcbias._data.prepare import Preparer
from pcbias._measurements._declaration import measurement
from pcbias._measurements._probe import Probe
from pcbias._store.schemas import build
from pcbias._theory.closed_form import ClosedForm, closed_form
from pcbias._theory.scope import follows_eq4


def closed_form_tables(id: str, found: ClosedForm) -> dict[str, pa.Table]:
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
    return {"forecast_pcs": by_pc, "forecasts": by_example}


@measurement
class Forecast(Probe):
    tables_in_advance = "forecast_pcs", "forecasts"

    @staticmethod
    def in_advance(preparer: Preparer, condition: Condition) -> dict[str, pa.Table]:
        id = condition.identity(preparer.dataset.id)
        return closed_form_tables(id, closed_form(condition, preparer))

    @staticmethod
    def suits(condition: Condition) -> bool:
        return follows_eq4(condition)
