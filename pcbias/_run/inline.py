"""The inline executor: trains one block after another in this process, and never imports Ray."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

import torch
from threadpoolctl import ThreadpoolController

from pcbias._base.errors import Error
from pcbias._conditions.user_code.calling import seeded
from pcbias._data.prepare import Prepared
from pcbias._run.block import Block, Message, Spacing, TrialFailure, train_block
from pcbias._run.head import Head
from pcbias._run.prepare import Work
from pcbias._training.device import default_arithmetic, gpu_obstacle

_REPORT_EVERY = 0.2  # Seconds.


def train(work: Work, head: Head, checkpoint_every: float) -> None:
    if (on_gpu := torch.cuda.is_available()) and (why := gpu_obstacle()):
        raise Error(
            f"This machine has a GPU, but {why}. To use its CPU, set CUDA_VISIBLE_DEVICES=."
        )
    by_condition = defaultdict(list)
    for block in work.plan.blocks(work.inventory, on_gpu):
        by_condition[block.ensemble.id].append(block)
    head.meter.stage("Training")
    pools = ThreadpoolController()  # Finding the libraries takes longer than a small block.
    for id, data in work.arrays():
        blocks = by_condition[id]
        if any(block.runs_users_code for block in blocks):  # It may have loaded others.
            pools = ThreadpoolController()
        with _as_on_a_worker(pools):
            while blocks:
                for block in blocks:
                    for message in _messages(block, data, head, checkpoint_every):
                        head.receive(block, message)
                blocks = head.take_retries()


def _messages(
    block: Block, data: Prepared | None, head: Head, checkpoint_every: float
) -> Iterator[Message]:
    device, checkpoint = "cuda" if block.gpus else "cpu", head.checkpoint(block)
    try:
        yield from train_block(
            block, data, device, checkpoint, Spacing(checkpoint_every), _REPORT_EVERY
        )
        return
    except Exception as error:
        failure = TrialFailure.of(error)
        if not (failure.out_of_memory or head.first_failure):  # A traceback holds its tensors.
            head.cause = error
    yield Message(0.0, failure=failure)


@contextlib.contextmanager
def _as_on_a_worker(pools: ThreadpoolController) -> Iterator[None]:
    """One thread, so that sums round as they do under Ray. The caller's switches are put back."""
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        # A user's network draws from the global generators, which `seeded` restores.
        with pools.limit(limits=1), seeded(0), torch.enable_grad(), default_arithmetic():
            yield
    finally:
        torch.set_num_threads(threads)
