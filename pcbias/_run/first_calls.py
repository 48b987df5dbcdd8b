"""Calls each of the user's parts before ids are made, to find the files and modules it reads."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pcbias._conditions.user_code.calling import seeded
from pcbias._conditions.user_code.code import Captures, short_name
from pcbias._conditions.user_code.fingerprint import Fingerprint
from pcbias._conditions.user_code.observer import Observer, may_read
from pcbias._conditions.user_code.watch import watched
from pcbias._data.dataset import Dataset
from pcbias._data.prepare import Prepared, Preparer
from pcbias._data.transforms import steps_of
from pcbias._measurements._measurement import Measurement
from pcbias._models.classifier import networks_of
from pcbias._run.checks import some_rows
from pcbias._run.units import PlannedEnsemble

Call = Callable[[], object]
Prepare = Callable[[PlannedEnsemble, Preparer], Prepared]


def note_reads(
    ensembles: Sequence[PlannedEnsemble],
    datasets: Mapping[str, Dataset],
    prepare: Prepare,
    capture: Captures,
) -> bool:
    """Give `capture` what each part reads. Returns whether any of them reads anything."""
    observers: dict[str, Observer] = {}
    for label, set_up in _calls(ensembles, datasets, prepare, capture):
        code = capture.fingerprint(label)
        assert code
        if label not in observers:
            observers[label] = Observer(code)
        # A fault in the user's code is reported by the checks before training.
        with watched(short_name(label)), seeded(0), _eagerly(code), contextlib.suppress(Exception):
            observers[label].watch(set_up())
    found = {label: reads for label, each in observers.items() if (reads := each.reads())}
    for label, reads in found.items():
        capture.add_reads(label, reads)
    return bool(found)


def _calls(
    ensembles: Sequence[PlannedEnsemble],
    datasets: Mapping[str, Dataset],
    prepare: Prepare,
    capture: Captures,
) -> Iterator[tuple[str, Callable[[], Call]]]:
    """A network on each dataset, a transform at each value, and a measurement on each model."""

    @functools.lru_cache(maxsize=1)
    def preparer(data_id: str, rule: str) -> Preparer:
        return Preparer(datasets[data_id], rule=rule)

    @functools.cache
    def is_doubtful(label: str) -> bool:
        return (found := capture.fingerprint(label)) is not None and may_read(found)

    def network(each: PlannedEnsemble) -> Call:
        import torch

        c, data = each.condition, each.data
        assert data
        rows = some_rows(datasets.get(each.data_id), data, c)

        def call() -> None:
            built = networks_of(c).build(c, data.shape, data.classes, np.random.default_rng(0))
            for training in (True, False):
                built.train(training)(torch.tensor(rows, dtype=getattr(torch, c.dtype)))

        return call

    def transform(each: PlannedEnsemble) -> Call:
        inputs = preparer(each.data_id, each.condition.standardise).untransformed()
        return functools.partial(inputs.then, steps_of(each.condition)[0])

    def measurement(measured: Measurement, each: PlannedEnsemble) -> Call:
        from pcbias._training.ensemble import Ensemble  # Only these plans wait for torch.

        # On the CPU. An amplification may yet turn out not to suit the data.
        c = dataclasses.replace(each.condition, precision=each.condition.dtype, amplify="none")
        tried = dataclasses.replace(each, condition=c, measurements=(measured,))
        data = prepare(tried, preparer(each.data_id, c.standardise))
        return Ensemble(networks_of(c), c, data, [0], measurements=[measured]).rehearse

    done: set[Hashable] = set()
    for each in sorted(ensembles, key=lambda each: (each.data_id, each.condition.standardise)):
        c, calls = each.condition, list[tuple[str, Hashable, Callable[..., Call]]]()
        loaded = each.data_id in datasets  # A dry run doesn't fetch them.
        if loaded and is_doubtful(c.transform):  # First, since the others' inputs go through it.
            calls.append((c.transform, steps_of(c)[0], transform))
        if capture.fingerprint(c.model):
            calls.append((c.model, (), network))
        for m in (m for m in each.measurements if loaded and is_doubtful(m.code)):
            calls.append((m.code, (m.name, c.model), functools.partial(measurement, m)))
        for label, variant, set_up in calls:
            if (key := (label, variant, each.data_id)) not in done:
                done.add(key)
                yield label, functools.partial(set_up, each)


def _eagerly(code: Fingerprint) -> Any:
    """`torch.compile` would trace the observer, and leave code of its own to be found."""
    if "torch._dynamo" not in sys.modules and "compile" not in code.words:
        return contextlib.nullcontext()
    import torch

    return torch.compiler.set_stance("force_eager")
