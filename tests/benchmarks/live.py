"""What live updates of MLflow cost, and when the first LOC arrives, as in docs/results/speed.md.

Run `python tests/benchmarks/live.py FOLDER [ROUNDS [DATASET]]`. A round runs one sweep twice:
followed live, and with MLflow written only at the end. Whole times are noisy, so it also gives the
CPU time of the tracking itself. The sweep has 24 conditions on digits or, given a dataset, is the
`cpu` preset of LOC.
"""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from pcbias import Grid, Sweep
from pcbias._mlflow.live import LiveTracking
from pcbias._store.store import Store
from pcbias.sweeps import loc

AXES = {"whiten": ["none", "zca"], "depth": [2, 3, 4], "width": [32, 128], "lr": [0.002, 0.02]}
SWEEP = Sweep("live", quick=Grid(**AXES, dataset="digits", epochs=100, members=60))


def has_loc(store):
    for path in store.glob("mlflow/*.db"):
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(path)) as database:
            return bool(database.execute("select 1 from latest_metrics where key='loc'").fetchone())
    return False


def timed(store, how):
    started, first = time.monotonic(), None
    run = subprocess.Popen([sys.executable, __file__, "--one", store, how, *sys.argv[3:]])
    while run.poll() is None:
        time.sleep(0.2)
        if first is None and has_loc(store):
            first = sum(map(len, Store(str(store)).inventory().members.values()))
    assert run.returncode == 0
    print(f"{how}: {time.monotonic() - started:.1f} s. First LOC at {first} members")


def counted_finish(self, *arguments, finish=LiveTracking.finish):
    """The follower ends here, so all its time is counted. Without one, this does the writing."""
    before = sum(os.times()[:4])
    finish(self, *arguments)
    print(f"Tracking took {sum(os.times()[:4]) - before:.1f} s of CPU")


if __name__ == "__main__":
    if sys.argv[1] == "--one":
        if sys.argv[3] != "live":
            LiveTracking.start = lambda self: None
        LiveTracking.finish = counted_finish
        if sys.argv[4:]:
            loc.sweep.run("cpu", sys.argv[2], progress=False, dataset=sys.argv[4])
        else:
            SWEEP.run(store=sys.argv[2], progress=False)
    else:
        for number in range(int(sys.argv[2]) if sys.argv[2:] else 3):
            for how in ("live", "at the end")[:: (-1) ** number]:
                timed(Path(sys.argv[1], f"{how} {number}"), how)
