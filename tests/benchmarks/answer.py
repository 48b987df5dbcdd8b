"""Whole commands, with no store and a cold cache: docs/results/speed.md.

python tests/benchmarks/answer.py small            # `run scores`, against `import torch`.
python tests/benchmarks/answer.py grid DATASET     # 32 conditions, against a plain loop.
python tests/benchmarks/answer.py head DATASET N   # The head's own work, on N long conditions.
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

SHAPES = {"depth": [2, 4], "width": [32, 128]}
GRID = SHAPES | {"whiten": ["none", "zca"], "labels": ["real", "shuffled"], "lr": [0.001, 0.01]}
SWEEP = """
import atexit, time, pcbias

atexit.register(lambda: print(f"The head's own CPU time: {{time.process_time():.1f}} s"))
pcbias.Sweep("timed", quick=pcbias.Grid(dataset={dataset!r}, members=20, **{axes})).main()
"""


def seconds(*arguments, shown=False):
    """Of Python, in an empty folder and with an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        options = {"cwd": folder, "env": os.environ | {"PCBIAS_CACHE": f"{folder}/cache"}}
        command = [sys.executable, *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
            for line in process.stdout:
                if shown and line.strip():
                    print(f"{time.monotonic() - start:6.1f}  {line.strip()[:100]}", flush=True)
        assert process.returncode == 0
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


def sweep(dataset, axes):
    return seconds("-c", SWEEP.format(dataset=str(Path(dataset).resolve()), axes=axes), shown=True)


def grid(dataset):
    before, ours, after = plain_loop(), sweep(dataset, GRID | {"epochs": 10}), plain_loop()
    ratio = (before + after) / 2 / ours
    print(f"pcbias: {ours:.0f} s; the loop: {before:.0f} s and {after:.0f} s; {ratio:.1f}×")


def head(dataset, conditions):
    """Each stores as much as one of the full grid's, but has narrow networks."""
    seeds = list(range(int(conditions) // 2))
    sweep(
        dataset, {"width": 2, "epochs": 100, "lr": 0.001, "whiten": GRID["whiten"], "seed": seeds}
    )


if __name__ == "__main__":
    {"small": small, "grid": grid, "head": head}[sys.argv[1]](*sys.argv[2:])
