"""The head's share of time on the `paper` preset's checkpoints, as in docs/results/speed.md.

Run `python tests/benchmarks/checkpoints.py STORE`. Eight trials each send one checkpoint of the
largest block that a GPU would train, through Ray Tune, and the head stores it.
"""

import sys
import time
from concurrent.futures import Future

import numpy as np

from pcbias._run.block import Message, Spacing
from pcbias._run.head import Head
from pcbias._run.progress import Meter
from pcbias._run.ray import cluster
from pcbias._store.inventory import Inventory
from pcbias._store.store import Store
from pcbias._sweep.options import CHECKPOINT_EVERY
from pcbias._sweep.sweep import plan_of
from pcbias.sweeps.loc import sweep

TRIALS = 8


if __name__ == "__main__":
    blocks = plan_of(sweep, "paper", {}, fetch=False).blocks(Inventory(), on_gpu=True)
    blocks.sort(key=lambda block: -block.checkpoint_bytes)
    blocks = [type(block)(block.ensemble, block.members, 0) for block in blocks[:TRIALS]]
    writer, storing = Head(Store(sys.argv[1], create=True), Meter(1, 1), print), []

    def receive(block, message):
        started, busy = time.monotonic(), time.thread_time()
        writer.receive(block, message)
        storing.append(time.monotonic() - started - (time.thread_time() - busy))

    with cluster.connected(None, print):
        from pcbias._run.ray import executor  # Once Ray's switches are set.
        from pcbias._run.ray.trial import Job, Trial

        class Sender(Trial):
            def reset_config(self, config):
                block = self._jobs[config["job"]].block
                size = int(block.checkpoint_bytes)
                self._checkpoint = np.random.default_rng().bytes(size)
                return True

            def step(self):
                return {"done": True, "message": Message(0.5, checkpoint=self._checkpoint)}

        executor.Trial = Sender
        jobs = [Job(block, None, None, 0, "") for block in blocks]
        started = time.process_time()
        with executor._in_order(receive) as handle:
            executor.tune_pass(jobs, TRIALS, 600, handle, Future())
        busy = time.process_time() - started + sum(storing)
    size = blocks[0].checkpoint_bytes
    every = Spacing(CHECKPOINT_EVERY, TRIALS).seconds(size)
    print(f"{len(storing)} of {size / 1e6:.0f} MB: {busy:.1f} s of CPU and of waiting for the disk")
    print(f"They come every {every:.0f} s, so that is {busy / every:.1%} of the head's time")
