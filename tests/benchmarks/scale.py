"""The scaling benchmark of docs/results/speed.md.

Run `python tests/benchmarks/scale.py CONDITIONS STORE`.

Each condition has ten tiny members in one trial, so that the time is the system's and not torch's.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd


def timed(*arguments):
    """When each line was printed, the time in all, and the command's own peak memory in MB."""
    start, lines, peak = time.monotonic(), {}, 0
    command = [sys.executable, "-m", "pcbias", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            lines.setdefault(line.partition(" ")[0].strip(". \n"), time.monotonic() - start)
            for entry in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if entry.startswith("VmHWM"):
                    peak = int(entry.split()[1]) // 1024
    assert process.returncode == 0
    return lines, time.monotonic() - start, peak


if __name__ == "__main__":
    conditions, store = int(sys.argv[1]), Path(sys.argv[2])
    seeds = ",".join(map(str, range(conditions // 20)))
    grid = f"depth=2 width=2,3,4,5,6 whiten=none,zca lr=0.01,0.1 seed={seeds} labels=real"
    grid += " amplify=none epochs=2 members=10"
    options = [word for setting in grid.split() for word in ("--set", setting)]
    lines, total, peak = timed("run", "loc", "--store", str(store), *options)
    training = pd.read_parquet(store / "members").seconds.sum() / len(os.sched_getaffinity(0))
    overhead = (lines["Ran"] - lines["Training"] - training) / conditions
    print(f"run: {total:.0f} s, of which the report and MLflow {total - lines['Ran']:.0f} s")
    print(f"driver: {peak} MB; scheduling and storing: {1000 * overhead:.0f} ms a trial")
    print(f"status: {timed('status', str(store))[1]:.1f} s")
    (store / "report/stamp.txt").unlink()
    print("report: {1:.0f} s, {2} MB".format(*timed("report", str(store))))
