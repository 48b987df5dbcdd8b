"""`--out` replaces nothing but an earlier output."""

import shutil

import numpy as np
import pandas as pd
import pytest

from helpers import call, snapshot

SWEEP = """
import pandas as pd
from pcbias import Data, Grid, Sweep

own = pd.read_parquet("own.parquet")
sets = [Data("cells.csv", test="held.csv"), Data((own[["a", "b"]].values, own.label.values))]
sets.append(Data("earlier.csv", columns=["accessibility"]))
sweep = Sweep("mine", quick=Grid(dataset=sets, width=2, epochs=1, members=2))
"""


@pytest.fixture
def folder(undisturbed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # So that what a sweep's file adds is taken out again.
    shutil.copytree(undisturbed.whole, "store")
    cells = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    cells["label"] = np.arange(40) % 2
    (tmp_path / "data").mkdir()
    for name in ("cells.csv", "held.csv", "data/train.csv"):
        cells.to_csv(name, index=False)
    cells.to_parquet("own.parquet")
    earlier = cells.assign(condition="c", split="train", example=0, accessibility=cells.a)
    earlier.to_csv("earlier.csv", index=False)
    (tmp_path / "sweep.py").write_text(SWEEP)
    (tmp_path / "link").symlink_to("store/curves")
    (tmp_path / "store/mine@1").mkdir()
    (tmp_path / "store/weights").mkdir()
    return tmp_path


@pytest.mark.parametrize(
    ("command", "out", "message"),
    [
        ("predict --dataset cells.csv", "data/../cells.csv", "would replace"),
        ("predict --dataset data", "data/new.csv", "part of the dataset"),
        ("predict sweep.py", "held.csv", "would replace"),
        ("predict sweep.py", "own.parquet", "would replace"),
        ("predict sweep.py", "earlier.csv", "part of the dataset"),
        ("predict --store other", "store/conditions/new.parquet", "belongs to the store"),
        ("scores store", "cells.csv", "would replace"),
        ("scores store", "link/new.parquet", "belongs to the store"),
        ("scores store", "store/mine@1/new.csv", "belongs to the store"),
        ("scores store", "store/weights/new.csv", "belongs to the store"),
        ("bench", "sweep.py", "would replace"),
        ("bench", "store/format.json", "belongs to the store"),
        ("bench", "store/report/new/bench.json", "belongs to the store"),
    ],
)
def test_it_is_refused_before_anything_is_written(folder, capsys, command, out, message):
    before = snapshot(folder)
    status, _, errors = call(capsys, *command.split(), "--out", out)
    assert status == 2 and message in errors and snapshot(folder) == before


@pytest.mark.parametrize("out", ["store/scores.parquet", "store/mine/scores.csv", "curves/s.csv"])
def test_an_earlier_output_is_replaced(folder, capsys, out):
    (path := folder / out).parent.mkdir(exist_ok=True)
    path.touch()
    assert call(capsys, "scores", "store", "--out", out)[0] == 0
    whole = path.stat().st_size
    assert call(capsys, "scores", "store", "--sweep", "mine", "--out", out)[0] == 0
    assert 0 < path.stat().st_size < whole
