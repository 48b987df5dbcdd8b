"""Sees every block through to the store, in as many passes of Tune as it takes."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import ray
from threadpoolctl import threadpool_limits

from pcbias._base.background import in_background
from pcbias._base.version import code_hash
from pcbias._run.block import Message
from pcbias._run.plan import Plan
from pcbias._run.ray import tune_pass
from pcbias._run.ray.capacity import find_capacity
from pcbias._run.ray.sharing import Supply
from pcbias._run.ray.trial import Job
from pcbias._run.units import Block, PlannedEnsemble, Spacing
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
    meanwhile: Callable[[], object],
) -> None:
    """`joined` says that the cluster isn't one that this run started.

    `meanwhile` is the head's own work, for when it has prepared the data.
    """
    capacity = find_capacity(joined, writer.meter.stage, writer.warn)
    blocks, order = plan.blocks(inventory, capacity.gpus > 0), plan.to_prepare(inventory)
    with contextlib.ExitStack() as stack:
        supply = stack.enter_context(contextlib.closing(Supply()))
        prepared = plan.prepare(store, inventory)
        # A user's transform may draw from the global generators, so nothing may run beside it.
        if own := [i for i, each in enumerate(order, 1) if each.condition.transform != "none"]:
            writer.meter.stage("Preparing the data")
            supply.fill(prepared, own[-1])

        def on_the_head() -> None:
            # Here the workers have every core, and a library's threads would spin against them.
            with threadpool_limits(None if joined else 1):
                supply.fill(prepared)
                meanwhile()

        def job(block: Block, slots: int) -> Job:
            saved = writer.checkpoint(block)
            reference = None if saved is None else ray.put(saved)
            spacing = Spacing(checkpoint_every, min(slots, len(blocks)))
            return Job(block, supply.shelf, reference, spacing, code_hash())

        head = stack.enter_context(in_background(on_the_head))
        writer.meter.stage("Training")
        while blocks:
            slots = capacity.slots(min((block.gpus for block in blocks if block.gpus), default=0))
            jobs = [job(block, slots) for block in _as_ready(blocks, order, slots)]
            with _in_order(writer.receive) as receive:
                tune_pass.run(jobs, slots, patience, receive, head)
            blocks = writer.take_retries()
        head.result()


def _as_ready(blocks: list[Block], order: list[PlannedEnsemble], slots: int) -> list[Block]:
    """In the order of their data, after those so long that they would hold up the end."""
    places = {ensemble.id: i for i, ensemble in enumerate(order)}
    long = sum(block.seconds for block in blocks) / slots / 10
    return sorted(blocks, key=lambda b: -b.seconds if b.seconds > long else places[b.ensemble.id])


@contextlib.contextmanager
def _in_order(receive: tune_pass.Receiver) -> Iterator[tune_pass.Receiver]:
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
