"""The report's time and memory for one condition of many members, as in docs/results/speed.md.

Run `python tests/benchmarks/members.py STORE 2000 20000`. It trains up to each number in turn.
"""

import os
import subprocess
import sys
import time

import numpy as np

from pcbias import Data, Grid, Sweep

if __name__ == "__main__":
    store, rng = sys.argv[1], np.random.default_rng(0)
    x = rng.normal(size=(1875, 8)) @ rng.normal(size=(8, 8))  # 1,500 to train on.
    data = Data((x, (x[:, 0] + rng.normal(size=len(x)) > 0).astype(int)), name="plain")
    for members in map(int, sys.argv[2:]):
        grid = Grid(dataset=data, width=4, lr=0.01, batch_size=500, epochs=10, members=members)
        sweep = Sweep("many", quick=grid, measure=["convergence"])
        sweep.run(store=store, inline=True, report=False, progress=False)
        start = time.monotonic()
        command = [sys.executable, "-m", "pcbias", "report", store]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        seconds, busy = time.monotonic() - start, usage.ru_utime + usage.ru_stime
        print(f"{members:,}: {seconds:.0f} s, {busy:.0f} s of CPU, {usage.ru_maxrss // 1024} MB")
