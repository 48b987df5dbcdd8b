"""The worker's side of a trial: train a block, and hand its results to the head."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from pcbias._data.prepare import Prepared
from pcbias._errors import first_line
from pcbias._settings import Condition
from pcbias._tables import Results

_REPORT_EVERY = 2.0  # Seconds.


@dataclass(frozen=True)
class Job:
    """A block, and the fields of its `Prepared` with arrays as references to Ray's store."""

    id: str
    condition: Condition
    members: tuple[int, ...]
    data: dict[str, Any]

    def failed(self, reason: str) -> Results:
        row = {"state": "failed", "reason": reason, "measurements": []}
        return Results(self.id, [{"member": member, **row} for member in self.members])


class Trial(tune.Trainable):
    """One actor runs many trials in turn, so that it imports torch once."""

    def setup(self, config: dict[str, Any], jobs: list[Job] | None = None) -> None:
        import torch

        torch.set_num_threads(1)
        self._jobs = jobs or []
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._job: Job = self._jobs[new_config["job"]]
        self._work = self._train()
        return True

    def step(self) -> dict[str, Any]:
        try:
            return next(self._work)
        except ray.exceptions.RayError:  # The cluster's trouble, which Tune retries.
            raise
        except Exception as error:  # Tune would retry this too, and get the same error.
            reason = f"{type(error).__name__}: {first_line(error)}"
            return {"done": True, "share": 1.0, "results": self._job.failed(reason)}

    def _train(self) -> Iterator[dict[str, Any]]:
        from pcbias._training.ensemble import Ensemble

        job = self._job
        data = {k: ray.get(v) if isinstance(v, ray.ObjectRef) else v for k, v in job.data.items()}
        device = "cuda" if ray.get_gpu_ids() else "cpu"
        ensemble = Ensemble(job.condition, Prepared(**data), job.members, device)
        reported = time.monotonic()
        for share in ensemble:
            if time.monotonic() - reported > _REPORT_EVERY:
                yield {"share": share}
                reported = time.monotonic()
        yield {"done": True, "share": 1.0, "results": ensemble.results()}
