"""One pass of Ray Tune over some jobs.

Tune is the scheduler only. What is done is read from the store, and never from Tune's own state.
"""

import contextlib
import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.air._internal import usage

from pcbias._base.errors import Error, first_line
from pcbias._base.scratch import scratch_folder
from pcbias._run.block import Message, TrialFailure
from pcbias._run.ray.trial import Job, Trial
from pcbias._run.units import Block

Receiver = Callable[[Block, Message], None]


def run(
    jobs: list[Job], slots: int, patience: float, receive: Receiver, head: Future[object]
) -> None:
    """Run the jobs in order. `receive` gets each message, with the block that sent it.

    `head` is work that the jobs may wait for, so its failure ends the pass.
    """
    os.environ.update(
        RAY_CHDIR_TO_TRIAL_DIR="0",  # So that a relative path in a user's code finds its file.
        # Otherwise Tune itself restarts a trial on a drained node, without its newest checkpoint.
        RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE="1",
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",  # With it, `fit` returns after Ctrl-C as if all were well.
        TUNE_GLOBAL_CHECKPOINT_S="1000000",
        TUNE_MAX_PENDING_TRIALS_PG=str(slots + 1),  # Pending trials are what make a cluster grow.
        TUNE_WARN_THRESHOLD_S="1000000",
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    gpus = [job.block.gpus for job in jobs]
    trainable = tune.with_resources(
        tune.with_parameters(Trial, jobs=jobs),
        lambda trial: tune.PlacementGroupFactory([{"CPU": 1, "GPU": gpus[trial["job"]]}]),
    )
    callback = TuneCallback([job.block for job in jobs], receive, patience, head)
    with scratch_folder() as scratch:
        tuner = tune.Tuner(
            trainable,
            param_space={"job": tune.grid_search(list(range(len(jobs))))},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=str(scratch),
                verbose=0,
                progress_reporter=tune.CLIReporter(),  # The default would clear a notebook's cell.
                callbacks=[callback],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            with (
                open(os.devnull, "w") as nowhere,
                contextlib.redirect_stdout(nowhere),
                # For usage statistics that are off, it would spend seconds on importing MLflow.
                patch.object(usage, "tag_callbacks", lambda callbacks: False),
            ):
                tuner.fit()
        except (tune.TuneError, ray.exceptions.RayError) as error:
            raise callback.error or Error(
                f"Ray stopped: {first_line(error)}. Run the same command to resume."
            ) from error


class TuneCallback(tune.Callback):
    """Takes messages out of Tune's hands as they arrive, so that the driver keeps none."""

    def __init__(
        self, blocks: list[Block], receive: Receiver, patience: float, head: Future[object]
    ) -> None:
        self._blocks, self._receive, self._patience, self._head = blocks, receive, patience, head
        self._running: set[int] = set()
        self._idle_since = time.monotonic()
        self.error: BaseException | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()  # Tune pickles its callbacks for a restore that we never ask for.

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._running.add(trial.config["job"])

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        if "message" in result:
            self._deliver(trial, result.pop("message"))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        error = trial.get_pickled_error() or trial.get_error() or "no reason given"
        full = "low on memory" in str(error)  # Ray's memory monitor killed it.
        failure = TrialFailure(f"its worker died: {first_line(error)}", full, died=True)
        self._deliver(trial, Message(0.0, failure=failure))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        if self._head.done() and (error := self._head.exception()):
            self.error = error
            raise error
        if not self._running and time.monotonic() - self._idle_since > self._patience:
            self.error = Error(
                f"No worker has taken a trial for {self._patience:g} seconds. `ray status` shows "
                "what is pending: check the quota and spot capacity, or raise --patience."
            )
            raise self.error

    def _deliver(self, trial: Any, message: Message) -> None:
        try:
            self._receive(self._blocks[trial.config["job"]], message)
        except Exception as error:  # Tune would bury it in one of its own.
            self.error = error
            raise
        if message.last:
            self._running.discard(trial.config["job"])
            self._idle_since = time.monotonic()
