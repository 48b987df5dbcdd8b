"""Processes on the workers' nodes for the work that isn't training, so that the head only writes.

A helper asks Ray for no CPU, since trials hold them all and may be waiting for it. It keeps nothing
but caches, so one that is lost starts again on any node.
"""

import functools
import gc
import itertools
import threading
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from threadpoolctl import threadpool_limits

from pcbias._base import cpus
from pcbias._base.errors import Error, first_line
from pcbias._data.dataset import Dataset
from pcbias._data.prepare import Apply, Preparer
from pcbias._data.spectrum import CENTRED, UNCENTRED, Spectrum, stored_name
from pcbias._run.ensemble import Source
from pcbias._store.store import Store

# Each lane takes its calls in turn, so that none waits for another's long work.
ARRAYS, FACTS, STATISTICS = _LANES = "arrays", "facts", "statistics"
_CPUS_A_HELPER, _MOST_HELPERS = 4, 16
_ATTEMPTS = 4


@dataclass(frozen=True)
class _Materials:
    """What makes a source's `Preparer`, as references into Ray's object store."""

    source: Source
    dataset: Any
    spectra: dict[str, Any]  # The stored files so far, by basis.


class _Helper:
    def __init__(self) -> None:
        threadpool_limits(max(1, cpus.allowed() // 2))  # Trials are running beside it.
        self._lock = threading.Lock()
        self._preparers: dict[str, tuple[Source, Preparer]] = {}  # The latest of each lane.
        self._spectra: dict[tuple[Source, str], Any] = {}

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def apply(
        self, lane: str, materials: _Materials, function: Callable[..., Any], *arguments: Any
    ) -> Any:
        source = materials.source
        with self._lock:
            self._spectra |= {(source, basis): file for basis, file in materials.spectra.items()}
            if self._preparers.get(lane, (None,))[0] != source:
                if self._preparers.pop(lane, None):
                    gc.collect()  # A preparer refers to itself, and may hold gigabytes.
                self._preparers[lane] = source, self._preparer(materials)
        return function(self._preparers[lane][1], *arguments)

    def _preparer(self, materials: _Materials) -> Preparer:
        """The lanes share its standardised data and its spectra."""
        source = materials.source
        if twins := [preparer for own, preparer in self._preparers.values() if own == source]:
            return twins[0].twin()

        def stored(basis: str) -> Spectrum:
            return Store.spectrum_in(ray.get(self._spectra[source, basis]))

        return Preparer(ray.get(materials.dataset), stored, source.rule)


class Helpers:
    """The head's side. The first helper does all the work on the data, from one copy."""

    def __init__(self, datasets: Mapping[str, Dataset], store: Store, cluster_cpus: float) -> None:
        self._store = store
        self.with_spectra: Container[Source] = ()  # The sources whose spectra the store has.
        self.count = max(1, min(_MOST_HELPERS, int(cluster_cpus // _CPUS_A_HELPER)))
        self._actors: dict[int, Any] = {}
        self._turns, self._lock = itertools.count(), threading.Lock()
        self._dataset = functools.cache(lambda data_id: ray.put(datasets[data_id]))
        self._spectra: dict[Source, dict[str, Any]] = {}

    def start(
        self, lane: str, source: Source, function: Callable[..., Any], *arguments: Any
    ) -> Any:
        """A reference to what the function makes of the source's preparer."""
        with self._lock:
            materials = _Materials(source, self._dataset(source.data_id), self._stored(source))
        method = self._actor(0).apply.options(concurrency_group=lane)
        return method.remote(lane, materials, function, *arguments)

    def on(self, source: Source) -> Apply:
        return lambda function, *arguments: result(self.start(FACTS, source, function, *arguments))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """On each helper in turn."""
        method = self._actor(next(self._turns) % self.count).call
        return result(method.options(concurrency_group=STATISTICS).remote(function, *arguments))

    def close(self) -> None:
        for actor in self._actors.values():
            ray.kill(actor)

    def _stored(self, source: Source) -> dict[str, Any]:
        """Helpers use the store's spectra, so that all members share a basis."""
        if source in self.with_spectra and source not in self._spectra:
            names = {basis: stored_name(basis, source.rule) for basis in (CENTRED, UNCENTRED)}
            file = functools.partial(self._store.spectrum_file, source.data_id)
            self._spectra[source] = {basis: ray.put(file(name)) for basis, name in names.items()}
        return self._spectra.get(source, {})

    def _actor(self, number: int) -> Any:
        with self._lock:
            if number not in self._actors:
                self._actors[number] = _new_actor(number)
            return self._actors[number]


def _new_actor(number: int) -> Any:
    """On a node that trains. A cluster that has yet to grow one has only its head."""
    nodes = [n["NodeID"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]
    node = nodes[number % len(nodes)] if nodes else ray.get_runtime_context().get_node_id()
    remote: Any = ray.remote
    actor = remote(concurrency_groups=dict.fromkeys(_LANES, 1))(_Helper)
    return actor.options(
        num_cpus=0,
        max_restarts=-1,
        max_task_retries=_ATTEMPTS - 1,
        scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True),
    ).remote()


def result(reference: Any) -> Any:
    """Raises what the call raised. It waits in short spells, so that its thread can be stopped."""
    while not ray.wait([reference], timeout=0.2)[0]:
        pass
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise Error(
            f"A worker was lost {_ATTEMPTS} times as it prepared the data: {first_line(error)}. If "
            "its node ran out of memory, use --subsample. Otherwise run the same command to resume."
        ) from error
