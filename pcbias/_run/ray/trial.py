"""The worker's side of a trial: train a block, and hand checkpoints and results to the head."""

import platform
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from pcbias._base.errors import first_line
from pcbias._base.version import code_hash
from pcbias._data.prepare import Prepared
from pcbias._families.diagonal.trainer import DiagonalEnsemble
from pcbias._spec.settings import Condition

_REPORT_EVERY = 2.0  # Seconds.


@dataclass(frozen=True)
class Job:
    """All that a worker needs. Whatever is large is a reference into Ray's object store."""

    condition: Condition
    members: tuple[int, ...]
    gpus: float
    data: dict[str, Any]  # The fields of `Prepared`.
    checkpoint: Any
    checkpoint_every: float
    code: str


@dataclass(frozen=True)
class TrialFailure:
    """Why a trial ended without results."""

    reason: str
    out_of_memory: bool = False
    died: bool = False
    unfit: bool = False  # The worker can't train anything, and would fail every trial in turn.


class _Unfit(Exception):
    pass


class Trial(tune.Trainable):
    """One actor runs many trials in turn, so that it imports torch once.

    A step reports the `share` done, and may bring `progress` to save, `results` or a `setback`.
    """

    def setup(self, config: dict[str, Any], jobs: list[Job] | None = None) -> None:
        self._jobs = jobs or []
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._work = _train(self._jobs[new_config["job"]])
        return True

    def step(self) -> dict[str, Any]:
        try:
            return next(self._work)
        except ray.exceptions.RayError:  # The cluster's trouble, and not the condition's.
            raise
        except _Unfit as error:
            setback = TrialFailure(f"The worker on {platform.node()} {error}", unfit=True)
            return {"done": True, "share": 0.0, "setback": setback}
        except Exception as error:
            name, text = type(error).__name__, first_line(error)
            full = name.endswith("MemoryError") or any(
                sign in text for sign in ("out of memory", "can't allocate memory")
            )
            if "CUDA error" in text and not full:  # It spoils the process, so Tune must replace it.
                raise
            return {"done": True, "share": 0.0, "setback": TrialFailure(f"{name}: {text}", full)}


def _train(job: Job) -> Iterator[dict[str, Any]]:
    if code_hash() != job.code:
        raise _Unfit(
            f"has code {code_hash()}, and the sweep began on {job.code}. "
            "Run the same command to go on with the new code."
        )
    data = {k: ray.get(v) if isinstance(v, ray.ObjectRef) else v for k, v in job.data.items()}
    ensemble = _ensemble(job, Prepared(**data))
    reported = saved = time.monotonic()
    for share in ensemble:
        if ensemble.between_epochs and time.monotonic() - saved > job.checkpoint_every:
            yield {"share": share, "progress": ensemble.checkpoint()}
            reported = saved = time.monotonic()
        elif time.monotonic() - reported > _REPORT_EVERY:
            yield {"share": share}
            reported = time.monotonic()
    yield {"done": True, "share": 1.0, "results": ensemble.results()}


def _ensemble(job: Job, data: Prepared) -> Any:
    if job.condition.diagonal:
        return DiagonalEnsemble(job.condition, data, job.members)
    import torch

    from pcbias._training.ensemble import Ensemble

    torch.set_num_threads(1)
    ensemble = Ensemble(job.condition, data, job.members, _device(job))
    if job.checkpoint is not None:
        ensemble.restore(ray.get(job.checkpoint))
    return ensemble


def _device(job: Job) -> str:
    import torch

    if not (cards := ray.get_gpu_ids()):
        return "cpu"
    if not torch.cuda.is_available():  # Hours on a rented card's CPU would be worse than an error.
        raise _Unfit(
            f"has {job.gpus:g} of GPU {cards[0]}, but torch {torch.__version__} can't use CUDA "
            "there. Update that node's driver, or start it with --num-gpus=0."
        )
    torch.cuda.empty_cache()  # The last trial's memory goes back to those that share the card.
    return "cuda"
