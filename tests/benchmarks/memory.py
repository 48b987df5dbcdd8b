"""The memory figures of docs/results/speed.md.

Run `python tests/benchmarks/memory.py cifar|stl|report STORE`. The data are random, since
memory doesn't depend on the pixels.
"""

import resource
import sys
import time

import numpy as np
import pyarrow as pa

from pcbias import Data, Grid, Sweep
from pcbias._run.prepare import prepare
from pcbias._run.progress import Display
from pcbias._store.schemas import BlockResults, build
from pcbias._store.store import Store
from pcbias._sweep.sweep import plan_of

SIZES = {"cifar": (50_000, 10_000, 32), "stl": (5000, 8000, 96), "report": (50_000, 10_000, 5)}
MEMBERS, EPOCHS = 100, 140


def plant(store, id, sizes, rng):
    """Members with random predictions, a file's worth at a time."""
    for first in range(0, MEMBERS, 10):
        members, parts = range(first, first + 10), {}
        for split, n in sizes.items():
            ease = np.linspace(0, 255, n)
            correct = rng.integers(256, size=(10, EPOCHS + 1, n), dtype=np.uint8) < ease
            keys = {"condition": id, "split": split}
            epoch = np.tile(np.arange(EPOCHS + 1), 10)
            by_epoch = keys | {"member": np.repeat(members, EPOCHS + 1), "epoch": epoch}
            scores = {
                k: rng.random(10 * n) for k in ("confidence", "variability", "margin", "el2n")
            }
            columns = {
                "predictions": by_epoch | {"correct": correct.reshape(-1, n)},
                "curves": by_epoch
                | {"step": epoch, "loss": 1.0, "accuracy": correct.mean(2).ravel()},
                "accessibility": keys
                | scores
                | {"member": np.repeat(members, n), "example": np.tile(np.arange(n), 10)}
                | {"label": 0, "accessibility": correct[:, 1:].mean(1).ravel()},
            }
            for name, given in columns.items():
                parts.setdefault(name, []).append(build(name, len(given["member"]), **given))
        tables = {name: pa.concat_tables(each) for name, each in parts.items()}
        store.commit(BlockResults.of(id, members, {}, tables, 0, {}))


if __name__ == "__main__":
    (train, test, side), rng = SIZES[sys.argv[1]], np.random.default_rng(0)
    splits = [
        (rng.integers(256, size=(n, 3, side, side), dtype=np.uint8), rng.integers(10, size=n))
        for n in (train, test)
    ]
    grid = Grid(
        dataset=Data(splits[0], test=splits[1]), whiten="zca", epochs=EPOCHS, members=MEMBERS
    )
    plan, start = plan_of(Sweep("memory", quick=grid), "quick", {}), time.monotonic()
    store = Store(sys.argv[2], create=True)
    work = prepare(plan, store, Display(print))
    ((id, _),) = work.arrays()
    work.score_examples(True)
    seconds, peak = time.monotonic() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"PCA, scores and whitening: {seconds:.0f} s, {peak * 1024 / 1e9:.1f} GB")
    if sys.argv[1] == "report":
        from scale import timed

        plant(store, id, {"train": train, "test": test}, rng)
        print("report: {1:.0f} s, {2} MB".format(*timed("report", sys.argv[2])))
