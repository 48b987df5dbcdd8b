"""Forecasts the conditions of a plan, with no training."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._measurements.forecast import MEASUREMENT, store_forecast
from pcbias._run.plan import Plan
from pcbias._run.register import register_condition, registered_data
from pcbias._run.units import PlannedEnsemble
from pcbias._store.store import Store
from pcbias._theory.forecast import Forecast


@dataclass(frozen=True)
class Prediction:
    ensemble: PlannedEnsemble
    forecast: Forecast
    examples: list[pa.Table]  # Each split's accessibility, with names and labels.


def require_theory(plan: Plan) -> None:
    if not all(MEASUREMENT.suits(ensemble.condition) for ensemble in plan.ensembles):
        raise InputError(
            "The theory is of model=linear under plain SGD. "
            "Leave out bias, momentum, weight_decay, optimizer, schedule, warmup, holdout, "
            "balance, flip and crop, or name a sweep to forecast."
        )


def predict(
    plan: Plan, store: Store, warn: Callable[[str], object] = warnings.warn
) -> Iterator[Prediction]:
    for preparer, ensembles in registered_data(plan, store, warn):
        assert preparer is not None
        for ensemble in sorted(ensembles, key=plan.ensembles.index):
            found = store_forecast(store, preparer, ensemble.condition)
            register_condition(store, preparer, ensemble)
            splits = zip(
                found.accessibility.items(), preparer.labels(ensemble.condition), strict=True
            )
            examples = [
                pa.table(
                    {
                        "condition": pa.repeat(ensemble.id, len(scores)),
                        "split": pa.repeat(split, len(scores)),
                        "example": np.arange(len(scores), dtype=np.int32),
                        "name": preparer.dataset.example_names(split),
                        "label": labels.astype(np.int32),
                        "accessibility": scores,
                    }
                )
                for (split, scores), labels in splits
            ]
            yield Prediction(ensemble, found, examples)
