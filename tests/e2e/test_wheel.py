"""The built wheel and the examples, outside the checkout and beside a researcher's own folders."""

import ast
import functools
import ipaddress
import os
import re
import shutil
import subprocess
import sys
import zipfile

import matplotlib
import pytest

import pcbias
import pcbias.analysis
from helpers import ROOT, assert_same_results, python, read, sets, without_figures
from mlflow_runs import client, runs

EXAMPLES = "own_transform", "own_measurement", "own_experiment"
PARTS = "own_loss", "own_optimiser", "own_sampler"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The folder that the wheel is installed in."""
    folder = tmp_path_factory.mktemp("wheel")
    junk = shutil.ignore_patterns(".*", "build", "results", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, folder / "source", ignore=junk)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = (source / "dist").iterdir()
    with zipfile.ZipFile(wheel) as files:
        assert {name.split("/")[0].split("-")[0] for name in files.namelist()} == {"pcbias"}
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", wheel]
    subprocess.run([*install, "--target", folder / "site"], check=True, capture_output=True)
    shutil.rmtree(source)
    return folder / "site"


def test_the_wheel_has_every_source_file_inside_pcbias(site):
    for package in ("pcbias", "analysis", "sweeps"):
        inside = site / "pcbias" / package.removeprefix("pcbias")
        for suffix in ("py", "html", "css", "js"):
            for path in (ROOT / package).rglob(f"*.{suffix}"):
                assert (inside / path.relative_to(ROOT / package)).exists()


def tracer(trace):
    """The start of a command that logs every connection, and lets none out. Empty if it can't."""
    isolate = ["unshare", "--net", "--map-root-user"]
    isolate += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("strace") or subprocess.run([*isolate, "true"]).returncode:
        return []
    calls = "trace=connect,sendto,sendmsg,sendmmsg"
    return [*isolate, "strace", "-f", "--seccomp-bpf", "-qq", "-o", trace, "-e", calls]


@pytest.fixture(scope="module")
def first_run(site, tmp_path_factory):
    """A new user's home, after a run under Ray. Nothing is warm, or set as the tests set it."""
    home = tmp_path_factory.mktemp("home")
    for name in ("analysis", "sweeps"):
        (home / name).mkdir()
        (home / name / "__init__.py").write_text("raise SystemExit('not ours')")
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "PYTHONPATH": str(site)}
    # For speed alone: the list of fonts is made once, and Ray's workers yield to no other test.
    environment |= {"MPLCONFIGDIR": matplotlib.get_cachedir(), "RAY_worker_niceness": "0"}
    run = [sys.executable, "-m", "pcbias", "run", ROOT / "examples/own_network.py"]
    command = [*tracer(home / "trace"), *run]
    result = subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True)
    assert result.returncode == 0 and not result.stderr, result.stderr
    return home


def test_the_example_network_runs_beside_a_researchers_own_folders(first_run):
    store = first_run / "results"
    assert (store / "report/index.html").exists() and runs(store, "own-network")
    assert read(store, "conditions").model.item().startswith("small_cnn@")
    assert read(store, "curves").query("epoch == 5").accuracy.min() > 0.5


def test_a_local_run_addresses_nothing_beyond_loopback(first_run):
    if not (first_run / "trace").exists():
        pytest.skip("needs strace, iproute2 and a network namespace")
    text = (first_run / "trace").read_text()
    found = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(.*?)"', text))
    assert found and "htons(53)" not in text
    assert all(ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback for a in found), found
    assert not (first_run / "ray_bootstrap_config.yaml").exists()


def run_in(folder, site, *arguments):
    result = python(*arguments, cwd=folder, env=os.environ | {"PYTHONPATH": str(site)})
    assert result.returncode == 0 and not result.stderr, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def store(site, tmp_path_factory):
    """All three are run into one store. The report is drawn when two of their files are gone."""
    folder = tmp_path_factory.mktemp("examples")
    run = functools.partial(run_in, folder, site)
    assert str(site) in run("-c", "import pcbias.sweeps as s; print(s.__file__)")
    for name in EXAMPLES:
        path = shutil.copy(ROOT / f"examples/{name}.py", folder)
        run("-c", f"from {name} import sweep; sweep.run(inline=True, report=False, members=4)")
        if name == EXAMPLES[-1]:
            run("-c", without_figures(path), "--inline", *sets(members=4))
        os.remove(path)
    return folder / "results"


@pytest.mark.parametrize("name", [*EXAMPLES, *PARTS])
def test_an_example_uses_public_names_only(name):
    for node in ast.walk(ast.parse((ROOT / f"examples/{name}.py").read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pcbias"):
            assert {alias.name for alias in node.names} <= set(sys.modules[node.module].__all__)
        if isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_") or node.attr == "__init__"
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
    assert len(list(store.glob("mlflow/artifacts/label-noise/**/*noise.svg"))) == 1


# The examples' grids and two built-in samplers, as one sweep, so that Ray starts once.
ALL_PARTS = """
import sys, own_loss, own_optimiser, own_sampler, pcbias

scores = {"name": [f"train/{i}" for i in range(1438)], "s": range(1438)}
ranked = [
    pcbias.prune(scores, by="s", drop="random", share=0.5),
    pcbias.curriculum(scores, by="s", first="high"),
]
grids = [each.sweep._presets["quick"][0] for each in (own_loss, own_optimiser, own_sampler)]
grids += [pcbias.Grid(width=8, sampler=ranked), pcbias.Grid(width=8, optimizer="muon")]
options = {"store": sys.argv[1], "inline": sys.argv[1] == "inline", "report": False}
pcbias.Sweep("parts", quick=grids).run(**options, members=4, epochs=2)
"""


def test_the_parts_give_the_same_tables_inline_and_under_ray(site, tmp_path):
    for name in PARTS:
        shutil.copy(ROOT / f"examples/{name}.py", tmp_path)
    for store in ("inline", "ray"):
        run_in(tmp_path, site, "-c", ALL_PARTS, store)
    assert_same_results(tmp_path / "inline", tmp_path / "ray")
    curves = pcbias.Results(tmp_path / "ray").table("curves", split="train", epoch=2)
    assert set(curves["sam.rho"].dropna()) == {0.05, 0.5} and curves.sampler.nunique() == 4
    curves = curves[curves.condition.isin(read(tmp_path / "ray", "sweeps").condition[:6])]
    losses = curves.groupby(["model", curves["focal.gamma"].fillna(0)]).loss.mean().unstack()
    assert (
        losses.shape == (2, 3) and (losses[0] > losses[1]).all() and (losses[1] > losses[3]).all()
    )
