"""The head's side of training: it stores what blocks send, and decides what follows a failure.

A block whose worker was lost runs again, from its checkpoint. One that ran out of memory runs
again as two halves. One that raised anything else has failed, and would only raise again.
"""

import functools
from collections import Counter
from collections.abc import Callable

from pcbias._base.errors import Error, first_line
from pcbias._conditions.user_code.code import short_name
from pcbias._conditions.user_code.watch import Watch
from pcbias._run.block import Message, TrialFailure, runs_users_code
from pcbias._run.progress import Meter
from pcbias._run.units import Block
from pcbias._store.checkpoints import Checkpoints
from pcbias._store.schemas import BlockResults
from pcbias._store.store import Store

_MOST_DEATHS = 4  # In a row, with no checkpoint between them.


class ResultWriter:
    def __init__(self, store: Store, meter: Meter, warn: Callable[[str], object]) -> None:
        self.meter = meter
        self.warn = functools.cache(warn)  # Once each, since a lost node takes many trials with it.
        self.watch = Watch(self.warn)
        self.first_failure = ""  # The reason, once some members have failed for good.
        self.cause: Exception | None = None  # Its exception, if that was raised in this process.
        self.workers: dict[Block, str] = {}  # Of the blocks that are training.
        self.commits: Counter[str] = Counter()  # By condition.
        self._store, self._checkpoints = store, Checkpoints(store.files)
        self._deaths: Counter[Block] = Counter()
        self._again: list[Block] = []

    def checkpoint(self, block: Block) -> bytes | None:
        return self._checkpoints.load(block.ensemble.id, block.members, block.ensemble.tables)

    def receive(self, block: Block, message: Message) -> None:
        id = block.ensemble.id
        self.watch.ended(block)  # The time that the store takes isn't the block's.
        self.workers[block] = message.worker or "the head"
        if message.share:
            self.meter.advance(block, message.share * block.seconds)
        if message.warning:
            self.warn(message.warning)
        if message.checkpoint is not None:
            self._keep(block, message.checkpoint)
        if message.results:
            self._store.ledger.commit(message.results)
            self._checkpoints.discard(id, block.members)
            self.meter.stored(len(block.members))
        if message.failure:
            self._recover(block, message.failure)
        if message.last:
            del self.workers[block]
            self.commits[id] += 1
        elif runs_users_code(block):
            name = f"A member of {short_name(block.ensemble.condition.model)} (condition {id})"
            self.watch.heard(block, name, message.worker)

    def take_retries(self) -> list[Block]:
        """The blocks that are to run again, longest first."""
        again, self._again = self._again, []
        return sorted(again, key=lambda block: -block.seconds)

    def _keep(self, block: Block, checkpoint: bytes) -> None:
        ensemble = block.ensemble
        self._deaths.pop(block, None)
        try:
            self._checkpoints.save(ensemble.id, block.members, ensemble.tables, checkpoint)
        except Error as error:  # It only saves time, and the next may get through.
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
            self._store.ledger.commit(BlockResults(block.ensemble.id, rows))
            self.first_failure = self.first_failure or failure.reason
            self.meter.advance(block, block.seconds)
            self.warn(f"Members failed: {failure.reason}.")
            return
        self.warn(f"A block will run again, after this: {failure.reason}.")
