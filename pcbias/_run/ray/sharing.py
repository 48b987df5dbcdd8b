"""Hands prepared data to the workers through Ray's object store, as soon as each is ready."""

import asyncio
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pcbias._data.prepare import Prepared


@dataclass(frozen=True)
class SharedData:
    """A `Prepared` whose arrays are references into Ray's object store."""

    fields: dict[str, Any]
    extras: dict[str, Any]

    @classmethod
    def put(cls, data: Prepared, latest: dict[str, tuple[np.ndarray, Any]]) -> "SharedData":
        """`latest` has the last array of each name, so that one that repeats is put only once."""

        def reference(name: str, value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return value
            if name not in latest or latest[name][0] is not value:
                latest[name] = value, ray.put(value)
            return latest[name][1]

        names = (field.name for field in dataclasses.fields(data) if field.name != "extras")
        fields = {name: reference(name, getattr(data, name)) for name in names}
        return cls(fields, {name: reference(name, array) for name, array in data.extras.items()})

    def get(self) -> Prepared:
        fields, extras = (
            {k: ray.get(v) if isinstance(v, ray.ObjectRef) else v for k, v in part.items()}
            for part in (self.fields, self.extras)
        )
        return Prepared(**fields, extras=extras)


class _Shelf:
    """An actor on the head's node, with each condition's data. `get` waits until they are there."""

    def __init__(self) -> None:
        self._items: dict[str, asyncio.Future[SharedData]] = defaultdict(asyncio.Future)

    async def put(self, id: str, data: SharedData) -> None:
        self._items[id].set_result(data)

    async def get(self, id: str) -> SharedData:
        return await asyncio.shield(self._items[id])


def from_shelf(shelf: Any, id: str) -> Prepared:
    """A condition's data, for a worker."""
    return ray.get(shelf.get.remote(id)).get()


class Supply:
    """The head's side of the shelf."""

    def __init__(self) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor: Any = ray.remote(_Shelf)
        options = {"num_cpus": 0, "max_concurrency": 10**6, "scheduling_strategy": here}
        self.shelf = actor.options(**options).remote()
        self._latest: dict[str, tuple[np.ndarray, Any]] = {}

    def fill(
        self, prepared: Iterator[tuple[str, Prepared | None]], most: int | None = None
    ) -> None:
        """Share the rest of the conditions' data, or only the next `most`."""
        for id, data in itertools.islice(prepared, most):
            if data:
                self.shelf.put.remote(id, SharedData.put(data, self._latest))

    def close(self) -> None:
        self._latest.clear()
        ray.kill(self.shelf)
