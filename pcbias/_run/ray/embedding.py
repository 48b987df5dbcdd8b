"""Runs a frozen encoder on a cluster's workers: one on each card, or on each CPU if it has none.

The head sends the model's files and the examples, so a worker needs neither.
"""

import contextlib
import platform
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import ray

from pcbias._base.errors import Error
from pcbias._data.encoders.files import EncoderFiles
from pcbias._run.ray.capacity import Capacity
from pcbias._run.ray.helpers import result

_BATCHES_A_WORKER = 20  # Fewer don't repay the loading of the model.
_MOST_WORKERS = 32
_AHEAD = 3  # Batches that wait for each worker.


class _Embedder:
    def __init__(self, name: str, contents: dict[str, bytes], kind: str) -> None:
        self._given: Any = name, contents, kind
        self._encoder: Any = None

    def embed(self, examples: Sequence[Any]) -> np.ndarray:
        if self._encoder is None:  # Not in `__init__`, whose errors Ray would take for a death.
            self._encoder, self._given = _loaded(*self._given), None
        return self._encoder(examples) if len(examples) else np.empty(0)


def _loaded(name: str, contents: dict[str, bytes], kind: str) -> Any:
    try:
        from pcbias._data.encoders.model import Encoder
    except ImportError as error:
        raise Error(
            f"The worker on {platform.node()} can't run an encoder, since it lacks {error.name}. "
            "Install pcbias[encoders] on every node."
        ) from error
    with tempfile.TemporaryDirectory() as folder:
        for path, content in contents.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_bytes(content)
        return Encoder(EncoderFiles(name, Path(folder), tuple(contents)), kind)


def embed(
    capacity: Capacity,
    patience: float,
    files: EncoderFiles,
    kind: str,
    batches: Iterable[Sequence[Any]],
    count: int,
) -> Iterator[np.ndarray]:
    """The embeddings of `count` batches, in order. A worker is given work once it has started."""
    cards = int(capacity.gpus > 0)
    wanted = min(capacity.slots(cards), _MOST_WORKERS, -(-count // _BATCHES_A_WORKER))
    contents = ray.put({path: (files.folder / path).read_bytes() for path in files.used})
    actor: Any = ray.remote(_Embedder)
    actor = actor.options(num_cpus=1, num_gpus=cards, max_restarts=-1, max_task_retries=3)
    with contextlib.ExitStack() as stack:
        starting, ready, waiting = {}, deque[Any](), deque[Any]()
        for worker in (actor.remote(files.name, contents, kind) for _ in range(wanted)):
            stack.callback(ray.kill, worker)
            starting[worker.embed.remote([])] = worker
        for batch in batches:
            for loaded in ray.wait(list(starting), timeout=0 if ready else patience)[0]:
                result(loaded)
                ready.append(starting.pop(loaded))
            if not ready:
                raise Error(
                    f"No worker has loaded the encoder in {patience:g} seconds. `ray status` shows "
                    "what is pending: check the quota and spot capacity, or raise --patience."
                )
            ready.rotate()
            waiting.append(ready[0].embed.remote(batch))
            if len(waiting) > _AHEAD * len(ready):
                yield result(waiting.popleft())
        yield from map(result, waiting)
