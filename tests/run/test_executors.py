"""Ray Tune and the inline executor give the same tables, and each resumes the other's work."""

import runpy
import subprocess
import sys

import pytest
import torch

from helpers import assert_same_results, quickly, read
from pcbias import Error, Grid, InputError, Sweep
from pcbias._sweep.sweep import plan_of

SWEEP = """
import os, time
import pcbias
from torch import nn

@pcbias.transform
def cubed(train):
    return lambda x: x**3 / 4

def dropping(classes):
    return nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, classes))

@pcbias.measurement(version=1)  # Or the variables below would be part of its id.
def norm(snapshot):
    # In the environment: an epoch at which to fail, and one before which nothing may be retrained.
    if snapshot.condition.model == "mlp" and snapshot.epoch:
        assert snapshot.epoch != int(os.environ["FAIL_AT"]), "planted"
        assert snapshot.epoch >= int(os.environ["RESUME_AT"]), "it started again"
    return next(snapshot.network.parameters()).norm()

small = {"dataset": pcbias.Data("digits", subsample=100), "members": 4, "epochs": 4, "width": 8}
grids = [
    pcbias.Grid(**small, model=["linear", dropping], whiten="zca", transform=[None, cubed]),
    pcbias.Grid(**small, model="mlp", momentum=0.9),
    pcbias.Grid(**small, model="diagonal", steps=5),
]
sweep = pcbias.Sweep("both", quick=grids, measure=[norm, "convergence", "weights"])
started = pcbias.Sweep("both", quick=grids[1], measure=sweep.measure)
"""


@pytest.mark.filterwarnings("ignore:Members failed")
def test_each_resumes_the_others_checkpoints_and_the_tables_are_identical(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(SWEEP)
    names = runpy.run_path(tmp_path / "mine.py")
    (tmp_path / "mine.py").unlink()  # Workers must do without it.

    def run(store, inline, fail_at, resume_at, chosen=names["sweep"]):
        monkeypatch.setenv("FAIL_AT", str(fail_at))
        monkeypatch.setenv("RESUME_AT", str(resume_at))
        options = {"report": False, "progress": False, "checkpoint_every": 1e-9}
        chosen.run(store=tmp_path / store, inline=inline, **options)

    run("inline", True, fail_at=9, resume_at=0)
    with pytest.raises(Error, match="planted"):
        run("mixed", True, fail_at=2, resume_at=0, chosen=names["started"])
    with pytest.raises(
        Error, match=r"4 members .*norm failed in norm \(.*mine.py, line 17.*planted"
    ):
        run("mixed", False, fail_at=3, resume_at=2)
    run("mixed", True, fail_at=9, resume_at=3)
    assert_same_results(tmp_path / "mixed", tmp_path / "inline", exact=True)


def test_inline_runs_on_a_host_with_neither_ray_nor_mlflow(tmp_path):
    program = """
import sys
sys.modules["ray"] = sys.modules["mlflow"] = None  # Importing either now raises.
from pcbias import Grid, Sweep
grid = Grid(width=4, epochs=1, members=2, labels=["real", "shuffled"])
Sweep("s", quick=grid, analysis="random_labels").main(["--inline", "--subsample", "50"])
"""
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0 and "mlflow isn't installed" in result.stderr, result.stderr
    assert len(read(tmp_path / "results", "members")) == 4 and "fig8" in result.stdout


def test_a_warning_names_the_line_that_ran_the_sweep(tmp_path):
    sweep = Sweep("s", quick=Grid(width=4, epochs=1, members=1))
    with pytest.warns(UserWarning, match="LOC needs") as caught:
        sweep.run(store=tmp_path, inline=True, report=False, progress=False, subsample=50)
    assert caught[0].filename == __file__


def test_diagonal_networks_have_no_loc_to_warn_of():
    sweep = Sweep("s", quick=Grid(model="diagonal", members=2))
    assert not plan_of(sweep, "quick", {}).warnings


def test_inline_leaves_the_callers_torch_as_it_was(tmp_path):
    def net(classes):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, classes))

    sweep = Sweep("s", quick=Grid(model=net, epochs=1, members=4))
    state = torch.get_rng_state()
    try:
        torch.set_num_threads(2)
        quickly(sweep, tmp_path, subsample=50)
        assert torch.get_num_threads() == 2 and torch.equal(torch.get_rng_state(), state)
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"widht": 3}, "Did you mean 'width'"),
        ({"preset": "paper"}, "Choose from: quick"),
        ({"patience": 0}, "patience must be"),
        ({"subsample": 1}, "2 or more"),
    ],
)
def test_run_raises_where_the_command_would_exit(keywords, message, tmp_path):
    with pytest.raises(InputError, match=message):
        Sweep("s", quick=Grid()).run(store=tmp_path / "s", **keywords)
    assert not list(tmp_path.iterdir())
