"""The fourth stage: the head commits what blocks send, and decides what follows a failure.

It runs alongside training, so each block is stored as soon as it ends. A block whose worker was
lost runs again, from its checkpoint. One that ran out of memory runs again as two halves. One that
raised anything else has failed, and would only raise again.
"""

import contextlib
import functools
import os
import platform
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from pcbias._base.errors import Error, first_line
from pcbias._base.words import clock, count
from pcbias._conditions.user_code.calling import Watch
from pcbias._conditions.user_code.code import short_name
from pcbias._run.block import Block, Message, TrialFailure
from pcbias._run.ensemble import PlannedEnsemble
from pcbias._run.plan import Plan
from pcbias._run.prepare import Work
from pcbias._run.progress import Display, Meter
from pcbias._store.inventory import Inventory
from pcbias._store.running import Activity
from pcbias._store.schemas import BlockResults
from pcbias._store.store import Store

_MOST_DEATHS = 4  # Of one block's workers, with no checkpoint between them.
_PUBLISH_EVERY = 2.0  # Seconds. A run that is over by then publishes nothing.


@dataclass(frozen=True, eq=False)
class Committed:
    """What a run leaves for the analysis."""

    plan: Plan
    store: Store
    inventory: Inventory
    error: Error | None  # For the caller to raise, once it has shown the results that there are.


class Follower(Protocol):
    """Another process, which reads the progress that a run publishes in its store."""

    token: str  # Names this run there.
    wanted: bool

    def start(self) -> None:
        """Called whenever progress has been published."""


class Head:
    """The only writer of a run's results. Workers need no access to the store."""

    def __init__(self, store: Store, meter: Meter, warn: Callable[[str], object]) -> None:
        self.meter = meter
        self.lacking: Counter[str] = Counter()  # Members, by condition.
        self.on_complete: Callable[[PlannedEnsemble], object] = lambda _: None
        self.warn = functools.cache(warn)  # Once each, since a lost node takes many trials with it.
        self.watch = Watch(self.warn)
        self.first_failure = ""  # The reason, once some members have failed for good.
        self.cause: Exception | None = None  # Its exception, if that was raised in this process.
        self.workers: dict[Block, str] = {}  # Of the blocks that are training.
        self.commits: Counter[str] = Counter()  # By condition.
        self._store, self._checkpoints = store, store.checkpoints()
        self._deaths: Counter[Block] = Counter()
        self._again: list[Block] = []

    def checkpoint(self, block: Block) -> bytes | None:
        return self._checkpoints.load(block.ensemble.id, block.members, block.ensemble.tables)

    def receive(self, block: Block, message: Message) -> None:
        id = block.ensemble.id
        self.watch.ended(block)  # Time spent on storing mustn't count as a hang of the block.
        self.workers[block] = message.worker or "the head"
        if message.share:
            self.meter.advance(block, message.share * block.seconds)
        if message.warning:
            self.warn(message.warning)
        if message.checkpoint is not None:
            self._save(block, message.checkpoint)
        if message.results:
            self._store.commit(message.results)
            self._checkpoints.discard(id, block.members)
            self.meter.stored(len(block.members))
            self.lacking[id] -= len(block.members)
            if not self.lacking[id]:
                self.on_complete(block.ensemble)
        if message.ruled_out:
            self.meter.members -= len(block.members)
        if message.failure:
            self._recover(block, message.failure)
        if message.last:
            del self.workers[block]
            self.commits[id] += 1
        elif block.runs_users_code:
            name = f"A member of {short_name(block.ensemble.condition.model)} (condition {id})"
            self.watch.heard(block, name, message.worker)

    def take_retries(self) -> list[Block]:
        """The blocks that are to run again, longest first."""
        again, self._again = self._again, []
        return sorted(again, key=lambda block: -block.seconds)

    def finish(self, work: Work) -> Committed:
        plan, store, error = work.plan, self._store, None
        inventory = store.inventory() if work.ensembles else work.inventory
        if lacking := plan.lacking(inventory):
            reason = f" The first failure: {self.first_failure}." if self.first_failure else ""
            members = f"{count(lacking, 'member')} {'is' if lacking == 1 else 'are'}"
            error = Error(f"{members} not stored, and the next run will try again.{reason}")
            error.__cause__ = self.cause
        store.unify_columns({table for each in plan.ensembles for table in each.tables})
        store.memo.save()
        return Committed(plan, store, inventory, error)

    def _save(self, block: Block, checkpoint: bytes) -> None:
        ensemble = block.ensemble
        self._deaths.pop(block, None)
        try:
            self._checkpoints.save(ensemble.id, block.members, ensemble.tables, checkpoint)
        except Error as error:  # A checkpoint only saves time, and the next may get through.
            cause = first_line(getattr(error.__cause__, "strerror", None) or error.__cause__)
            self.warn(f"A checkpoint couldn't be saved ({cause}). Training goes on without it.")

    def _recover(self, block: Block, failure: TrialFailure) -> None:
        if failure.unfit:
            raise Error(failure.reason)
        self._deaths[block] += failure.died
        # The kernel kills a process that is out of memory without saying so.
        crowded = failure.out_of_memory or self._deaths[block] >= _MOST_DEATHS
        if crowded and (smaller := block.with_more_room()):
            self._again += smaller
        elif failure.died and self._deaths[block] < _MOST_DEATHS:
            self._again.append(block)
        else:
            row = {"state": "failed", "reason": failure.reason, "measurements": []}
            rows = [row | {"member": member} for member in block.members]
            self._store.commit(BlockResults(block.ensemble.id, rows))
            self.first_failure = self.first_failure or failure.reason
            self.meter.advance(block, block.seconds)
            self.warn(f"Members failed: {failure.reason}.")
            return
        self.warn(f"A block will run again, after this: {failure.reason}.")


@contextlib.contextmanager
def committing(work: Work, display: Display, follower: Follower) -> Iterator[Head]:
    """A head for the work. Meanwhile its progress is shown, and published in the store."""
    seconds = {e.id: len(e.lacking(work.inventory)) * e.cost.seconds for e in work.ensembles}
    members, started = work.plan.lacking(work.inventory), time.monotonic()
    head = Head(work.store, display.meter(sum(seconds.values()), members), display.warn)
    head.lacking.update({each.id: len(each.lacking(work.inventory)) for each in work.ensembles})
    if not members:
        yield head
        return
    with head.meter.shown(), head.watch.kept(), _published(work, seconds, head, follower):
        yield head
    display.say(
        f"Ran {count(head.meter.members, 'member')} in {clock(time.monotonic() - started)}."
    )


@contextlib.contextmanager
def _published(
    work: Work, seconds: Mapping[str, float], head: Head, follower: Follower
) -> Iterator[None]:
    """For `pcbias status --watch` and the follower. `seconds` is each condition's expected time."""
    store, ended = work.store, threading.Event()

    def now() -> Activity:
        meter, done = head.meter, dict.fromkeys(seconds, 0.0)
        for block, behind in dict(meter.parts).items():
            done[block.ensemble.id] += behind
        rate = meter.rate
        return Activity(
            token=follower.token,
            sweep=work.plan.name,
            process=f"process {os.getpid()} on {platform.node()}",
            updated=time.time(),
            stage=meter.doing,
            share=meter.share,
            members=meter.members,
            stored=meter.members_stored,
            per_minute=rate and 60 * rate * meter.members,
            seconds_left=meter.seconds_left,
            conditions={id: min(1.0, done[id] / total) for id, total in seconds.items()},
            commits=dict(head.commits),
            workers={name: block.ensemble.id for block, name in dict(head.workers).items()},
            tracked=follower.wanted,
        )

    def publish() -> None:
        while not ended.wait(_PUBLISH_EVERY):
            store.running.publish(now())
            follower.start()

    store.running.clear_stale()
    thread = threading.Thread(target=publish)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        store.running.withdraw(follower.token)
