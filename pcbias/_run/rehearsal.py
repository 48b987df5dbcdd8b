"""Tries transforms and measurements on the head, so that a fault shows before training."""

import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.models import MODELS
from pcbias._conditions.user_code.calling import seeded
from pcbias._conditions.user_code.code import UserCode, short_name
from pcbias._conditions.user_code.watch import watched
from pcbias._data.prepare import Preparer
from pcbias._data.transforms import Step, steps_of
from pcbias._measurements import built_in_names
from pcbias._measurements._measurement import Measurement
from pcbias._models.classifier import networks_of
from pcbias._run.plan import prepared
from pcbias._run.units import PlannedEnsemble


def rehearse(ensembles: Sequence[PlannedEnsemble], preparer: Preparer) -> None:
    """Each transform at each value of its parameters, and each measurement on each model."""
    steps = dict.fromkeys(step for each in ensembles for step in steps_of(each.condition))
    repeated: set[str] = set()
    for step in (step for step in steps if isinstance(step.label, UserCode)):
        with watched(f"The transform {step}"):
            _try_transform(step, preparer, twice=step.label not in repeated)
        repeated.add(step.label)
    tried: set[Hashable] = set()
    for ensemble in ensembles:
        c, doubtful = ensemble.condition, _doubtful(ensemble)
        if doubtful and (key := (doubtful, c.model, c.depth, c.dtype)) not in tried:
            tried.add(key)
            _try_measurements(ensemble, doubtful, preparer)


def _doubtful(ensemble: PlannedEnsemble) -> tuple[Measurement, ...]:
    """A user's measurements, and ours too if the network isn't built in."""
    own_network = ensemble.condition.model not in MODELS
    return tuple(
        each
        for each in ensemble.measurements
        if each.probe and (own_network or each.name not in built_in_names())
    )


def _try_measurements(
    ensemble: PlannedEnsemble, measurements: tuple[Measurement, ...], preparer: Preparer
) -> None:
    from pcbias._training.ensemble import Ensemble  # Only these runs wait for torch.

    on_cpu = dataclasses.replace(ensemble.condition, precision=ensemble.condition.dtype)
    tried = dataclasses.replace(ensemble, condition=on_cpu, measurements=measurements)
    data = prepared(tried, preparer)
    with watched(f"A measurement of {short_name(on_cpu.model)}"), seeded(0):
        Ensemble(networks_of(on_cpu), on_cpu, data, [0], measurements=measurements).rehearse()


def _try_transform(step: Step, preparer: Preparer, twice: bool) -> None:
    def result() -> tuple[np.ndarray, np.ndarray]:
        return preparer.untransformed().then(step).rows("float64")

    first = result()
    if twice and not all(map(_same, first, result())):
        raise InputError(
            f"The transform {step} gives other values each time, so members that are trained at "
            "different times would see different data. Give its generator a seed, as in "
            "np.random.default_rng(0)."
        )


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    """To float32's rounding, since a threaded library may sum in another order."""
    tolerance = 1e-5 * max(-a.min(), a.max())
    return all(np.abs(x - y).max() <= tolerance for x, y in zip(a, b, strict=True))
