"""The head's side: shares the data, runs the trials, and passes on what comes back.

Tune is the scheduler only. What is done is read from the store, and never from Tune's own state.
"""

import contextlib
import dataclasses
import logging
import os
import tempfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import ray
from ray import tune

from pcbias._data.prepare import Prepared
from pcbias._errors import Error, first_line
from pcbias._plan import Block
from pcbias._schedule.trial import Job, Trial
from pcbias._tables import Results

_RETRIES = 3  # For a worker that dies. An exception in training is never retried.


def share(prepared: Iterable[tuple[str, Prepared]]) -> dict[str, dict[str, Any]]:
    """Put each condition's arrays in Ray's object store, once however many conditions use them."""
    latest: dict[str, tuple[np.ndarray, Any]] = {}
    shared = {}
    for id, data in prepared:
        fields = {field.name: getattr(data, field.name) for field in dataclasses.fields(data)}
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                if name not in latest or latest[name][0] is not value:
                    latest[name] = value, ray.put(value)
                fields[name] = latest[name][1]
        shared[id] = fields
    return shared


def run(
    blocks: list[Block],
    shared: dict[str, dict[str, Any]],
    on_progress: Callable[[int, float], None],
    on_results: Callable[[Results], None],
) -> None:
    """Train every block. `on_progress` gets a block's index and the share of it that is done."""
    jobs = [Job(block.id, block.condition, block.members, shared[block.id]) for block in blocks]
    resources = ray.cluster_resources()
    os.environ.update(
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",  # With it, `fit` returns after Ctrl-C as if all were well.
        TUNE_GLOBAL_CHECKPOINT_S="1000000",
        TUNE_MAX_PENDING_TRIALS_PG=str(int(resources.get("CPU", 0)) + 2),
        TUNE_WARN_THRESHOLD_S="1000000",
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # Dense networks are small enough to share a card.
    gpus = (0.25 if all(job.condition.dense for job in jobs) else 1) if "GPU" in resources else 0
    trainable = tune.with_resources(tune.with_parameters(Trial, jobs=jobs), {"cpu": 1, "gpu": gpus})
    courier = _Courier(jobs, on_progress, on_results)
    with tempfile.TemporaryDirectory(prefix="pcbias-tune-") as scratch:
        tuner = tune.Tuner(
            trainable,
            param_space={"job": tune.grid_search(list(range(len(jobs))))},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[courier],
                failure_config=tune.FailureConfig(max_failures=_RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
                tuner.fit()
        except tune.TuneError as error:
            raise courier.error or Error(
                f"Ray Tune stopped: {first_line(error)}. Run the same command to resume."
            ) from error


class _Courier(tune.Callback):
    """Takes results out of Tune's hands as they arrive, so that the driver keeps none."""

    def __init__(
        self,
        jobs: list[Job],
        on_progress: Callable[[int, float], None],
        on_results: Callable[[Results], None],
    ) -> None:
        self._jobs, self._on_progress, self._on_results = jobs, on_progress, on_results
        self.error: Error | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()  # Tune pickles its callbacks for a restore that we never ask for.

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self._on_progress(trial.config["job"], result["share"])
        if "results" in result:
            self._deliver(result.pop("results"))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        error = trial.get_pickled_error() or trial.get_error()
        reason = f"its worker died {_RETRIES + 1} times: {first_line(error)}"
        self._on_progress(trial.config["job"], 1.0)
        self._deliver(self._jobs[trial.config["job"]].failed(reason))

    def _deliver(self, results: Results) -> None:
        try:
            self._on_results(results)
        except Error as error:  # Tune wraps it in one of its own.
            self.error = error
            raise
