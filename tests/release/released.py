"""What the release d088eeb is held to, through its public interface alone.

`python tests/release/released.py FOLDER`, with that commit installed, wrote `d088eeb.json` and
`d088eeb.zip`. They are never to be written again by later code.
"""

import contextlib
import inspect
import io
import json
import random
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import pcbias
import pcbias.analysis
from pcbias import Data, Grid, InputError, Recorder, Sweep
from pcbias._cli.main import main

COMMANDS = "run", "predict", "scores", "status", "report", "ui", "collect", "bench"
SWEEPS = "loc", "scores", "paper"
VALUES = {
    "model": ["linear", "linear", "mlp", "stvgg", "linear-stvgg", "vgg19", "diagonal", "diagonal"],
    "depth": [1, 3, 5],
    "width": [8, 256],
    "widths": ["16x8", "32x32"],
    "filter_scale": [0.25],
    "bias": [True],
    "init": ["he", "variant"],
    "whiten": ["zca"],
    "whiten_eps": [0, 0.1],
    "whiten_rank": [5],
    "labels": ["shuffled"],
    "separable": [3],
    "label_noise": [0.1],
    "label_seed": [2],
    "amplify": ["top", "bottom"],
    "amplify_share": [0.1],
    "amplify_strength": [3],
    "flip": [True],
    "crop": [1],
    "loss": ["squared"],
    "optimizer": ["adamw"],
    "lr": [0.01, 1e-5],
    "lr_decay": [1, 2],
    "lr_decay_every": [10],
    "momentum": [0, 0.9],
    "weight_decay": [0, 0.01],
    "batch_size": [16, 100, 5000],
    "epochs": [1, 140],
    "precision": ["float64", "tf32", "bfloat16"],
    "scatter": ["pixels", "pcs"],
    "features": [12],
    "imbalance": [0.5],
    "activation": ["relu", "tanh"],
    "solver": ["flow"],
    "steps": [7],
    "seed": [8086],
}

PIXELS = np.arange(30 * 9).reshape(30, 3, 3) ** 3 % 31
LABELS = np.arange(30) % 3
DATA = Data((PIXELS, LABELS), name="tiny")
SMALL = {"dataset": DATA, "width": 3, "epochs": 3, "members": 4, "batch_size": 8, "lr": 0.02}
CHOSEN = Data("digits", classes=[0, 1, 2])


def own(shape, classes):
    """Its hash reaches a `Data` and one of our errors, whose modules may move."""
    if classes != len(CHOSEN.classes):
        raise InputError("It is for three classes.")
    return nn.Sequential(nn.Flatten(), nn.Linear(9, 4), nn.Tanh(), nn.Linear(4, classes))


STORED = [
    Sweep(
        "everything",
        quick=[
            Grid(**SMALL, model=["linear", "mlp"], loss="squared"),
            Grid(**SMALL, whiten=["none", "zca"], amplify=["none", "bottom"], amplify_strength=2),
            Grid(**SMALL, labels="shuffled", separable=2, label_noise=0.1, flip=True, bias=True),
            Grid(**SMALL | {"lr": 1e30}),
            Grid(**SMALL, model="linear-stvgg", filter_scale=0.02),
        ],
        measure=[
            *["convergence", "gradient_scale", "step_residual", "evolution"],
            *["projections", "penultimate", "forecast"],
        ],
    ),
    Sweep("labels", quick=Grid(**SMALL, labels=["real", "shuffled"]), analysis="random_labels"),
    Sweep(
        "lda",
        quick=Grid(dataset=DATA, model="diagonal", scatter=["random", "pcs"], steps=4, members=2),
    ),
]
OWN = Sweep("own", quick=Grid(**SMALL, model=own))


def record(store, member):
    torch.manual_seed(member)
    x, model = torch.tensor(PIXELS).flatten(1) / 31, nn.Linear(9, 3)
    recorder = Recorder(model, Data((x, LABELS)), name="loop", epochs=1, member=member, store=store)
    recorder.record()


def printed(start, *arguments):
    """The exit status and the output of `main`, or of a sweep's."""
    with contextlib.redirect_stdout(output := io.StringIO()):
        try:
            start([str(argument) for argument in arguments])
        except SystemExit as stop:
            return stop.code, output.getvalue()


def spread(count=300):
    """Seeded mixtures of the settings, with many that don't apply."""
    rng = random.Random(0)
    for _ in range(count):
        keys = [key for key in VALUES if key == "model" or rng.random() < 0.3]
        yield {
            key: values[int(rng.random() * len(values))] for key in keys if (values := VALUES[key])
        }


def ids(start, *arguments):
    """Those that a dry run lists. None if it refuses the settings."""
    status, output = printed(start, *arguments, "--dry-run", "--store", "no such store")
    return None if status else re.findall(r"^ *([0-9a-f]{16}) ", output, re.M)


def flags(command):
    return sorted(set(re.findall(r"(?<![\w-])--[a-z-]+", printed(main, command, "--help")[1])))


def parameters(function):
    """Each one's name, kind and default."""
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def signatures():
    found = {}
    for module in (pcbias, pcbias.analysis):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_error = isinstance(value, type) and issubclass(value, Exception)
            found[path] = parameters(value) if callable(value) and not is_error else []
            for key, method in vars(value).items() if isinstance(value, type) else ():
                if inspect.isfunction(method) and not key.startswith("_"):
                    found[f"{path}.{key}"] = parameters(method)
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    pins = {
        "signatures": signatures(),
        "flags": {command: flags(command) for command in COMMANDS},
        "spread": [ids(Sweep("s", quick=Grid(**settings)).main) for settings in spread()],
        "sweeps": {
            f"{name} {preset}": ids(main, "run", name, "--preset", preset, "--dataset", "digits")
            for name in SWEEPS
            for preset in ("quick", "cpu", "paper")
        },
    }
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in pins.items())
    (folder / "d088eeb.json").write_text(f"{{\n{lines}\n}}\n")

    store = folder / "store"
    record(store, 0)
    record(store, 7)
    for sweep in (*STORED, OWN):
        assert printed(sweep.main, "--store", store)[0] == 0
    assert printed(main, "scores", store, "--out", store / "scores.parquet")[0] == 0
    (store / "report").rename(store / "expected")
    (store / "scores.parquet").rename(store / "expected/scores.parquet")
    drawn = sorted(str(p.relative_to(store / "expected")) for p in store.glob("expected/*/*"))
    (store / "expected/figures.txt").write_text("\n".join(drawn))
    for view in ("mlflow", "checkpoints", "expected/figures", "expected/conditions"):
        shutil.rmtree(store / view, ignore_errors=True)
    (store / "expected/index.html").unlink()
    shutil.make_archive(folder / "d088eeb", "zip", store)
