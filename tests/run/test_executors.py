"""Ray Tune and the inline executor give the same tables, and each resumes the other's work."""

import runpy

import pytest
import torch

from helpers import BLANK_FIGURES, assert_same_results, python, quickly, read
from pcbias import Error, Grid, InputError, Sweep
from pcbias._conditions.user_code.calling import out_of_memory
from pcbias._run.block import Spacing
from pcbias._store.checkpoints import Checkpoints
from pcbias._store.inventory import Inventory
from pcbias._sweep.sweep import plan_of
from pcbias._training.device import gpu_obstacle
from pcbias.sweeps.loc import sweep as loc

TINY = Sweep("s", quick=Grid(width=4, epochs=2, members=4))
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


@pytest.mark.filterwarnings("ignore:Members failed", "ignore:The measurement .* suit 1 of")
@pytest.mark.usefixtures("warm_children")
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


@pytest.mark.usefixtures("warm_children")
def test_under_ray_a_condition_that_the_pcs_rule_out_is_left_out(tmp_path):
    grid = Grid(width=4, epochs=2, members=4, amplify="top", amplify_to=[0.01, 0.9])
    with pytest.warns(UserWarning, match="That leaves out 1 condition"):
        Sweep("s", quick=grid).run(store=tmp_path, subsample=100, report=False, progress=False)
    assert list(read(tmp_path, "conditions").amplify_to) == [0.9]
    assert len(read(tmp_path, "members")) == 4


def test_inline_runs_on_a_host_with_neither_ray_nor_mlflow(tmp_path):
    program = f"""
import sys
for name in ["ray", "mlflow", *(name for name in sys.modules if name.startswith("mlflow."))]:
    sys.modules[name] = None  # Importing it now raises.
{BLANK_FIGURES}
from pcbias import Grid, Sweep
grid = Grid(width=4, epochs=1, members=2, labels=["real", "shuffled"])
Sweep("s", quick=grid, analysis="random_labels").main(["--inline", "--subsample", "50"])
"""
    result = python("-c", program, cwd=tmp_path)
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


def test_large_checkpoints_are_spaced_by_their_size():
    blocks = plan_of(loc, "paper", {"dataset": "digits"}).blocks(Inventory(), on_gpu=True)
    size = 4 * len(blocks[0].members) * (64 * 1024 + 3 * 1024**2 + 1024 * 10)
    assert (
        blocks[0].checkpoint_bytes == size and 64 * size / Spacing(120, 64).seconds(size) < 12.5e6
    )
    assert Spacing(0.1, 64).seconds(1e6) == 0.1


def test_a_checkpoint_that_cant_be_saved_stops_nothing(tmp_path, monkeypatch):
    def refuse(*_):
        raise Error("Couldn't write") from OSError(5, "Slow down")

    monkeypatch.setattr(Checkpoints, "save", refuse)
    with pytest.warns(UserWarning, match=r"\(Slow down\). Training goes on"):
        quickly(TINY, tmp_path, subsample=50, checkpoint_every=1e-9)
    assert list(read(tmp_path, "members").state) == ["done"] * 4


@pytest.mark.parametrize(
    "words", ["GET was unable to find an engine to execute this", "CUDNN_STATUS_ALLOC_FAILED"]
)
def test_cudnns_words_for_no_memory(words):
    assert out_of_memory(RuntimeError(words))


def test_ray_client_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:10001")
    with pytest.raises(InputError, match="Ray Client"):
        TINY.run(store=tmp_path / "s", progress=False)
    assert not list(tmp_path.iterdir())


def test_a_store_in_a_ray_jobs_temporary_folder_is_refused(tmp_path, monkeypatch):
    (folder := tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1").mkdir(parents=True)
    monkeypatch.chdir(folder)
    with pytest.raises(InputError, match="which Ray deletes"):
        quickly(TINY, None)
    assert not list(folder.iterdir())
    assert len(quickly(TINY, tmp_path / "lasting", subsample=50).table("members")) == 4


def test_a_card_with_no_kernels_stops_an_inline_run_at_once(tmp_path, monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("needs a torch that can't run CUDA kernels")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("pcbias._run.inline.gpu_obstacle", gpu_obstacle.__wrapped__)
    with pytest.raises(Error, match="can't run its kernels"):
        quickly(TINY, tmp_path, subsample=50)
