"""`python analysis/NAME.py STORE…` judges what any sweeps trained, and says what it lacks."""

import json
import shutil
import sys
from unittest import mock

import boto3
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import pcbias
from helpers import blank_figures, call, images, python, read, run, save, snapshot
from pcbias import Data, Grid, Recorder, Sweep
from pcbias._store.pool import Pool
from pcbias._store.store import Store
from pcbias._sweep.sweep import plan_of
from pcbias.analysis._claims.experiment import built_in_names, find
from pcbias.analysis._script import main
from planted_learning import relabelled
from planting import Planted

TOY = images(60, (1, 4, 4))


@pcbias.transform(version=1)
def doubled(train):
    return lambda x: 2 * x


@pcbias.loss(version=1)
def own_loss(logits, labels):
    return nn.functional.cross_entropy(logits, labels, reduction="none")


@pcbias.network(version=1)
def softmax(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(16, classes))


def record(store, seed):
    torch.manual_seed(seed)
    data = Data((TOY.x_train[:, 0], TOY.y_train), test=(TOY.x_test[:, 0], TOY.y_test))
    Recorder(softmax.function((), 3), data, name="stvgg", epochs=1, store=store).record()


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """Each has one side of every pair. Both have the plain condition, and a recorded loop."""
    folder = tmp_path_factory.mktemp("scripts")
    data = save(folder / "toy.npz", TOY)
    base = {"dataset": data, "width": 4, "lr": 0.05, "epochs": 3, "batch_size": 20, "members": 6}
    few = base | {"members": 2}
    odd = [{"holdout": 0.5}, {"optimizer": "adamw"}, {"transform": doubled}, {"loss": own_loss}]
    first = [Grid(**base), *(Grid(**few, **each) for each in odd), Grid(**few, model=softmax)]
    second = [
        Grid(**base | {"members": 12}, whiten=["none", "zca"]),
        Grid(**base, labels="shuffled"),
        *(Grid(**few, **each, whiten="zca") for each in odd[1:]),
        Grid(**few, model=softmax, whiten="zca"),
        Grid(model="diagonal", steps=5, members=2),
    ]
    run(folder / "a", Sweep("raw", quick=first, measure=["convergence"]))
    run(folder / "b", Sweep("white", quick=second))
    record(folder / "a", 0)
    record(folder / "b", 1)
    data.unlink()
    return folder / "a", folder / "b"


@pytest.fixture
def script(capsys, monkeypatch):
    """Runs one in this process, with blank figures. Gives its status, output and errors."""
    blank_figures(monkeypatch)

    def start(name, *arguments):
        argv = [name, *map(str, arguments)]
        with mock.patch.object(sys, "argv", argv), pytest.raises(SystemExit) as stop:
            main(f"{name}.py")
        return stop.value.code, *capsys.readouterr()

    return start


EVERY_SCRIPT = """
import json, runpy, sys
sys.modules.update(torch=None, sklearn=None, ray=None, mlflow=None)  # Importing them now fails.
from pcbias.analysis._figures import style

render = style.render  # Drawing is slow, so only whitening's figure is real.
statuses, names, sys.argv = {}, sys.argv[1:], ["", "both", "--out", "out"]
for name in names:
    style.render = render if name == "whitening" else lambda *_, **__: {"png": b"", "pdf": b""}
    try:
        runpy.run_module(f"pcbias.analysis.{name}", run_name="__main__")
    except SystemExit as stop:
        statuses[name] = stop.code
print(json.dumps(statuses))
"""


def test_every_script_on_two_collected_stores_with_no_torch_and_no_data(stores, tmp_path, capsys):
    for store in stores:
        assert call(capsys, "collect", store, tmp_path / "both")[0] == 0
    before = snapshot(tmp_path / "both")
    result = python("-c", EVERY_SCRIPT, *built_in_names(), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    held = {"loc", "audit", "whitening", "random_labels", "convergence", "deep_lda"}
    statuses = json.loads(result.stdout.splitlines()[-1])
    assert statuses == {name: 0 if name in held else 2 for name in built_in_names()}
    assert {path.name for path in (tmp_path / "out").iterdir()} == held
    assert snapshot(tmp_path / "both") == before
    assert 'measure=["projections"]' in result.stderr

    def judged(name):
        claims = read(tmp_path, f"out/{name}/claims.parquet").query("members > 0")
        return set(claims.claim), set(" ".join(claims.conditions).split())

    conditions = read(tmp_path, "both/conditions").set_index("condition")
    plain = conditions.query(
        "model == 'linear' and holdout == 0 and optimizer == 'sgd' and transform == 'none' "
        "and loss == 'cross-entropy'"
    )
    real, raw = ({*plain.query(each).index} for each in ("labels == 'real'", "whiten == 'none'"))
    assert judged("whitening") == ({"fig6a"}, real) and len(real) == 2
    assert judged("random_labels") == ({"fig8"}, raw)
    assert judged("convergence") == ({"fig2a"}, real & raw)
    classifiers = conditions.index[conditions.model != "diagonal"]
    assert set(read(tmp_path, "out/loc/loc.parquet").condition) == set(classifiers)
    csv, pdf, png = sorted((tmp_path / "out/whitening/figures").iterdir())
    assert pdf.read_bytes().startswith(b"%PDF") and png.read_bytes().startswith(b"\x89PNG")
    assert len(csv.read_text().splitlines()) > 1


def test_a_pool_has_the_members_that_collect_gives(stores, tmp_path, capsys):
    shutil.copytree(stores[0], tmp_path / "copy")
    for store in stores:
        call(capsys, "collect", store, tmp_path / "both")
    pool = Pool([*map(str, stores), str(tmp_path / "copy"), str(stores[0])])
    collected = Store(str(tmp_path / "both"))
    inventory = collected.inventory()
    assert pool.conditions().keys() == collected.conditions().keys()
    for id in collected.conditions():
        for table in ("curves", "convergence", "trajectory"):
            members = inventory.measured(id, [table])
            assert pool.inventory().measured(id, [table]) == members
            if members:
                ours, theirs = (
                    pd.concat(rows.to_pandas() for rows in each.read_members(table, id, members))
                    for each in (pool, collected)
                )
                pd.testing.assert_frame_equal(*(x.reset_index(drop=True) for x in (ours, theirs)))


def test_a_planted_lead_is_found_across_two_stores(script, tmp_path):
    """Each has one side of each pair, and neither can judge it alone."""
    for labels, lead in (("real", 0.1), ("shuffled", 0)):
        planted = Planted(tmp_path / labels, sweep=labels)
        planted.dataset()
        for width in (8, 16):
            curve = np.linspace(0.6, 0.8, 20) + lead * (width == 8)
            planted.ensemble(train=planted.accuracy(curve), labels=labels, width=width)
    real, shuffled = tmp_path / "real", tmp_path / "shuffled"
    before = snapshot(real)
    status, _, errors = script("random_labels", real)
    assert status == 2 and "labels=shuffled" in errors and snapshot(real) == before

    folder = real / "verdicts/random_labels"
    status, output, _ = script("random_labels", real, shuffled)
    assert status == 0 and str(folder) in output and "1 reproduced, 1 not reproduced" in output
    claims = read(folder, "claims.parquet").query("members > 0")
    assert list(claims.settings) == ["width=8", "width=16"] and set(claims.members) == {6}
    assert list(claims.measured) == pytest.approx([0.1, 0], abs=0.003)

    (folder / "figures/mine.png").write_text("Mine")
    assert script("random_labels", real, "--where", "width=16,32", shuffled)[0] == 0
    assert list(read(folder, "claims.parquet").query("members > 0").verdict) == ["not reproduced"]
    assert (folder / "figures/mine.png").exists() and before.items() <= snapshot(real).items()


def test_a_store_on_s3_is_only_read(script, aws, tmp_path):
    s3 = boto3.client("s3")
    (planted := Planted(tmp_path / "s")).dataset()
    relabelled(planted, 0.04)
    for path, content in (files := snapshot(tmp_path / "s")).items():
        s3.put_object(Bucket="lab", Key=f"scripts/{path}", Body=content)
    status, output, _ = script("random_labels", "s3://lab/scripts", "--out", tmp_path)
    assert status == 0 and "1 reproduced" in output
    assert s3.list_objects_v2(Bucket="lab", Prefix="scripts/")["KeyCount"] == len(files)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--where", "widht=4"], "Did you mean 'width'"),
        (["--where", "width=5"], "they have: 4"),
        (["--where", "width"], "KEY=VALUE"),
        (["--where", "optimizer=adamw"], "1 with optimizer=adamw"),
        (["--where", "sweep=stvgg"], "1 with model=recorded:stvgg"),
        (["--out", "STORE"], "convergence belongs to the store"),
        (["--out", "STORE/curves/x"], "curves belongs to the store"),
        (["--out", "s3://lab/x"], "on this machine"),
        (["--out", "mine"], "didn't write"),
        (["--out", "mine/convergence/index.html"], "is a file"),
        (["elsewhere"], "no store"),
    ],
)
def test_bad_input_writes_nothing(arguments, message, stores, script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine/convergence").mkdir(parents=True)
    (tmp_path / "mine/convergence/index.html").write_text("Mine")
    before = snapshot(tmp_path), snapshot(stores[0])
    arguments = [each.replace("STORE", str(stores[0])) for each in arguments]
    status, _, errors = script("convergence", stores[0], *arguments)
    assert status == 2 and message in errors
    assert (snapshot(tmp_path), snapshot(stores[0])) == before


@pytest.mark.parametrize("name", built_in_names())
def test_the_sweep_that_a_script_asks_for_suits_it(name):
    experiment = find(name)
    sweep = eval(experiment.needs.sweep(experiment.measure), {"Sweep": Sweep, "Grid": Grid})
    ensembles = plan_of(sweep, "quick", {}).ensembles
    assert not experiment.objection(each.condition for each in ensembles)
    assert {*experiment.measure} <= {table for each in ensembles for table in each.tables}
