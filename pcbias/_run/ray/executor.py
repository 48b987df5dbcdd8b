"""The Ray executor: Tune runs each block as a trial. Blocks that must run again get another pass.

Tune is only the scheduler. What is done is read from the store, and never from Tune's own state.
"""

import contextlib
import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.air._internal import usage
from threadpoolctl import threadpool_limits

from pcbias._base.errors import Error, first_line
from pcbias._base.interruption import in_background
from pcbias._base.scratch import scratch_folder
from pcbias._base.version import code_hash
from pcbias._run.block import Block, Message, Spacing, TrialFailure
from pcbias._run.ensemble import PlannedEnsemble
from pcbias._run.head import Head
from pcbias._run.prepare import Work
from pcbias._run.ray.capacity import find_capacity
from pcbias._run.ray.sharing import Supply
from pcbias._run.ray.trial import Job, Trial

Receiver = Callable[[Block, Message], None]

_MOST_WAITING = 4  # Messages that wait to be stored. Each may be large.


def train(
    work: Work,
    head: Head,
    joined: bool,
    checkpoint_every: float,
    patience: float,
    meanwhile: Callable[[], object],
) -> None:
    """`joined` says that the cluster isn't one that this run started.

    `meanwhile` is further work for the head, once it has prepared every condition's data.
    """
    capacity = find_capacity(joined, head.meter.stage, head.warn)
    blocks, order = work.plan.blocks(work.inventory, capacity.gpus > 0), work.ensembles
    with contextlib.ExitStack() as stack:
        supply = stack.enter_context(contextlib.closing(Supply()))
        prepared = work.arrays()
        # A user's transform may draw from the global generators, so nothing may run beside it.
        if own := [i for i, each in enumerate(order, 1) if _has_users_transform(each)]:
            head.meter.stage("Preparing the data")
            supply.fill(prepared, own[-1])

        def on_the_head() -> None:
            # On a private Ray the workers have every core, so BLAS gets one thread.
            with threadpool_limits(None if joined else 1):
                supply.fill(prepared)
                meanwhile()

        def job(block: Block, slots: int) -> Job:
            saved = head.checkpoint(block)
            reference = None if saved is None else ray.put(saved)
            spacing = Spacing(checkpoint_every, min(slots, len(blocks)))
            return Job(block, supply.shelf, reference, spacing, code_hash())

        preparing = stack.enter_context(in_background(on_the_head))
        head.meter.stage("Training")
        while blocks:
            slots = capacity.slots(min((block.gpus for block in blocks if block.gpus), default=0))
            jobs = [job(block, slots) for block in _as_ready(blocks, order, slots)]
            with _in_order(head.receive) as receive:
                tune_pass(jobs, slots, patience, receive, preparing)
            blocks = head.take_retries()
        preparing.result()


def _has_users_transform(ensemble: PlannedEnsemble) -> bool:
    return any(call.is_users for call in ensemble.condition.calls("transform"))


def _as_ready(blocks: list[Block], order: Sequence[PlannedEnsemble], slots: int) -> list[Block]:
    """Blocks long enough to hold up the end go first. The rest go as their data are prepared."""
    places = {ensemble.id: i for i, ensemble in enumerate(order)}
    long = sum(block.seconds for block in blocks) / slots / 10
    return sorted(blocks, key=lambda b: -b.seconds if b.seconds > long else places[b.ensemble.id])


@contextlib.contextmanager
def _in_order(receive: Receiver) -> Iterator[Receiver]:
    """Handle messages in order on a thread, so that workers don't wait for the disk."""
    waiting: deque[Future[None]] = deque()

    def submit(block: Block, message: Message) -> None:
        while waiting and (waiting[0].done() or len(waiting) >= _MOST_WAITING):
            waiting.popleft().result()
        waiting.append(thread.submit(receive, block, message))

    with ThreadPoolExecutor(1) as thread:
        yield submit
        for handled in waiting:
            handled.result()


def tune_pass(
    jobs: list[Job], slots: int, patience: float, receive: Receiver, preparing: Future[object]
) -> None:
    """Run the jobs in order. `receive` gets each message, with the block that sent it.

    `preparing` is the head's work on the data. Jobs wait for it, so its failure ends the pass.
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
    callback = TuneCallback([job.block for job in jobs], receive, patience, preparing)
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
                # It would import MLflow, which takes seconds, for usage statistics that are off.
                patch.object(usage, "tag_callbacks", lambda callbacks: False),
            ):
                tuner.fit()
        except (tune.TuneError, ray.exceptions.RayError) as error:
            raise callback.error or Error(
                f"Ray stopped: {first_line(error)}. Run the same command to resume."
            ) from error


class TuneCallback(tune.Callback):
    """Removes each message from Tune's result as it arrives, or Tune would keep it in memory."""

    def __init__(
        self, blocks: list[Block], receive: Receiver, patience: float, preparing: Future[object]
    ) -> None:
        self._blocks, self._receive = blocks, receive
        self._patience, self._preparing = patience, preparing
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
        if self._preparing.done() and (error := self._preparing.exception()):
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
        except Exception as error:  # Tune would wrap it in an error of its own.
            self.error = error
            raise
        if message.last:
            self._running.discard(trial.config["job"])
            self._idle_since = time.monotonic()
