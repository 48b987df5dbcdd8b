"""The Ray executor: Tune runs each block as a trial. Blocks that must run again get another pass.

Tune is only the scheduler. What is done is read from the store, and never from Tune's own state.
"""

import contextlib
import dataclasses
import functools
import logging
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.air._internal import usage

from pcbias._base.errors import Error, first_line
from pcbias._base.interruption import in_background
from pcbias._base.scratch import scratch_folder
from pcbias._base.version import code_hash
from pcbias._data.prepare import preparation_order
from pcbias._run.block import Block, Message, Spacing, TrialFailure
from pcbias._run.describe import Describer
from pcbias._run.ensemble import PlannedEnsemble
from pcbias._run.execution import Execution, FollowUp
from pcbias._run.head import Head
from pcbias._run.prepare import Work
from pcbias._run.ray.capacity import find_capacity
from pcbias._run.ray.embedding import embed
from pcbias._run.ray.helpers import Helpers
from pcbias._run.ray.inbox import Inbox
from pcbias._run.ray.sharing import Supply
from pcbias._run.ray.trial import Job, Trial


def train(work: Work, head: Head, joined: bool, how: Execution, follow_up: FollowUp) -> Work:
    """`joined` says that the cluster isn't one that this run started."""
    capacity = find_capacity(joined, head.meter.stage, head.warn)
    blocks = capacity.spread(work.plan.blocks(work.inventory, capacity.gpus > 0))
    if joined:
        work.embed(functools.partial(embed, capacity, how.patience))
        work.announce_pcs()
    with contextlib.ExitStack() as stack:
        helpers = Helpers(work.plan.datasets, work.store, capacity.cpus)
        followers = stack.enter_context(ThreadPoolExecutor(helpers.count))
        stack.callback(helpers.close)  # This ends any call that a follower is waiting for.
        describer = Describer(work.preparers, helpers.on)
        helpers.with_spectra = describer.stored
        supply = Supply(work.preparers, helpers, describer)
        stack.callback(supply.close)
        stack.callback(followers.shutdown, wait=False, cancel_futures=True)
        head.on_complete = lambda ensemble: followers.submit(follow_up, ensemble, helpers.call)

        remarks: list[str] = []  # Tune's loop has no stdout.
        display = dataclasses.replace(work.display, say=remarks.append)
        describe = functools.partial(dataclasses.replace(work, display=display).describe, describer)
        described = Future[Work]()
        if work.described:
            describer.assume_stored(work.plan)
            described.set_result(work)
        elif work.needs_rehearsal:
            described.set_result(describe())

        def beside_training() -> None:
            if not described.done():
                described.set_result(describe())
            described.result().score_examples(how.neighbours, describer)

        def job(block: Block, slots: int) -> Job:
            saved = head.checkpoint(block)
            reference = None if saved is None else ray.put(saved)
            spacing = Spacing(how.checkpoint_every, min(slots, len(blocks)))
            return Job(block, supply.shelf, reference, spacing, code_hash())

        beside = stack.enter_context(in_background(beside_training))
        head.meter.stage("Training")
        while blocks:
            slots = capacity.slots(min((block.gpus for block in blocks if block.gpus), default=0))
            supply.expect(blocks := _by_inputs(blocks, work.ensembles, slots), slots)
            with Inbox(head.receive, described, beside) as inbox:
                tune_pass(
                    [job(block, slots) for block in blocks], slots, how.patience, inbox, supply
                )
            blocks = head.take_retries()
        beside.result()
        followers.shutdown()
    for remark in remarks:
        work.display.say(remark)
    return described.result()


def _by_inputs(blocks: list[Block], order: Sequence[PlannedEnsemble], slots: int) -> list[Block]:
    """Blocks with equal inputs go together, longest first, so that each input is prepared once.

    Inputs with a block that is long enough to hold up the end go before the rest.
    """
    long = sum(block.seconds for block in blocks) / slots / 10
    inputs = {e.id: (e.source, repr(preparation_order(e.condition))) for e in order}
    groups: dict[object, list[Block]] = {key: [] for key in inputs.values()}
    for block in sorted(blocks, key=lambda block: -block.seconds):
        groups[inputs[block.ensemble.id]].append(block)
    ordered = sorted(filter(None, groups.values()), key=lambda own: own[0].seconds <= long)
    return [block for own in ordered for block in own]


def tune_pass(jobs: list[Job], slots: int, patience: float, inbox: Inbox, supply: Supply) -> None:
    """Run the jobs in order."""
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
    callback = TuneCallback([job.block for job in jobs], patience, inbox, supply)
    supply.top_up()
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

    def __init__(self, blocks: list[Block], patience: float, inbox: Inbox, supply: Supply) -> None:
        self._blocks, self._patience, self._inbox, self._supply = blocks, patience, inbox, supply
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
        with self._keeping_errors():
            self._supply.top_up()
            self._inbox.poll()
            if not self._running and time.monotonic() - self._idle_since > self._patience:
                raise Error(
                    f"No worker has taken a trial for {self._patience:g} seconds. `ray status` "
                    "shows what is pending: check the quota and spot capacity, or raise --patience."
                )

    def _deliver(self, trial: Any, message: Message) -> None:
        block = self._blocks[trial.config["job"]]
        with self._keeping_errors():
            self._inbox.put(block, message)
        if message.last:
            self._supply.ended(block)
            self._running.discard(trial.config["job"])
            self._idle_since = time.monotonic()

    @contextlib.contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Tune would wrap it in an error of its own.
            self.error = error
            raise
