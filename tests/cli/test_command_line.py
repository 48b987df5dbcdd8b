"""Bad input: a short message with the cause, before anything starts or is written."""

import re

import pytest

from helpers import ROOT, SMALL, call, images, python, save
from pcbias import Grid, InputError, Sweep, measurement
from pcbias._run.ray import cluster


@pytest.fixture(autouse=True)
def ray_must_not_start(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cluster, "connected", lambda *_: pytest.fail("Ray was started"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run lco", "Choose from: .*loc"),
        ("run absent.py", "no sweep file"),
        ("run loc --preset huge", "quick, cpu, paper"),
        ("run loc --set widht=3", "Did you mean 'width'"),
        ("run loc --set whiten=pca", "none, zca"),
        ("run loc --set depth", "KEY=VALUE"),
        ("run loc --set depth=", "depth must be"),
        ("run loc --set depth=0", "depth must be"),
        ("run loc --set depth=2.5", "whole number"),
        ("run loc --set lr=nan", "lr must be a number above 0"),
        ("run loc --set lr=0.1,-1", "not '-1'"),
        ("run loc --set momentum=1", "momentum must be"),
        ("run loc --set members=0", "members must be"),
        ("run loc --set members=2,4", "one value"),
        ("run loc --set width=64x32", "widths=512x256 gives one for each layer"),
        ("run loc --set widths=64x0", "such as 512x256"),
        ("run loc --set model=mlp --set depth=1", "needs a hidden layer"),
        ("run loc --set width=1e9", "needs .* GB"),
        ("run loc --dataset cifar", "neither a file nor a built-in"),
        ("run loc --dataset .", "no images|empty|holds no"),
        ("run loc --subsample 1", "2 or more"),
        ("run loc --dataset imagenet20", "PCBIAS_IMAGENET"),
        ("run loc --set crop=8", "out of view"),
        ("predict --set model=mlp", "model=linear"),
        ("scores --out s.csv", "no store"),
        ("run loc --store ftp://host/path", "The store must be"),
        ("status", "no store"),
        ("report elsewhere", "no store"),
        ("ui", "no store"),
    ],
)
def test_bad_input(arguments, message, capsys, tmp_path):
    status, _, errors = call(capsys, *arguments.split())
    assert status == 2 and re.search(message, errors)
    assert errors.count("\n") == 1 and not list(tmp_path.iterdir())


def test_a_cnn_needs_images(capsys, tmp_path):
    rows = images().x_train.reshape(60, -1)
    path = save(tmp_path / "rows.npz", images(), x_train=rows, x_test=rows[:20])
    status, _, errors = call(capsys, "run", "loc", "--dataset", path, "--set", "model=stvgg")
    assert status == 2 and "stvgg needs images" in errors


def test_a_member_must_fit_in_the_memory_that_the_process_may_use(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("pcbias._data.memory._cgroup_limits", lambda: [10**8])
    monkeypatch.setenv("RAY_ADDRESS", "local")
    options = "--store", tmp_path / "store", "--set", "width=4000"
    status, _, errors = call(capsys, "run", "loc", *options)
    assert status == 2 and "has 100.0 MB" in errors and not (tmp_path / "store").exists()


def test_so_must_its_measurements(monkeypatch):
    monkeypatch.setattr("pcbias._data.memory.limit", lambda: 10**9)
    grid = Grid(width=1000, epochs=1000, members=4)
    sweep = Sweep("s", quick=grid, measure=measurement("weights", steps=1))
    with pytest.raises(InputError, match="measure at fewer steps"):
        sweep.run(progress=False)


def test_an_unwritable_store(capsys, tmp_path):
    (tmp_path / "file").touch()
    status, _, errors = call(capsys, "run", "loc", "--store", "file/store")
    assert status == 2 and "Can't write to the store" in errors


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "must define `sweep"),
        ("\n1 / 0", "line 2: ZeroDivisionError"),
        ("(", "SyntaxError"),
    ],
)
def test_a_broken_sweep_file(text, message, capsys, tmp_path):
    (tmp_path / "mine.py").write_text(text)
    status, _, errors = call(capsys, "run", "mine.py")
    assert status == 2 and message in errors


def test_a_dry_run_lists_the_work_and_writes_nothing(capsys, tmp_path, swept):
    status, output, _ = call(capsys, "run", "loc", "--dry-run", *SMALL)
    assert status == 0 and output.count("0 of 12") == 4 and "MB" in output
    assert not list(tmp_path.iterdir())
    more = ["--set", "members=20", "--store", swept[0]]
    assert call(capsys, "run", "loc", "--dry-run", *SMALL, *more)[1].count("12 of 20") == 4


def test_the_environment_gives_the_defaults(capsys, tmp_path, monkeypatch, swept):
    (tmp_path / "mine.py").write_text(
        "from pcbias import Grid, Sweep\nsweep = Sweep('mine', cpu=Grid(seed=[1, 2, 3]))"
    )
    monkeypatch.setenv("PCBIAS_PRESET", "cpu")
    monkeypatch.setenv("PCBIAS_STORE", str(swept[0]))
    assert "mine: 3 conditions" in call(capsys, "run", "mine.py", "--dry-run")[1]
    assert re.search(r"loc +4 +24 +0 +24 +0", call(capsys, "status")[1])


def test_a_setting_with_no_effect_is_pointed_out(capsys):
    errors = call(capsys, "run", "loc", "--dry-run", "--set", "model=stvgg", "--set", "depth=3")[2]
    assert "depth has no effect" in errors


def test_an_analysis_script_reports_an_error_as_the_command_does():
    result = python(ROOT / "analysis/whitening.py", "elsewhere")
    assert result.returncode == 2 and re.fullmatch(r"Error: .*no store.*\n", result.stderr)
