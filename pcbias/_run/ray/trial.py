"""The worker's side of a trial: train a block, and hand its messages to Tune."""

import dataclasses
import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
from ray import tune

from pcbias._base.version import code_hash
from pcbias._data.prepare import Prepared
from pcbias._run.block import Message, TrialFailure, train_block
from pcbias._run.units import Block

_REPORT_EVERY = 2.0  # Seconds.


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


@dataclass(frozen=True)
class Job:
    """All that a worker needs."""

    block: Block
    data: SharedData | None
    checkpoint: Any  # A reference, or None.
    checkpoint_every: float
    code: str


class _Unfit(Exception):
    pass


class Trial(tune.Trainable):
    """One actor runs many trials in turn, so that it imports torch once."""

    def setup(self, config: dict[str, Any], jobs: list[Job] | None = None) -> None:
        self._jobs = jobs or []
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._messages = _train(self._jobs[new_config["job"]])
        return True

    def step(self) -> dict[str, Any]:
        worker = f"process {os.getpid()} on {platform.node()}"
        message = dataclasses.replace(self._next_message(), worker=worker)
        return {"done": message.last, "message": message}

    def _next_message(self) -> Message:
        try:
            return next(self._messages)
        except ray.exceptions.RayError:  # The cluster's trouble, and not the condition's.
            raise
        except _Unfit as error:
            failure = TrialFailure(f"The worker on {platform.node()} {error}", unfit=True)
        except Exception as error:
            failure = TrialFailure.of(error)
            # A CUDA error leaves the process unusable, so Tune must replace it.
            if "CUDA error" in failure.reason and not failure.out_of_memory:
                raise
        return Message(0.0, failure=failure)


def _train(job: Job) -> Iterator[Message]:
    if code_hash() != job.code:
        raise _Unfit(
            f"has code {code_hash()}, and the sweep began on {job.code}. "
            "Run the same command to go on with the new code."
        )
    data = job.data.get() if job.data else None
    saved = None if job.checkpoint is None else ray.get(job.checkpoint)
    device = _device(job.block)
    yield from train_block(job.block, data, device, saved, job.checkpoint_every, _REPORT_EVERY)


def _device(block: Block) -> str:
    import torch

    torch.set_num_threads(1)
    if not (cards := ray.get_gpu_ids()):
        return "cpu"
    if not torch.cuda.is_available():  # Hours on a rented card's CPU would be worse than an error.
        raise _Unfit(
            f"has {block.gpus:g} of GPU {cards[0]}, but torch {torch.__version__} can't use CUDA "
            "there. Update that node's driver, or start it with --num-gpus=0."
        )
    torch.cuda.empty_cache()  # The last trial's memory goes back to those that share the card.
    return "cuda"
