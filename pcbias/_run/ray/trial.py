"""The worker's side of a trial: train a block, and hand its messages to Tune."""

import dataclasses
import gc
import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from pcbias._base.errors import first_line
from pcbias._base.version import code_hash
from pcbias._run.block import Block, Message, Spacing, TrialFailure, train_block
from pcbias._run.ray.sharing import from_shelf
from pcbias._store.store import Store

_REPORT_EVERY = 2.0  # Seconds.


@dataclass(frozen=True)
class Job:
    """All that a worker needs."""

    block: Block
    shelf: Any  # The actor that hands out prepared data.
    checkpoint: Any  # A reference into Ray's object store, or None.
    spacing: Spacing
    code: str  # The hash of the head's code.


class _Unfit(Exception):
    """The worker can't train any block."""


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
        if message.last:
            self._messages = iter(())
            _release_inputs()
        return {"done": message.last, "message": message}

    def _next_message(self) -> Message:
        try:
            return next(self._messages)
        except ray.exceptions.RayTaskError as error:  # Preparing its data raised this.
            failure = TrialFailure.of(error.cause)
        except ray.exceptions.RayError as error:  # The cluster's trouble, and not the condition's.
            failure = TrialFailure(f"its data were lost: {first_line(error)}", died=True)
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
    device = _device(job.block)  # First, so that torch loads while the data are prepared.
    block, ensemble = job.block, job.block.ensemble
    data = from_shelf(job.shelf, ensemble.id) if ensemble.data else None
    if ensemble.data and data is None:
        yield Message(1.0, ruled_out=True)
        return
    saved = None if job.checkpoint is None else ray.get(job.checkpoint)
    for message in train_block(block, data, device, saved, job.spacing, _REPORT_EVERY):
        if message.results:
            results = Store.encoded(message.results, ensemble.members)
            message = dataclasses.replace(message, results=results)
        yield message


def _release_inputs() -> None:
    """A finished block's objects refer to each other, and they pin its inputs in shared memory."""
    gc.collect()
    if not gc.get_freeze_count():  # So that later collections skip the libraries' objects.
        gc.freeze()


def _device(block: Block) -> str:
    import torch

    from pcbias._training.device import gpu_obstacle

    torch.set_num_threads(1)
    if not (cards := ray.get_gpu_ids()):
        return "cpu"
    if why := gpu_obstacle():  # Hours on a rented card's CPU would be worse than an error.
        raise _Unfit(
            f"has {block.gpus:g} of GPU {cards[0]}, but {why}. Change that node's driver or its "
            "build of torch, or start it with --num-gpus=0."
        )
    torch.cuda.empty_cache()  # The last trial's memory goes back to those that share the card.
    return "cuda"
