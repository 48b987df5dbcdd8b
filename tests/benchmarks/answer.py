"""Whole commands, with no store and a cold cache: docs/results/speed.md.

python tests/benchmarks/answer.py small            # `run scores`, against `import torch`.
python tests/benchmarks/answer.py grid DATASET     # 32 conditions, against a plain loop.
python tests/benchmarks/answer.py head DATASET     # The head's own work, on the full grid.
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

SHAPES = {"depth": [2, 4], "width": [32, 128]}
GRID = SHAPES | {"whiten": ["none", "zca"], "labels": ["real", "shuffled"], "lr": [0.001, 0.01]}
SWEEP = """
import pcbias

grid = pcbias.Grid(dataset={dataset!r}, members=20, epochs=10, **{GRID})
pcbias.Sweep("timed", quick=grid).main()
"""
# Python runs this at the start of every process.
HURRIED = """
import sys

if any(word.endswith("default_worker.py") for word in sys.orig_argv):
    from pcbias._training.steps.fused import FusedLinear

    take = FusedLinear.take_steps
    FusedLinear.take_steps = lambda self, x, y, rows, rates: take(
        self, x, y, rows[:, : 2 * rows.shape[1] // len(rates)], [5 * lr for lr in rates[:2]]
    )
"""


def seconds(*arguments, shown=False, start_up=""):
    """Of Python, in an empty folder and with an empty cache. Lines show its own CPU time too."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(start_up)
        own = {"PCBIAS_CACHE": f"{folder}/cache", "PYTHONPATH": folder, "PYTHONUNBUFFERED": "1"}
        start, options = time.monotonic(), {"cwd": folder, "env": os.environ | own, "text": True}
        with psutil.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, **options) as run:
            for line in run.stdout:
                if shown and line.strip():
                    times = time.monotonic() - start, sum(run.cpu_times()[:2])
                    print(*(f"{each:6.1f}" for each in times), line.strip()[:90], flush=True)
        assert run.returncode == 0
        return time.monotonic() - start


def small():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1200, 10))
    labels = (x @ rng.normal(size=(10, 3)) + rng.normal(size=(1200, 3))).argmax(axis=1)
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        pd.DataFrame(x).add_prefix("x").assign(label=labels).to_csv(file.name, index=False)
        run = "-m", "pcbias", "run", "scores", "--inline", "--dataset", file.name
        rounds = [(seconds(*run), seconds("-c", "import torch")) for _ in range(5)]
    ours, torch = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(a / b for a, b in rounds)
    print(f"run scores: {ours:.1f} s; import torch: {torch:.1f} s; the median ratio: {ratio:.2f}")


def loop_epochs(_):
    """The seconds of a recorded network-epoch at each shape, on one thread."""
    import torch

    from pcbias._bench import cases, clock, sides
    from pcbias._conditions.condition import Condition

    torch.set_num_threads(1)
    data, found = cases.CASES[0].noise(10_000), []
    for depth, width in itertools.product(*SHAPES.values()):
        for epochs in 1, 5:  # The first warms up.
            timer, c = clock.Clock("cpu"), Condition.of(depth=depth, width=width, epochs=epochs)
            sides.loop(c, data, 1, "cpu", timer)
        found.append((timer.seconds["train"] + timer.seconds["record"]) / epochs)
    return found


def plain_loop():
    """Every core runs a loop of its own. A few epochs are timed, and scaled up to the grid."""
    cores = len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(cores) as pool:
        return np.mean(list(pool.map(loop_epochs, range(cores)))) * 32 * 20 * 10 / cores


def grid(dataset):
    sweep = SWEEP.format(dataset=os.path.abspath(dataset), GRID=GRID)
    before, ours, after = plain_loop(), seconds("-c", sweep, shown=True), plain_loop()
    ratio = (before + after) / 2 / ours
    print(f"pcbias: {ours:.0f} s; the loop: {before:.0f} s and {after:.0f} s; {ratio:.1f}×")


def head(dataset):
    """As on fast GPUs: narrow networks take two steps an epoch, and store all that they would."""
    run = "-m", "pcbias", "run", "loc", "--preset", "paper", "--set", "width=4,8"
    seconds(*run, "--dataset", os.path.abspath(dataset), shown=True, start_up=HURRIED)


if __name__ == "__main__":
    {"small": small, "grid": grid, "head": head}[sys.argv[1]](*sys.argv[2:])
