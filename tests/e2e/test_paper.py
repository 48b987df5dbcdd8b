"""Every experiment at a tiny size, through the command line, Ray, the report and MLflow."""

import re

import pytest

from helpers import ROOT, call, fill, pcbias, python, read, sets
from mlflow_runs import runs
from pcbias import Grid, Sweep
from pcbias._sweep.sweep import Suite, plan_of
from pcbias.analysis._claims.experiment import PAPERS
from pcbias.analysis._report.folder import write_report
from pcbias.sweeps.paper import sweep as paper
from pcbias.sweeps.scores import sweep as scores

CLAIMS = {
    *["thm1", "thm2", "fig1", "eq4", "eq5", "init", "fig2a", "fig2b", "fig3a", "fig3b", "fig3c"],
    *["fig3d", "fig4", "fig5a", "fig5b", "fig6a", "fig6b", "table1", "spectral", "fig7", "fig8"],
    *["fig9", "lda-balance", "lda-scale-invariance", "lda-quasi-norm", "lda-sparsity"],
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    store = tmp_path_factory.mktemp("paper")
    settings = sets(members=3, epochs=3, filter_scale=0.03)
    result = pcbias("run", "paper", "--store", store, "--subsample", 100, *settings)
    assert result.returncode == 0, result.stderr
    return store, result.stdout


def test_every_claim_has_a_row_and_a_figure(tiny):
    store, output = tiny
    claims = read(store, "report/claims.parquet")
    assert set(claims.claim) == CLAIMS == set(claims[claims.members > 0].claim)
    assert all(claim in output for claim in CLAIMS)
    drawn = {path.stem.split("-", 2)[-1] for path in (store / "report/figures").glob("*.pdf")}
    lda = {"lda", "lda-drift", "lda-sparsity", "lda-pcs", "lda-conservation"}
    assert drawn >= {c for c in CLAIMS if not c.startswith("lda")} | lda | {"fig7-samples"}
    page = re.sub(r'"data:.*?"', "", (store / "report/index.html").read_text())
    assert page.index("Scoreboard") < page.index("<img") and not re.search(r"\b(nan|None)\b", page)


def test_three_members_are_too_few_for_any_verdict(tiny):
    claims = read(tiny[0], "report/claims.parquet")
    assert set(claims.verdict) == {"undecided"} and claims.note.str.len().min() > 0
    absent = claims.query("dataset in ('stl10', 'imagenet20')")
    assert len(absent) == 4 and absent.note.str.contains("at hand").all()


def test_each_experiment_is_its_own_sweep_in_mlflow(tiny):
    asked = read(tiny[0], "sweeps")
    assert set(asked.sweep) == set(PAPERS) and asked.condition.duplicated().any()
    lda = runs(tiny[0], "deep_lda").values()
    assert len(lda) == (asked.sweep == "deep_lda").sum()
    assert all({"loss", "quasi_norm", "members"} <= run.data.metrics.keys() for run in lda)
    assert all("train_accuracy" in run.data.metrics for run in runs(tiny[0], "projection").values())


def test_a_script_shows_its_own_experiment(tiny):
    result = python(ROOT / "analysis/projection.py", tiny[0])
    assert result.returncode == 0 and "fig4" in result.stdout and "fig7" not in result.stdout


def test_the_papers_sizes_are_listed_without_a_download(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("PCBIAS_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("PCBIAS_IMAGENET", raising=False)
    arguments = "--preset", "paper", "--dry-run", "--store", tmp_path / "s"
    status, output, errors = call(capsys, "run", "paper", *arguments)
    assert status == 0 and "PCBIAS_IMAGENET" in errors and not list(tmp_path.iterdir())
    assert re.findall(r"Sweep (\w+)", output) == list(PAPERS)
    assert re.search(r"small-mammals +model=stvgg.*epochs=140 +2,500 +0 of 100", output)
    assert (
        re.search(r"cifar10 +model=vgg19.* 50,000 +0 of 20", output)
        and "filter_scale=0." not in output
    )


def test_the_papers_cnns_are_in_tf32_which_a_cpu_refuses_with_a_remedy(
    capsys, tmp_path, monkeypatch
):
    plans = (plan_of(each, "paper", {"dataset": "digits"}) for each in (paper, scores))
    conditions = [each.condition for plan in plans for each in plan.ensembles]
    assert all((c.precision == "tf32") == c.convolutional for c in conditions)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    arguments = "--preset", "paper", "--dataset", "digits", "--store", tmp_path / "s"
    status, _, errors = call(capsys, "run", "scores", *arguments)
    assert status == 2 and "needs a GPU" in errors and "--set precision=float32" in errors


def test_other_data_replaces_all_but_the_synthetic():
    plan = plan_of(paper, "cpu", {"dataset": "digits"}, {"subsample": 500})
    sizes = {
        (ensemble.dataset, ensemble.data and ensemble.data.train) for ensemble in plan.ensembles
    }
    assert sizes == {("digits", 500), ("flower", 2000), ("random-scatter", None)}


def test_a_shared_condition_is_planned_once_with_all_that_is_asked_of_it():
    a = Sweep("a", quick=Grid(members=3), measure="convergence")
    b = Sweep("b", quick=Grid(members=5), measure="projections")
    plan = plan_of(Suite("both", [a, b]), "quick", {})
    (ensemble,) = plan.ensembles
    assert ensemble.members == 5 and {"convergence", "projections"} < set(ensemble.tables)
    assert [own[ensemble.id].members for own in plan.asked.values()] == [3, 5]


@pytest.mark.parametrize("analysis", PAPERS)
def test_an_analysis_with_nothing_to_go_on_says_so(analysis, tmp_path):
    settings = {"width": 4, "epochs": 1, "members": 1, "lr": [0.01, 1e30]}
    store, _ = fill(tmp_path, measure=(), analysis=analysis, **settings)
    write_report(store)
    assert set(read(tmp_path, "report/claims.parquet").verdict) == {"undecided"}


@pytest.mark.parametrize(
    ("analysis", "labels"), [("convergence", "real"), ("random_labels", ["real", "shuffled"])]
)
def test_networks_that_never_moved_bear_out_no_likeness(analysis, labels, tmp_path):
    settings = {"whiten": "zca", "labels": labels, "lr": 1e-9, "epochs": 1}
    write_report(fill(tmp_path, analysis=analysis, width=4, members=4, **settings)[0])
    found = read(tmp_path, "report/claims.parquet").query("members > 0")
    assert set(found.verdict) == {"undecided"} and found.note.str.contains("hardly").all()


def test_overnight_has_every_experiment_and_all_that_each_measures():
    plan = plan_of(paper, "overnight", {}, fetch=False)
    assert [sweep.name for sweep, own in plan.asked.items() if own] == list(PAPERS)
    assert not plan.warnings
