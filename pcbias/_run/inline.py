"""The inline executor: trains one block after another in this process, and never imports Ray."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

import torch
from threadpoolctl import threadpool_limits

from pcbias._base.errors import Error
from pcbias._conditions.user_code.calling import seeded
from pcbias._data.prepare import Prepared
from pcbias._run.block import Message, TrialFailure, train_block
from pcbias._run.plan import Plan
from pcbias._run.units import Block, Spacing
from pcbias._run.writer import ResultWriter
from pcbias._store.ledger import Inventory
from pcbias._store.store import Store
from pcbias._training.cards import obstacle
from pcbias._training.precision import default_arithmetic

_REPORT_EVERY = 0.2  # Seconds.


def train(
    plan: Plan, inventory: Inventory, store: Store, writer: ResultWriter, checkpoint_every: float
) -> None:
    if (on_gpu := torch.cuda.is_available()) and (why := obstacle()):
        raise Error(
            f"This machine has a GPU, but {why}. To use its CPU, set CUDA_VISIBLE_DEVICES=."
        )
    by_condition = defaultdict(list)
    for block in plan.blocks(inventory, on_gpu):
        by_condition[block.ensemble.id].append(block)
    writer.meter.stage("Training")
    for id, data in plan.prepare(store, inventory):
        blocks = by_condition[id]
        with _as_on_a_worker():
            while blocks:
                for block in blocks:
                    for message in _messages(block, data, writer, checkpoint_every):
                        writer.receive(block, message)
                blocks = writer.take_retries()


def _messages(
    block: Block, data: Prepared | None, writer: ResultWriter, checkpoint_every: float
) -> Iterator[Message]:
    device, checkpoint = "cuda" if block.gpus else "cpu", writer.checkpoint(block)
    try:
        yield from train_block(
            block, data, device, checkpoint, Spacing(checkpoint_every), _REPORT_EVERY
        )
        return
    except Exception as error:
        failure = TrialFailure.of(error)
        if not (failure.out_of_memory or writer.first_failure):  # A traceback holds its tensors.
            writer.cause = error
    yield Message(0.0, failure=failure)


@contextlib.contextmanager
def _as_on_a_worker() -> Iterator[None]:
    """One thread, so that sums round as they do under Ray. The caller's switches are put back."""
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        # A user's network draws from the global generators, which `seeded` restores.
        with threadpool_limits(1), seeded(0), torch.enable_grad(), default_arithmetic():
            yield
    finally:
        torch.set_num_threads(threads)
