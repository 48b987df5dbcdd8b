"""Whole sweeps, through the real command line, Ray and MLflow."""

import re
import shutil

from helpers import ROOT, SMALL, call, python, read, sets, snapshot, without_figures
from mlflow_runs import runs


def test_a_sweep_goes_on_past_divergence_and_ends_with_its_results(swept):
    store, result = swept
    members = read(store, "members").merge(read(store, "conditions"))
    assert members.groupby(["lr", "state"]).size().to_dict() == {
        (0.02, "done"): 24,
        (1000, "diverged"): 24,
    }
    assert set(read(store, "report/loc.parquet").condition) == set(
        members.query("lr < 1").condition
    )
    assert "Diverged: members 0-11 of whiten=zca lr=1000 (train loss was" in result.stdout
    assert re.search(r"zca +0.02 +6 +0\.\d+ \[", result.stdout)
    assert result.stdout.endswith(f"Report: {store}/report/index.html\n") and not result.stderr
    assert "members 0-11" in (store / "report/index.html").read_text()


def test_the_same_command_does_nothing_and_a_larger_one_only_what_is_new(swept, tmp_path, capsys):
    store = shutil.copytree(swept[0], tmp_path / "moved")
    files, before = snapshot(store), runs(store)
    status, output, _ = call(capsys, "run", "loc", "--store", store, *SMALL)
    assert status == 0 and "48 stored, 0 to train" in output and "Ray" not in output
    assert snapshot(store) == files

    members = read(store, "members")
    options = "--store", store, *SMALL, *sets(members=22), "--inline"
    result = python("-c", without_figures(ROOT / "sweeps/loc.py"), *options)
    assert result.returncode == 0 and "Ran 40 members" in result.stdout
    grown = read(store, "members")
    assert len(grown) == 88 and list(grown.query("member < 12").seconds) == list(members.seconds)
    assert {n: r.info.run_id for n, r in runs(store).items()} == {
        n: r.info.run_id for n, r in before.items()
    }
    assert (
        runs(store)["whiten=zca lr=0.02 on digits (1,438 of 8×8)"].data.metrics["n_per_side"] == 11
    )
