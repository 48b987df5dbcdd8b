"""Hands prepared data to the trials through Ray's object store, a little ahead of their need.

A condition's inputs are prepared shortly before its first block starts, and released when its last
block ends. So shared memory doesn't grow with the grid.
"""

import asyncio
import dataclasses
import functools
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pcbias._data.prepare import Prepared, Preparer
from pcbias._run.block import Block
from pcbias._run.describe import Describer, Preparers
from pcbias._run.ensemble import PlannedEnsemble, extras_of
from pcbias._run.ray.helpers import ARRAYS, Helpers

Shared = dict[str, Any]  # Values by name, with references in place of arrays.
# Each preparer's last array of each name, so that one that repeats is put only once.
_LATEST = weakref.WeakKeyDictionary[Preparer, dict[str, tuple[np.ndarray, Any]]]()


def _shared(preparer: Preparer, values: Mapping[str, Any]) -> Shared:
    latest, found = _LATEST.setdefault(preparer, {}), dict(values)
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            if name not in latest or latest[name][0] is not value:
                latest[name] = value, ray.put(value)
            found[name] = latest[name][1]
    return found


def _arrays(preparer: Preparer, ensemble: PlannedEnsemble) -> Shared:
    data = preparer.prepare(ensemble.condition)
    names = (field.name for field in dataclasses.fields(data) if field.name != "extras")
    return _shared(preparer, {name: getattr(data, name) for name in names})


def _extras(preparer: Preparer, ensemble: PlannedEnsemble) -> Shared:
    return _shared(preparer, extras_of(ensemble, preparer))


class _Shelf:
    """An actor on the head's node. `get` waits until its item is there."""

    def __init__(self) -> None:
        self._items: dict[str, asyncio.Future[Any]] = defaultdict(asyncio.Future)

    async def put(self, key: str, boxed: list[Any]) -> None:
        """A reference comes in a list, or Ray would wait for its value."""
        self._items[key].set_result(boxed)

    async def get(self, key: str) -> Any:
        return await asyncio.shield(self._items[key])

    async def drop(self, *keys: str) -> None:
        for key in keys:
            self._items.pop(key, None)


def _fetch(shelf: Any, key: str) -> dict[str, Any] | None:
    (item,) = ray.get(shelf.get.remote(key))
    shared = _value(item)
    return shared and {name: _value(each) for name, each in shared.items()}


def _value(item: Any) -> Any:
    return ray.get(item) if isinstance(item, ray.ObjectRef) else item


class _Later(Mapping[str, np.ndarray]):
    """A measurement reads its extras as a block ends, so training needn't wait for them."""

    def __init__(self, fetch: Callable[[], Any]) -> None:
        self._values = functools.cache(fetch)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._values()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values())

    def __len__(self) -> int:
        return len(self._values())


def from_shelf(shelf: Any, id: str) -> Prepared | None:
    """A condition's data, for a trial. None if the PCs rule the condition out."""
    arrays, extras = _fetch(shelf, id), _Later(functools.partial(_fetch, shelf, f"{id} extras"))
    return Prepared(**arrays, extras=extras) if arrays else None


class Supply:
    """The head's side of the shelf. Tune's own thread calls it, and it seldom waits."""

    def __init__(self, preparers: Preparers, helpers: Helpers, describer: Describer) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor: Any = ray.remote(_Shelf)
        options = {"num_cpus": 0, "max_concurrency": 10**6, "scheduling_strategy": here}
        self.shelf = actor.options(**options).remote()
        self._preparers, self._helpers, self._describer = preparers, helpers, describer
        self.expect([], 0)

    def expect(self, blocks: Sequence[Block], slots: int) -> None:
        """The blocks of a pass, in order."""
        self._coming = deque(block for block in blocks if block.ensemble.data)
        self._left = Counter(block.ensemble.id for block in self._coming)
        self._stocked: dict[str, PlannedEnsemble] = {}
        self._without_extras: dict[str, PlannedEnsemble] = {}
        # Every trial that Tune has running or pending must be within reach of its data.
        self._room = 2 * slots + 2

    def top_up(self) -> None:
        while True:
            for id, ensemble in list(self._without_extras.items()):
                if ensemble.source in self._describer.decomposed:
                    self._put(f"{id} extras", _extras, self._without_extras.pop(id))
            if not (self._coming and self._room > 0 and self._stock(self._coming[0].ensemble)):
                return
            self._coming.popleft()
            self._room -= 1

    def ended(self, block: Block) -> None:
        if block.ensemble.data:
            id = block.ensemble.id
            self._room += 1
            self._left[id] -= 1
            if not self._left[id]:
                self._stocked.pop(id, None)
                self._without_extras.pop(id, None)
                self.shelf.drop.remote(id, f"{id} extras")

    def close(self) -> None:
        ray.kill(self.shelf)

    def _stock(self, ensemble: PlannedEnsemble) -> bool:
        """False if it must wait for the PCs."""
        if ensemble.id in self._stocked or not self._left[ensemble.id]:
            return True
        if ensemble.condition.along_pcs and ensemble.source not in self._describer.decomposed:
            return False
        self._stocked[ensemble.id] = ensemble
        if ensemble.id in self._describer.ruled_out:
            self.shelf.put.remote(ensemble.id, [None])
        else:
            self._put(ensemble.id, _arrays, ensemble)
            self._without_extras[ensemble.id] = ensemble
        return True

    def _put(self, key: str, make: Callable[..., Shared], ensemble: PlannedEnsemble) -> None:
        # A user's transform may read the head's files, and draw from the global generators. So it
        # runs here, while Tune doesn't.
        if ensemble.has_users_transform:
            item = make(self._preparers.of(ensemble.source), ensemble)
        else:
            item = self._helpers.start(ARRAYS, ensemble.source, make, ensemble)
        self.shelf.put.remote(key, [item])
