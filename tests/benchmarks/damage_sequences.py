"""The sequences of damage of docs/reference/store.md, of which the tests play the first few.

Run `python tests/benchmarks/damage_sequences.py [FIRST LAST]`. The default is 0 to 999.
"""

import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import damage

if __name__ == "__main__":
    torch.set_num_threads(1)
    first, last = map(int, sys.argv[1:] or (0, 999))
    kinds, ends = Counter(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        undisturbed, store = damage.Undisturbed(folder), Path(folder) / "store"
        started = time.process_time()
        for seed in range(first, last + 1):
            try:
                done, lost = damage.play(undisturbed, store, seed, fork=True)
                kinds += done
                ends["with a named loss" if lost else "with nothing lost"] += 1
            except Exception:
                traceback.print_exc()
                ends["wrongly"] += 1
            shutil.rmtree(store)
            if (seed + 1) % 100 == 0 or seed == last:
                print(f"To {seed}: {dict(ends)}, after {dict(kinds)}", flush=True)
    print(f"{(time.process_time() - started) / ends.total():.2f} s of CPU a sequence")
    sys.exit(ends["wrongly"] > 0)
