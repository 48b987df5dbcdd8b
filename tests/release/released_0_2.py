"""What release 0.2.0 is held to, besides all that `released.py` holds.

`python tests/release/released_0_2.py FOLDER`, with that release installed, wrote `0.2.0.json` and
`0.2.0.zip`. They are never to be written again by later code.
"""

import json
import shutil
import sys
from pathlib import Path

import pcbias
import released
from pcbias import Grid, Results, Sweep
from pcbias._cli.main import main
from pcbias.analysis import Claim, Interval, above

RUNS = [
    *(f"loc {preset}" for preset in ("quick", "cpu", "paper")),
    *("paper overnight", "audit quick"),
]
TABLES = "loc", "claims", "order_account", "loc_forecasts", "held_out", "norm"
LEARNS = Claim("learns", "It learns.", "Its last accuracy", Interval.mean, above(0.1))


@pcbias.transform(version=1)
def scaled(train, *, by=2):
    return lambda x: x * by


@pcbias.measurement(version=1)
def norm(snapshot):
    return next(snapshot.network.parameters()).norm()


@pcbias.experiment(claims=[LEARNS])
def learning(evidence):
    for each in evidence.ensembles():
        yield LEARNS.judge([each], each.accuracy("train")[:, -1], part=each.name)


SMALL = released.SMALL
STORED = [
    Sweep(
        "settings",
        quick=[
            Grid(**SMALL, model=["linear", "mlp"], standardise="global", convergence_every=5),
            Grid(**SMALL, whiten_power=0.5, amplify="top", amplify_to=0.5),
            Grid(**SMALL, holdout=0.5, schedule="cosine", warmup=2),
        ],
        measure=["convergence", "weights"],
    ),
    Sweep("own", quick=Grid(**SMALL, transform=scaled(by=3)), measure=[norm], analysis=learning),
]


def ids(run):
    name, preset = run.split()
    return sorted(released.ids(main, "run", name, "--preset", preset, "--dataset", "digits"))


def tables(store):
    results = Results(store)
    return {name: results.table(name) for name in TABLES} | {"scores": results.scores()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    pins = {
        "signatures": released.signatures(),
        "flags": {command: released.flags(command) for command in released.COMMANDS},
        "sweeps": {run: ids(run) for run in RUNS},
    }
    # These have no place in the manual, so they aren't public.
    for name in ("Claim.verdict", "Claim.unmeasured", "Evidence.thumbnails"):
        del pins["signatures"][f"pcbias.analysis.{name}"]
    # pcbias makes these, and users only read them.
    for name in ("Snapshot", "TrainingSplit", "analysis.Evidence", "analysis.StoredEnsemble"):
        pins["signatures"][f"pcbias.{name}"] = []
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in pins.items())
    (folder / "0.2.0.json").write_text(f"{{\n{lines}\n}}\n")

    store = folder / "store"
    released.record(store, 0)
    STORED[0].predict(store=store, progress=False)
    for sweep in STORED:
        sweep.run(store=store, inline=True, report=False, progress=False)
    (store / "expected").mkdir()
    for name, table in tables(store).items():
        table.to_parquet(store / f"expected/{name}.parquet")
    shutil.make_archive(folder / "0.2.0", "zip", store)
