"""Many tiny conditions, so that the time is the system's and not torch's: docs/results/speed.md.

Run `python tests/benchmarks/scale.py CONDITIONS STORE [STAGE ...]`, with a multiple of 100.
With no stage named it runs them all, in order.
"""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import pcbias

TINY = {"dataset": pcbias.Data("digits", subsample=200), "width": 4, "epochs": 1, "members": 4}
# The first words of the line that a run prints as each of its parts ends.
ENDS = {"Store:": "plan", "Training": "prepare", "Ran ": "train", "Updating": "answer"}


def axes(conditions):
    return {
        "lr": np.geomspace(0.01, 0.3, 10).round(4).tolist(),
        "whiten": ["none", "zca"],
        "weight_decay": [0, 1e-4, 1e-3, 1e-2, 1e-1],
        "seed": list(range(conditions // 100)),
    }


def bare(conditions, store):
    """With no report and no MLflow, in a store of its own."""
    sweep = pcbias.Sweep("grid", quick=pcbias.Grid(**TINY, **axes(conditions)))
    sweep.run(store=f"{store}-bare", inline=True, report=False)


def grid(conditions, store):
    sweep = pcbias.Sweep("grid", quick=pcbias.Grid(**TINY, **axes(conditions)))
    sweep.main(["--store", store, "--inline"])


def read(conditions, store):
    import pcbias._results  # So that the imports aren't timed.

    start = time.perf_counter()
    pcbias.Results(store).table("curves", lr=0.01, whiten="none", weight_decay=0, seed=0)
    print(f"Seconds after the imports: {time.perf_counter() - start:.3f}", file=sys.stderr)


def status(conditions, store):
    os.execv(sys.executable, [sys.executable, "-m", "pcbias", "status", store])


def small(conditions, store):
    """Another sweep, of one stored condition."""
    pcbias.Sweep("small", quick=pcbias.Grid(**TINY, lr=0.01)).main(["--store", store, "--inline"])


def points(conditions, store):
    """The same conditions in another sweep, each as a grid of its own."""
    values = axes(conditions)
    each = (dict(zip(values, point, strict=True)) for point in itertools.product(*values.values()))
    sweep = pcbias.Sweep("points", quick=[pcbias.Grid(**TINY, **point) for point in each])
    sweep.main(["--store", store, "--inline"])


STAGES = {f.__name__: f for f in (bare, grid)} | {"again": grid}
STAGES |= {f.__name__: f for f in (read, status, small, points)}


def peak(process):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) // 1024 for line in lines if line.startswith("VmHWM")), 0)


def timed(stage, conditions, store):
    """Prints each part's seconds, and the peak memory up to its end."""
    start = last = time.monotonic()
    command = [sys.executable, __file__, conditions, store, f"--{stage}"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    for line in process.stdout:
        for part in (part for words, part in ENDS.items() if line.startswith(words)):
            print(f"  {part}: {time.monotonic() - last:.1f} s, {peak(process)} MB", flush=True)
            last = time.monotonic()
    _, code, used = os.wait4(process.pid, 0)
    assert code == 0
    print(f"  the rest: {time.monotonic() - last:.1f} s")
    size = sum(each.stat().st_size for each in Path(store).rglob("*") if each.is_file())
    print(
        f"{stage}: {time.monotonic() - start:.1f} s, {used.ru_utime + used.ru_stime:.1f} of CPU, "
        f"{used.ru_maxrss // 1024} MB; the store has {size / 1e6:.0f} MB",
        flush=True,
    )


if __name__ == "__main__":
    conditions, store, *stages = sys.argv[1:]
    if stages and stages[0].startswith("--"):
        STAGES[stages[0][2:]](int(conditions), store)
    else:
        for stage in stages or STAGES:
            timed(stage, conditions, store)
