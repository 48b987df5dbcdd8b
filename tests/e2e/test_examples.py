"""The examples of the three seams, from an installed wheel and outside the checkout."""

import ast
import os
import shutil
import subprocess
import sys

import pytest

import pcbias
import pcbias.analysis
from helpers import ROOT, read, sets
from mlflow_runs import client, runs

EXAMPLES = "own_transform", "own_measurement", "own_experiment"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """All three are run into one store. The report is drawn when two of their files are gone."""
    folder = tmp_path_factory.mktemp("examples")
    junk = shutil.ignore_patterns(".*", "build", "results", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, folder / "source", ignore=junk)
    install = (
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        folder / "site",
    )
    subprocess.run([sys.executable, "-m", "pip", *install, source], check=True, capture_output=True)
    shutil.rmtree(source)

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(folder / "site")}
        command = [sys.executable, *arguments]
        result = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0 and not result.stderr, result.stderr
        return result.stdout

    assert str(folder / "site") in python("-c", "import pcbias.sweeps as s; print(s.__file__)")
    for name in EXAMPLES:
        path = shutil.copy(ROOT / f"examples/{name}.py", folder)
        python("-c", f"from {name} import sweep; sweep.run(inline=True, report=False, members=4)")
        if name == EXAMPLES[-1]:
            python(path, "--inline", *sets(members=4))
        os.remove(path)
    return folder / "results"


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_uses_public_names_only(name):
    for node in ast.walk(ast.parse((ROOT / f"examples/{name}.py").read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pcbias"):
            assert {alias.name for alias in node.names} <= set(sys.modules[node.module].__all__)
        if isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
            assert getattr(node.value, "id", "") != "pcbias" or node.attr in pcbias.__all__


def test_the_transform_is_swept_over_its_parameter(store):
    loc = pcbias.Results(store, sweep="low-pass").table("loc", split="train")
    assert list(loc["low_pass.cutoff"].fillna(0)) == [0, 0.15, 0.25, 0.4]
    assert loc.accuracy[1] < loc.accuracy[3]
    assert {r.data.params.get("low_pass.cutoff") for r in runs(store, "low-pass").values()} == {
        None,
        "0.15",
        "0.25",
        "0.4",
    }


def test_the_measurement_reaches_parquet_and_mlflow(store):
    (folder,) = store.glob("effective_rank@*")
    rows = read(store, folder.name).merge(read(store, "conditions"), on="condition")
    assert len(rows) == 2 * 4 * 16 * 3 and rows.query("layer == 3")["rank"].between(1, 10).all()
    run = runs(store, "effective-rank")["model=mlp on digits (1,438 of 8×8)"]
    history = client(store).get_metric_history(run.info.run_id, "effective_rank/rank/layer_2")
    expected = rows.query("model == 'mlp' and layer == 2").groupby("epoch")["rank"].mean()
    assert {point.step: point.value for point in history} == pytest.approx(expected.to_dict())


def test_the_claim_and_the_figure_reach_the_report(store):
    claims = read(store, "report/claims.parquet")
    assert list(claims.part) == ["label_noise=0.2", "label_noise=0.5"] and claims.measured[1] > 0
    page = (store / "report/index.html").read_text()
    assert page.index("Scoreboard") < page.index("Wrong labels slow") < page.index("-noise.pdf")
    run = runs(store, "label-noise")["label_noise=0.5 on digits (1,438 of 8×8)"]
    assert list(store.glob(f"mlflow/artifacts/label-noise/{run.info.run_id}/artifacts/noise.png"))
