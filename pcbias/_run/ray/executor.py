"""Sees every block through to the store, in as many passes of Tune as it takes."""

import contextlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import ray

from pcbias._base.version import code_hash
from pcbias._run.block import Message
from pcbias._run.plan import Plan
from pcbias._run.ray import tune_pass
from pcbias._run.ray.capacity import find_capacity
from pcbias._run.ray.trial import Job, SharedData
from pcbias._run.units import Block
from pcbias._run.writer import ResultWriter
from pcbias._store.ledger import Inventory
from pcbias._store.store import Store

_MOST_WAITING = 4  # Messages, which may be large.


def train(
    plan: Plan,
    inventory: Inventory,
    store: Store,
    writer: ResultWriter,
    joined: bool,
    checkpoint_every: float,
    patience: float,
) -> None:
    """`joined` says that the cluster isn't one that this run started."""
    capacity = find_capacity(joined, writer.meter.stage, writer.warn)
    blocks = plan.blocks(inventory, on_gpu=capacity.gpus > 0)
    writer.meter.stage("Preparing the data")
    shared = _share(plan, store, inventory)

    def job(block: Block) -> Job:
        saved = writer.checkpoint(block)
        reference = None if saved is None else ray.put(saved)
        return Job(block, shared.get(block.ensemble.id), reference, checkpoint_every, code_hash())

    writer.meter.stage("Training")
    while blocks:
        slots = capacity.slots(min((block.gpus for block in blocks if block.gpus), default=0))
        with _in_background(writer.receive) as receive:
            tune_pass.run([job(block) for block in blocks], slots, patience, receive)
        blocks = writer.take_retries()


def _share(plan: Plan, store: Store, inventory: Inventory) -> dict[str, SharedData]:
    latest: dict[str, tuple[np.ndarray, Any]] = {}
    return {id: SharedData.put(data, latest) for id, data in plan.prepare(store, inventory) if data}


@contextlib.contextmanager
def _in_background(receive: tune_pass.Receiver) -> Iterator[tune_pass.Receiver]:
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
