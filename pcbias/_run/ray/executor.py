"""Sees every block through to the store, in as many passes of Tune as it takes.

A block whose worker was lost goes into the next pass, from its checkpoint. One that ran out of
memory goes in as two halves. One that raised anything else has failed, and would only raise again.
"""

import contextlib
import dataclasses
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import ray

from pcbias._base.errors import Error
from pcbias._base.version import code_hash
from pcbias._data.prepare import Prepared
from pcbias._run.plan import Plan
from pcbias._run.ray import tune_pass as tuning
from pcbias._run.ray.capacity import find_capacity
from pcbias._run.ray.trial import Job, TrialFailure
from pcbias._run.units import Block
from pcbias._store.checkpoints import Checkpoints
from pcbias._store.ledger import Inventory
from pcbias._store.schemas import BlockResults
from pcbias._store.store import Store

_MOST_DEATHS = 4  # In a row, with no checkpoint between them.
_MOST_WAITING = 4  # Messages, which may be large.


class Display(Protocol):
    def stage(self, name: str) -> None: ...
    def warn(self, text: str) -> None: ...
    def advance(self, key: object, seconds: float) -> None: ...
    def stored(self, members: int) -> None: ...


@dataclass(frozen=True)
class Limits:
    """In seconds."""

    checkpoint_every: float
    patience: float


def train(
    plan: Plan, inventory: Inventory, store: Store, joined: bool, limits: Limits, display: Display
) -> None:
    capacity = find_capacity(joined, display.stage, display.warn)
    blocks = plan.blocks(inventory, on_gpu=capacity.gpus > 0)
    display.stage("Preparing the data")
    shared = _share(plan.prepare(blocks, store))
    keeper = ResultWriter(store, display)

    def job(block: Block) -> Job:
        saved = keeper.checkpoints.load(block.id, block.members, block.measurements)
        return Job(
            condition=block.condition,
            members=block.members,
            gpus=block.gpus,
            data=shared[block.id],
            checkpoint=None if saved is None else ray.put(saved),
            checkpoint_every=limits.checkpoint_every,
            code=code_hash(),
        )

    display.stage("Training")
    while blocks:
        keeper.blocks, keeper.again = blocks, []
        slots = capacity.slots(min((block.gpus for block in blocks if block.gpus), default=0))
        with _in_background(keeper.receive) as receive:
            tuning.run([job(block) for block in blocks], slots, limits.patience, receive)
        blocks = sorted(keeper.again, key=lambda block: -block.seconds)


@contextlib.contextmanager
def _in_background(receive: tuning.Receiver) -> Iterator[tuning.Receiver]:
    """Handle messages in order on a thread, so that workers don't wait for the disk."""
    waiting: deque[Future[None]] = deque()

    def submit(index: int, message: dict[str, Any]) -> None:
        while waiting and (waiting[0].done() or len(waiting) >= _MOST_WAITING):
            waiting.popleft().result()
        waiting.append(thread.submit(receive, index, message))

    with ThreadPoolExecutor(1) as thread:
        yield submit
        for handled in waiting:
            handled.result()


class ResultWriter:
    """Stores what trials send, and decides what follows a setback."""

    def __init__(self, store: Store, display: Display) -> None:
        self._store, self._display = store, display
        self._deaths: Counter[Block] = Counter()
        self.checkpoints = Checkpoints(store.files)
        self.blocks: list[Block] = []
        self.again: list[Block] = []

    def receive(self, index: int, message: dict[str, Any]) -> None:
        block = self.blocks[index]
        self._display.advance(block, message["share"] * block.seconds)
        if "progress" in message:
            self.checkpoints.save(block.id, block.members, block.measurements, message["progress"])
            self._deaths.pop(block, None)
        if "results" in message:
            self._commit(block, message["results"])
        if "setback" in message:
            self._recover(block, message["setback"])

    def _recover(self, block: Block, setback: TrialFailure) -> None:
        if setback.unfit:
            raise Error(setback.reason)
        self._deaths[block] += setback.died
        # The kernel kills a process that is out of memory without saying so.
        crowded = setback.out_of_memory or self._deaths[block] >= _MOST_DEATHS
        if crowded and (smaller := block.with_more_room()):
            self.again += smaller
        elif setback.died and self._deaths[block] < _MOST_DEATHS:
            self.again.append(block)
        else:
            row = {"state": "failed", "reason": setback.reason, "measurements": []}
            self._store.ledger.commit(
                BlockResults(block.id, [row | {"member": m} for m in block.members])
            )
            self._display.advance(block, block.seconds)
            self._display.warn(f"Members failed: {setback.reason}.")
            return
        self._display.warn(f"A block will run again, after this: {setback.reason}.")

    def _commit(self, block: Block, results: BlockResults) -> None:
        self._store.ledger.commit(results)
        self.checkpoints.discard(block.id, block.members)
        self._display.stored(len(block.members))


def _share(prepared: Iterable[tuple[str, Prepared]]) -> dict[str, dict[str, Any]]:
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
