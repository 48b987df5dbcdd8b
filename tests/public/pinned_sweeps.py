"""Small sweeps over a wide spread of conditions, and a summary of every table that they give.

It uses documented names alone, so it holds however the source is arranged. Running this file
writes `pinned_sweeps.json`. Do that only for a change that is meant to alter results or ids.
"""

import hashlib
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

import pcbias
from pcbias import Data, Grid, Sweep
from pcbias.analysis import Claim, Interval, Table, above

PINS = Path(__file__).with_suffix(".json")

# Whole numbers from a formula, so that the data's id is the same on every machine.
_CELLS = np.arange(80 * 32).reshape(80, 4, 4, 2)
LABELS = np.arange(80) % 3
PIXELS = (_CELLS**3 % 1009 % 17 + _CELLS**2 % 101 % 7 * LABELS[:, None, None, None]).astype("u1")
IMAGES = Data((PIXELS[..., :1], LABELS), name="images")
ROWS = Data((PIXELS.reshape(80, -1)[:, :10] * np.arange(1.0, 11), LABELS % 2), name="rows")
BASE = {"dataset": IMAGES, "width": 6, "epochs": 3, "members": 4, "batch_size": 8, "lr": 0.03}


def grid(**settings):
    """In float64, so that rounding on another processor can't change which examples are right."""
    return Grid(**BASE | {"precision": "float64"} | settings)


def own_network(shape, classes, hidden=5):
    layers = nn.Flatten(), nn.LazyLinear(hidden), nn.BatchNorm1d(hidden), nn.Tanh(), nn.Dropout(0.1)
    return nn.Sequential(*layers, nn.Linear(hidden, classes))


@pcbias.network(version=1)
def pinned_network(classes):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(classes))


@pcbias.transform
def drop_top(train, *, pcs=1, gain: float = 1):
    top = train.directions[:pcs]

    def apply(x):
        rows = x.reshape(len(x), -1)
        return gain * (rows - (rows - train.mean) @ top.T @ top).reshape(x.shape)

    return apply


@pcbias.transform(training_only=True, version="a")
def shortcut(train):
    return lambda x: x + train.labels.reshape(-1, 1, 1, 1)


@pcbias.measurement(every=2, by="parameter")
def norms(snapshot, order=2):
    for name, parameter in snapshot.network.named_parameters():
        yield {"parameter": name, "norm": parameter.norm(order), "lr": snapshot.condition.lr}


@pcbias.measurement(every="last", version=1)
def mean_logit(snapshot):
    return snapshot.network(snapshot.x_test).mean(0)


FASTER = Claim(
    "faster", says="It is faster.", statistic="Lead", measure=Interval.difference, accept=above(0)
)


@pcbias.experiment(claims=[FASTER])
def widths(evidence):
    """Does width speed up learning?"""
    for narrow, wide in evidence.pairs("width"):
        yield FASTER.judge([narrow, wide], wide.accuracy("train"), narrow.accuracy("train"))
    rows = [{"condition": each.id, "loc": each.loc()} for each in evidence.ensembles()]
    yield Table("loc_by_width", "LOC at each width.", rows)


def sweeps():
    diagonal = {"model": "diagonal", "members": 3, "steps": 20}
    return [
        Sweep(
            "loc",
            quick=grid(
                members=8, depth=[2, 3], whiten=["none", "zca"], labels=["real", "shuffled"]
            ),
            measure=["convergence"],
        ),
        Sweep(
            "data",
            quick=[
                grid(amplify=["none", "top", "bottom"]),
                grid(amplify="top", amplify_to=0.9, amplify_share=0.2, whiten="zca"),
                grid(whiten_power=[0.5, 1], whiten_rank=[0, 4], whiten_eps=0.01),
                grid(separable=3),
                grid(label_noise=0.2, label_seed=[0, 1], balance=[False, True]),
                grid(standardise=["global", "none"], lr=0.001),
                grid(dataset=ROWS, whiten=["none", "zca"]),
                grid(holdout=0.5, balance=[False, True]),
            ],
        ),
        Sweep(
            "training",
            quick=[
                grid(
                    model=["linear", "mlp"],
                    loss=["cross-entropy", "squared"],
                    optimizer=["sgd", "adamw"],
                    bias=True,
                    weight_decay=0.01,
                ),
                grid(momentum=[0, 0.9], lr=[0.01, 0.03], init="he"),
                grid(schedule=["cosine", "linear"], warmup=2, init="variant"),
                grid(lr_decay=2, lr_decay_every=5, widths="5x4", seed=1),
                grid(depth=1, batch_size=[4, 7, 1000]),
                grid(flip=True, crop=1),
                grid(epochs=13, loss=["cross-entropy", "squared"], weight_decay=0.01),
                grid(epochs=2, precision="float32", model=["linear", "mlp"]),
                grid(lr=1e9, loss="squared"),
            ],
        ),
        Sweep(
            "cnn",
            quick=grid(
                model=["stvgg", "linear-stvgg", "vgg19"],
                filter_scale=0.03,
                members=2,
                epochs=1,
                batch_size=32,
            ),
            measure=["penultimate"],
        ),
        Sweep(
            "theory",
            quick=grid(loss="squared", depth=3, convergence_every=[0, 6], members=6),
            measure=[
                *("convergence", "projections", "weights", "gradient_scale"),
                *("forecast", "step_residual", "evolution"),
            ],
        ),
        Sweep(
            "own",
            quick=[
                grid(model=[own_network, pinned_network], members=2),
                grid(transform=[None, drop_top(pcs=[1, 2]), shortcut], members=2),
                grid(transform=drop_top(gain=2), whiten="zca", members=2),
            ],
            measure=[norms(order=[1, 2]), mean_logit, "convergence"],
        ),
        Sweep("widths", quick=grid(model="mlp", width=[3, 12], members=6), analysis=widths),
        Sweep("audit", quick=grid(holdout=0.5, label_noise=0.1, members=8), analysis="audit"),
        Sweep(
            "lda",
            quick=[
                Grid(**diagonal, depth=[1, 2], solver=["descent", "flow"], lr=[0.005, 0.01]),
                Grid(**diagonal, dataset=IMAGES, scatter=["pixels", "pcs"], batch_size=[16, 64]),
                Grid(**diagonal, dataset=IMAGES, scatter="pcs", activation="tanh", imbalance=0.5),
            ],
            analysis="deep_lda",
        ),
    ]


TABLES = [
    *("conditions", "sweeps", "members", "datasets", "examples", "accessibility", "predictions"),
    *("curves", "convergence", "projections", "penultimate", "gradient_scale", "step_residual"),
    *("evolution", "held_out", "trajectory", "forecasts", "forecast_pcs", "agreement", "weights"),
    *("norms", "mean_logit", "loc_by_width", "loc", "progress", "effects", "correlations"),
    *("counts", "claims", "forecast", "score_correlations", "lda_conservation", "lda_pcs"),
]
# Sentences, which may be reworded, and what depends on the machine.
UNPINNED = {
    *("reason", "notes", "note", "rule", "r_note", "r_fastest_note", "outside", "forecast_outside"),
    *("seconds", "code", "versions", "device", "host", "thumbnail", "bytes"),
    *("quasi_norm_drift", "balance_drift"),  # Under the flow, these are rounding errors.
}
UNSIGNED = {"weights", "eq4", "eq5"}  # Along PCs, whose signs are arbitrary.


def summary(frame):
    """For text a hash. For numbers the count of those missing, and two sums."""
    found = {"rows": len(frame), "columns": {}}
    for name in sorted(set(frame) - UNPINNED):
        flat = frame[name]
        while flat.dtype == object and any(isinstance(value, np.ndarray) for value in flat):
            flat = flat.explode()
        if name == "measurements":  # A member may gain a table, as a table may gain a column.
            flat = flat[flat != "early_predictions"]
        if flat.isna().all():
            continue
        if isinstance(flat.dropna().iloc[0], str):
            text = "\0".join(flat.astype(object).fillna("").tolist())
            found["columns"][name] = hashlib.sha256(text.encode()).hexdigest()[:12]
            continue
        numbers = flat.to_numpy(float, na_value=np.nan)
        finite = np.nan_to_num(np.abs(numbers) if name in UNSIGNED else numbers, posinf=0, neginf=0)
        by_place = finite @ (1 + np.arange(len(finite)) % 7)
        sums = (float(f"{total:.8g}") for total in (np.abs(finite).sum(), by_place))
        found["columns"][name] = [int((~np.isfinite(numbers)).sum()), *sums]
    return found


def tables_of(sweep, store, tables=TABLES):
    with warnings.catch_warnings(action="ignore"):
        results = sweep.run(store=store, inline=True, report=False, progress=False)
        found = {"ids": sorted(results.table("conditions").condition)}
        for name in tables:
            try:
                if len(frame := results.table(name)):
                    found[name] = summary(frame)
            except pcbias.InputError:  # This sweep has no such table.
                continue
        if sweep.name != "lda":
            found["scores"] = summary(results.scores())
        if sweep.name == "theory":
            network = results.network(found["ids"][0], 1)
            logits = network(torch.ones(1, 1, 4, 4, dtype=torch.float64)).detach()
            found["network"] = summary(pd.DataFrame({"logits": logits[0]}))
        if sweep.name in ("loc", "own"):
            found["predict"] = summary(sweep.predict(store=store, progress=False))
    return found


if __name__ == "__main__":
    from pinned_sweeps import sweeps  # As the test imports them.

    lines = []
    for each in sweeps():
        with tempfile.TemporaryDirectory() as folder:
            for name, pin in tables_of(each, folder).items():
                lines.append(f'"{each.name}/{name}": {json.dumps(pin)}')
    PINS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
