"""Calls the user's parts on the head, before anything is trained. It does so at three moments.

`note_reads` comes before ids are made, to find the files and modules that each part reads.
`try_out` is part of planning, so a dry run finds a faulty network, loss or optimiser. `rehearse`
waits for the stored PCs, which transforms, samplers and measurements may need.

Networks, losses, optimisers and measurements are called on the head's card, if it has one.
"""

import contextlib
import dataclasses
import functools
import math
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.condition import Condition
from pcbias._conditions.part import Call
from pcbias._conditions.user_code.calling import seeded, watched
from pcbias._conditions.user_code.code import Captures, short_name
from pcbias._conditions.user_code.fingerprint import Fingerprint
from pcbias._conditions.user_code.observer import Observer, may_read
from pcbias._data.dataset import Dataset, Outline
from pcbias._data.prepare import Preparer
from pcbias._measurements._declaration import PlannedMeasurement
from pcbias._run.ensemble import PlannedEnsemble, prepared
from pcbias._training.samplers import Examples
from pcbias._training.samplers.own import OwnOrder

Work = Callable[[], object]
_OF_DATA = "transform", "sampler"  # The kinds of part that are fitted on the training split.
_SAMPLE = 256  # Rows that are standardised for a network's tryout.


def note_reads(
    ensembles: Sequence[PlannedEnsemble], datasets: Mapping[str, Dataset], capture: Captures
) -> bool:
    """Give `capture` what each part reads. Returns whether any of them reads anything."""
    observers: dict[str, Observer] = {}
    for label, set_up in _first_calls(ensembles, datasets, capture):
        code = capture.fingerprint(label)
        assert code
        if label not in observers:
            observers[label] = Observer(code)
        # `try_out` and `rehearse` report a fault in the user's code.
        with watched(short_name(label)), seeded(0), _eagerly(code), contextlib.suppress(Exception):
            observers[label].watch(set_up())
    found = {label: reads for label, each in observers.items() if (reads := each.reads())}
    for label, reads in found.items():
        capture.add_reads(label, reads)
    return bool(found)


def try_out(ensembles: Sequence[PlannedEnsemble], datasets: Mapping[str, Dataset]) -> list[str]:
    """Raises if a network, loss or optimiser that isn't built in can't train. Returns warnings."""
    cautions: list[str] = []
    losses: dict[Hashable, tuple[Condition, Outline]] = {}
    networks: dict[Hashable, tuple[Condition, Outline, str]] = {}
    optimisers: dict[Hashable, tuple[Condition, Outline, str]] = {}
    for each in ensembles:
        if (c := each.condition).classifier and each.data:
            if not c.part("loss").built_in:
                losses[c.calls("loss"), each.data, c.dtype, c.batch_size] = c, each.data
            if not c.part("model").built_in:
                inputs = each.data_id, c.standardise, c.transform, c.dtype, c.batch_size == 1
                networks[c.calls("model"), c.part("loss"), inputs] = c, each.data, each.data_id
            if not c.part("optimizer").built_in:
                key = c.calls("optimizer", "model"), each.data_id, c.dtype, c.constant_lr
                optimisers.setdefault(key, (c, each.data, each.data_id))
    if not (losses or networks or optimisers):
        return cautions
    # Only these plans wait for torch.
    from pcbias._models.user_tryout import on_the_head, try_loss, try_network, try_optimiser

    for c, data in losses.values():
        with on_the_head(f"The loss {short_name(c.loss)}", cautions.append) as device:
            try_loss(c, data, device)
    for c, data, id in networks.values():
        rows = _some_rows(datasets.get(id), data, c)
        with on_the_head(f"The network {short_name(c.model)}", cautions.append) as device:
            cautions.extend(try_network(c, data, rows, device))
    for c, data, id in optimisers.values():
        rows = _some_rows(datasets.get(id), data, c)
        with on_the_head(f"The optimiser {short_name(c.optimizer)}", cautions.append) as device:
            try_optimiser(c, data, rows, device)
    return cautions


def rehearse(ensembles: Sequence[PlannedEnsemble], preparer: Preparer) -> None:
    """Tries each transform and sampler at each of its values, and measurements on each model."""
    calls = dict.fromkeys(call for each in ensembles for call in each.condition.calls("transform"))
    repeated: set[str] = set()
    for call in (call for call in calls if call.is_users):
        with watched(f"The transform {call}"):
            _try_transform(call, preparer, twice=call.label not in repeated)
        repeated.add(call.label)
    tried: set[Hashable] = set()
    for each in ensembles:
        c = each.condition
        drawn = c.calls("sampler", "transform"), c.epochs, c.steps, c.batch_size
        if each.has_users_sampler and drawn not in tried:
            tried.add(drawn)
            with watched(f"The sampler {short_name(c.sampler)}"):
                _sampling(c, preparer)()
        doubtful = tuple(m for m in each.measurements if m.needs_trying(c))
        if doubtful and (key := (doubtful, c.model, c.depth, c.dtype)) not in tried:
            from pcbias._models.user_tryout import on_the_head  # Only these runs wait for torch.

            tried.add(key)
            name = f"A measurement of {short_name(c.model)}"
            with on_the_head(name, warnings.warn) as device, seeded(0):
                _measuring(each, doubtful, preparer, device)()


def _first_calls(
    ensembles: Sequence[PlannedEnsemble], datasets: Mapping[str, Dataset], capture: Captures
) -> Iterator[tuple[str, Callable[[], Work]]]:
    """Each unpinned part at each of its values, on each dataset. A measurement, on each model.

    Each comes as a function that sets the call up, so that only the call itself is observed.
    """

    @functools.lru_cache(maxsize=1)
    def preparer(data_id: str, rule: str) -> Preparer:
        return Preparer(datasets[data_id], rule=rule)

    @functools.cache
    def is_doubtful(label: str) -> bool:
        return (found := capture.fingerprint(label)) is not None and may_read(found)

    def set_up(part: Call | PlannedMeasurement, each: PlannedEnsemble) -> Work:
        c, data = each.condition, each.data
        assert data
        if isinstance(part, Call) and part.part.kind == "transform":
            inputs = preparer(each.data_id, c.standardise).untransformed()
            return functools.partial(inputs.then, part)
        if isinstance(part, Call) and part.part.kind == "sampler":
            return _sampling(c, preparer(each.data_id, c.standardise))
        # Only these plans wait for torch.
        from pcbias._models.user_tryout import try_loss, try_optimiser
        from pcbias._training.device import device_for_tryouts

        device = device_for_tryouts()
        if not isinstance(part, Call):
            return _measuring(each, (part,), preparer(each.data_id, c.standardise), device)
        if part.part.kind == "loss":
            return functools.partial(try_loss, c, data, device)
        rows = _some_rows(datasets.get(each.data_id), data, c)
        work = try_optimiser if part.part.kind == "optimizer" else _call_network
        return functools.partial(work, c, data, rows, device)

    done: set[Hashable] = set()
    for each in sorted(ensembles, key=lambda each: (each.data_id, each.condition.standardise)):
        c, loaded = each.condition, each.data_id in datasets  # A dry run doesn't fetch them.
        # The transform comes first, since the others' inputs go through it.
        parts: list[tuple[str, Any, Hashable]] = [
            (call.label, call, call)
            for call in c.calls("transform", "sampler", "model", "loss", "optimizer")
            if capture.fingerprint(call.label)
            and (call.part.kind not in _OF_DATA or (loaded and is_doubtful(call.label)))
        ]
        measured = (m for m in each.measurements if loaded and is_doubtful(m.code))
        for label, part, key in parts + [(m.code, m, (m.name, c.model)) for m in measured]:
            if (key, each.data_id) not in done:
                done.add((key, each.data_id))
                yield label, functools.partial(set_up, part, each)


def _eagerly(code: Fingerprint) -> Any:
    """`torch.compile` would trace the observer, and leave code of its own to be found."""
    if "torch._dynamo" not in sys.modules and "compile" not in code.words:
        return contextlib.nullcontext()
    import torch

    return torch.compiler.set_stance("force_eager")


def _some_rows(data: Dataset | None, outline: Outline, c: Condition) -> np.ndarray:
    """Three training rows, standardised and through the transform that the condition names."""
    if data is None or data.one_scale:  # Not downloaded or embedded yet.
        return np.random.default_rng(0).normal(size=(3, math.prod(outline.shape)))
    if c.transform == "none":
        data = data.sample(_SAMPLE)
    inputs = Preparer(data, rule=c.standardise).untransformed()
    if c.transform != "none":
        inputs = inputs.then(c.calls("transform")[0])
    return inputs.training_rows("float64", np.arange(3) % len(data.y_train))


def _call_network(c: Condition, data: Outline, rows: np.ndarray, device: str) -> None:
    import torch

    network = c.part("model").build(c, data.shape, data.classes, np.random.default_rng(0), device)
    for training in (True, False):
        network.train(training)(torch.tensor(rows, dtype=getattr(torch, c.dtype), device=device))


def _sampling(c: Condition, preparer: Preparer) -> Work:
    examples = Examples.of(c, preparer.prepare(c))
    return lambda: OwnOrder(c.calls("sampler")[0], examples).try_out()


def _measuring(
    ensemble: PlannedEnsemble,
    measurements: tuple[PlannedMeasurement, ...],
    preparer: Preparer,
    device: str,
) -> Work:
    """At full precision, since the head may not be able to take the condition's."""
    from pcbias._models.user_tryout import rehearsal

    c = dataclasses.replace(ensemble.condition, precision=ensemble.condition.dtype)
    data = prepared(dataclasses.replace(ensemble, condition=c, measurements=measurements), preparer)
    return rehearsal(c, data, measurements, device)


def _try_transform(call: Call, preparer: Preparer, twice: bool) -> None:
    def result() -> tuple[np.ndarray, np.ndarray]:
        return preparer.untransformed().then(call).rows("float64")

    first = result()
    if twice and not all(map(_same, first, result())):
        raise InputError(
            f"The transform {call} gives other values each time, so members that are trained at "
            "different times would see different data. Give its generator a seed, as in "
            "np.random.default_rng(0)."
        )


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    """To float32's rounding, since a threaded library may sum in another order."""
    tolerance = 1e-5 * max(-a.min(), a.max())
    return all(np.abs(x - y).max() <= tolerance for x, y in zip(a, b, strict=True))
