"""What release 0.3.0 is held to, besides all that the earlier ones are.

`python tests/release/released_0_3.py FOLDER`, with that release installed, wrote `0.3.0.json` and
`0.3.0.zip`. They are never to be written again by later code.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import torch

import pcbias
import released
from pcbias import Data, Grid, Recorder, Results, Sweep
from released_0_2 import ids, norm

RUNS = [
    *("loc quick", "loc paper", "paper quick", "paper paper", "audit quick", "scores quick"),
    *(
        f"{name} {preset}"
        for name in ("optimisers", "sources", "pruning")
        for preset in ("quick", "cpu")
    ),
]
TABLES = "loc", "consistency", "effects", "group_curves", "pooled", "groups", "draws", "norm"


@pcbias.loss(version=1)
def powered(logits, labels, *, power=2.0):
    return torch.nn.functional.cross_entropy(logits, labels, reduction="none") ** power


@pcbias.optimizer(version=1)
def rmsprop(network, lr, *, alpha=0.9):
    return torch.optim.RMSprop(network.parameters(), lr, alpha)


@pcbias.sampler(version=1)
def growing(train, *, rows=8):
    return lambda epoch, rng: rng.permutation(rows * epoch)


ARRAYS = released.PIXELS, released.LABELS
DATA = Data(ARRAYS, name="tiny", groups=np.arange(30) % 2)
SCORES = {"name": [f"row {i}" for i in range(30)], "s": np.arange(30) * 7 % 11}
SMALL = {"dataset": DATA, "width": 3, "members": 4, "batch_size": 8, "lr": 0.02}
RANKED = [
    pcbias.prune(SCORES, by="s", drop=["low", "random"], share=0.25),
    pcbias.curriculum(SCORES, by="s", first="high"),
]
DRAWS = [Data(ARRAYS, name="tiny", subsample=15, subsample_seed=seed) for seed in (0, 1)]
STORED = [
    Sweep(
        "interventions",
        quick=[
            Grid(**SMALL, steps=5, sampler=[None, growing, *RANKED]),
            Grid(**SMALL, epochs=2, optimizer=["muon", rmsprop]),
            Grid(**SMALL, epochs=2, loss=powered),
            Grid(**SMALL, epochs=2, vary=["init", "order"], init_scale=0.5),
        ],
    ),
    Sweep("draws", quick=Grid(**SMALL | {"dataset": DRAWS, "lr": 0.1}, epochs=6)),
]


def record(store):
    torch.manual_seed(0)
    x, model = torch.tensor(released.PIXELS).flatten(1) / 31, torch.nn.Linear(9, 3)
    options = {"data": Data((x, released.LABELS)), "epochs": 1, "store": store}
    Recorder(model, name="measured", config={"lr": 0.1}, measure=[norm], **options).record()
    Recorder(None, name="logged", **options).record(train=model(x))


def tables(store):
    results = Results(store)
    return {name: results.table(name) for name in TABLES} | {"scores": results.scores()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    pins = {
        "signatures": released.signatures(),
        "flags": {command: released.flags(command) for command in released.COMMANDS},
        "ids": {run: ids(run) for run in RUNS},
    }
    # These have no place in the manual, so they aren't public.
    for name in ("Claim.verdict", "Claim.unmeasured", "Evidence.thumbnails", "Evidence.summary"):
        del pins["signatures"][f"pcbias.analysis.{name}"]
    # pcbias makes these, and users only read them.
    for name in ("Snapshot", "TrainingSplit", "analysis.Evidence", "analysis.StoredEnsemble"):
        pins["signatures"][f"pcbias.{name}"] = []
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in pins.items())
    (folder / "0.3.0.json").write_text(f"{{\n{lines}\n}}\n")

    store = folder / "store"
    record(store)
    for sweep in STORED:
        sweep.run(store=store, inline=True, report=False, progress=False)
    (store / "expected").mkdir()
    for name, table in tables(store).items():
        table.to_parquet(store / f"expected/{name}.parquet")
    shutil.make_archive(folder / "0.3.0", "zip", store)
