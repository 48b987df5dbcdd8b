"""A user's own training loop, recorded into a store."""

import gc
import re

import numpy as np
import pytest
import torch
from torch import nn

from helpers import call, read
from pcbias import Data, InputError, Recorder
from pcbias.analysis import scores

X = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
Y = torch.where(X[:, 0] > 0, 3, 1)  # Of four outputs, two are never the label.


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 4))


def loop(model, after_epoch=lambda: None, lr=0.3):
    """Returns the verdicts after each of three epochs."""
    optimiser, verdicts = torch.optim.SGD(model.parameters(), lr=lr), []
    for _ in range(3):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(X), Y).backward()
        optimiser.step()
        after_epoch()
        verdicts.append((model.eval()(X).argmax(1) == Y).numpy())
        model.train()
    return np.array(verdicts)


def recorded(store, seed=0, lr=0.3, data=None, **options):
    model, options = network(seed), {"name": "mine", "epochs": 3, "member": seed} | options
    recorder = Recorder(model, data or Data((X, Y)), store=store, **options)
    return loop(model, recorder.record, lr), model


def test_it_stores_the_loops_verdicts_and_changes_nothing_in_it(tmp_path):
    verdicts, model = recorded(tmp_path)
    loop(alone := network())
    assert all(map(torch.equal, model.state_dict().values(), alone.state_dict().values()))
    np.testing.assert_array_equal(np.stack(read(tmp_path, "predictions").correct)[1:], verdicts)
    found = scores(tmp_path)
    assert list(found.class_name) == list(map(str, Y.tolist())) and set(found.split) == {"train"}
    assert found.accessibility_se.isna().all()


def test_runs_form_ensembles_that_the_report_compares(tmp_path, capsys):
    for seed in (0, 1, 42, 43):
        recorded(tmp_path, seed, config={"lr": 0.3})
        recorded(tmp_path, seed, lr=0.1, config={"lr": 0.1})
    with pytest.warns(UserWarning, match="diverged"):
        recorded(tmp_path, 5, lr=np.inf, config={"lr": 0.1})
    status, output, _ = call(capsys, "report", tmp_path)
    assert status == 0 and "mine[lr=0.1]" in output and "1 member diverged" in output
    assert list(read(tmp_path, "report/loc.parquet").n_per_side) == [2, 2]
    assert len(read(tmp_path, "report/effects.parquet")) == 1
    assert re.search(r"mine +2 +8 +0 +1 +0", call(capsys, "status", tmp_path)[1])


def test_no_run_is_lost_to_another_with_its_number(tmp_path, capsys):
    late = Recorder(
        model := network(), Data((X, Y)), name="mine", epochs=3, member=0, store=tmp_path
    )
    recorded(tmp_path, member=None)
    with pytest.warns(UserWarning, match="this one is 1"):
        loop(model, late.record)
    assert list(read(tmp_path, "members").member) == [0, 1]
    recorded(tmp_path / "other", seed=1, member=0)
    status, _, errors = call(capsys, "collect", tmp_path / "other", tmp_path)
    assert status == 1 and "1 recorded members weren't copied" in errors


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "already"),
        ({"member": 1, "epochs": 2}, "All 2 epochs"),
        ({"data": Data((X, Y + 1))}, "index the model's 4 outputs"),
        ({"data": Data((X, Y), subsample=10)}, "every example"),
        ({"data": Data("digits")}, "must be Data"),
        ({"config": {"schedule": print}}, "must be text"),
        ({"name": "../up"}, "can't name"),
    ],
)
def test_misuse_is_named(options, message, tmp_path):
    recorded(tmp_path)
    with pytest.raises(InputError, match=message):
        recorded(tmp_path, **options)


def test_a_run_that_stops_early_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="wasn't stored"):
        recorded(tmp_path, epochs=4)
        gc.collect()
    assert not (tmp_path / "members").exists()
