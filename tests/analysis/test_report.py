"""The analysis of real ensembles, and the page."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from helpers import ROOT, call, fill, images, read, save, snapshot
from pcbias._data import loading
from pcbias._data.standardise import standardise
from pcbias._store.schemas import to_array
from pcbias.analysis._figures import style
from pcbias.analysis._report.folder import write_report
from pcbias.analysis._tables.members import read_convergence


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """The store's path, and each condition's id by (whiten, lr)."""
    path = tmp_path_factory.mktemp("digits")
    store, _ = fill(path, width=128, epochs=30, whiten=["none", "zca"], lr=[0.002, 0.02])
    write_report(store)
    return path, read(path, "conditions").set_index(["whiten", "lr"]).condition


def mean_scores(path, id, members):
    rows = read(path, "accessibility").query("condition == @id and split == 'train'")
    return rows[rows.member.isin(members)].groupby("example").accessibility.mean()


def test_the_reports_numbers_follow_from_the_tables(digits):
    path, ids = digits
    loc = read(path, "report/loc.parquet").query("split == 'train'").set_index("condition")
    for id in ids:
        a, b = mean_scores(path, id, range(10)), mean_scores(path, id, range(10, 20))
        row = loc.loc[id]
        assert row.r == pytest.approx(a.corr(b), abs=0.04) and row.r_low < row.r < row.r_high
        assert (row.n_per_side, row.n_fastest_per_side, row.n_fastest_choosers) == (10, 6, 8)
    between = read(path, "report/correlations.parquet")
    assert len(between) == 6
    for row in between.itertuples():
        a, b = (mean_scores(path, id, range(20)) for id in (row.condition_a, row.condition_b))
        assert row.r == pytest.approx(a.corr(b)) and row.r_low < row.r < row.r_high
    keys = ["condition", "split", "epoch"]
    progress = read(path, "report/progress.parquet").set_index(keys).sort_index()
    np.testing.assert_allclose(progress.loss, read(path, "curves").groupby(keys).loss.mean())


def test_what_whitening_does_depends_on_the_learning_rate(digits):
    path, ids = digits
    effects = read(path, "report/effects.parquet").query("axis == 'whiten'").set_index("condition")
    slow, fast = effects.loc[ids["zca", 0.002]], effects.loc[ids["zca", 0.02]]
    assert slow.baseline == ids["none", 0.002] and slow.change_high < fast.change_low
    assert abs(slow.change_matched) < abs(slow.change)


def test_the_page_opens_with_findings_and_its_figures_need_no_other_file(digits):
    page = (digits[0] / "report/index.html").read_text()
    assert page.index("Whitening makes the order less consistent") < page.index("<img")
    sources = re.findall(r'src="(.*?)"', page)
    assert [each for each in sources if not each.startswith("data:")] == ["explorer/explorer.js"]
    figures = {path.name.split("-", 2)[2] for path in (digits[0] / "report/figures").iterdir()}
    names = "loc loc-fastest progress accessibility curves convergence correlations data-map scores"
    names += " agreement consistency axes"
    assert figures == {f"{name}.{kind}" for name in names.split() for kind in ("png", "pdf", "csv")}
    offered = set(re.findall(r'href="figures/(.*?)"', page))
    assert offered == {path.name for path in (digits[0] / "report/figures").iterdir()}


def test_a_figures_csv_has_what_it_draws(digits):
    path, _ = digits

    def data(name):
        return pd.read_csv(next(path.glob(f"report/figures/*-{name}.csv")))

    stored = read(path, "report/consistency.parquet").merge(
        data("consistency"), on=["condition", "step"]
    )
    assert len(stored) == len(data("consistency")) and (stored.whiten_x == stored.whiten_y).all()
    np.testing.assert_allclose(stored.kappa_x, stored.kappa_y)
    ranked = read(path, "report/contrasts.parquet").query("rank > 0").sort_values("rank")
    np.testing.assert_allclose(data("axes").change_kappa_low, ranked.change_kappa_low)
    dots = data("accessibility").query("mark == 'dots' and panel == 1")  # From the figure itself.
    halves = [mean_scores(path, id, range(10)).sum() for id in digits[1]]
    assert len(dots) == 1438 and min(abs(dots.x.sum() - half) for half in halves) < 1e-3


def test_the_script_needs_only_a_copy_of_the_tables(digits, tmp_path):
    shutil.copytree(digits[0], tmp_path / "copy", ignore=shutil.ignore_patterns("report"))
    for name in ("torch", "ray", "mlflow", "sklearn"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('analysis must not import this')")
    command = [sys.executable, ROOT / "analysis/loc.py", tmp_path / "copy"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert re.search(r"Whitening +2 +-0\.0", result.stdout)
    assert snapshot(tmp_path / "copy/report") == snapshot(digits[0] / "report")


def test_the_mean_over_classes_is_left_out_of_the_spread(tmp_path):
    data = save(tmp_path / "two.npz", images(400, classes=2))
    settings = {"depth": 1, "lr": 0.02, "epochs": 200, "batch_size": 400, "members": 10}
    store, (block,) = fill(tmp_path / "s", dataset=data, **settings)
    (table,) = store.read_members("convergence", block.ensemble.id, list(range(10)))
    weights = to_array(table["weights"]).reshape(10, -1, 2, 48)
    np.testing.assert_allclose(weights[:, -1].mean(1), weights[:, 0].mean(1), atol=1e-5)
    plain = np.sqrt(weights.var(axis=0, ddof=1).mean(axis=1))
    assert plain[-1, 0] / plain[0, 0] > 0.4, "the untrained mean would hide the convergence"

    found = read_convergence(store, block.ensemble.id, list(range(10)), block.ensemble.condition)
    centred = weights - weights.mean(axis=2, keepdims=True)
    np.testing.assert_allclose(found.spread, centred.std(axis=0, ddof=1)[:, 0], atol=1e-6)
    assert found.spread[-1, 0] / found.spread[0, 0] < 0.1
    assert found.spread[-1, -1] / found.spread[0, -1] > 0.9


def test_whitened_runs_are_recorded_in_the_raw_basis(digits):
    """Turned back by the raw PCs, the weights give the stored verdicts on the whitened images."""
    path, ids = digits
    id = ids["zca", 0.02]  # noqa: F841 (the queries use it)
    dataset = loading.load("digits")
    x = standardise(dataset)[0]
    basis = np.stack(read(path, "spectra").query("basis == 'uncentred'").direction)
    variances = ((x @ basis.T) ** 2).mean(axis=0)
    assert (np.diff(variances) < 0).all()

    values, vectors = np.linalg.eigh(np.cov(x.T, bias=True) + 1e-5 * np.eye(64))
    white = (x - x.mean(axis=0)) @ (vectors / np.sqrt(values) @ vectors.T)
    last = "condition == @id and member == 3 and epoch == 30"
    weights = np.stack(read(path, "convergence").query(last).weights.iloc[-1]) @ basis
    stored = read(path, "predictions").query(last + " and split == 'train'").correct.item()
    assert (((white @ weights.T).argmax(axis=1) == dataset.y_train) == stored).mean() > 0.998


def test_odd_studies_are_reported_and_users_text_stays_text(tmp_path, capsys, monkeypatch):
    render = style.render  # Every figure is really drawn, but only as a small PNG.
    monkeypatch.setattr(style, "render", lambda draw, **_: render(draw, dpi=20, pdf=False))
    data = save(tmp_path / "<script>$\\x$ [bold]é.npz", images(30, (1, 8, 8)))
    small = {"dataset": data, "epochs": 1, "lr": 0.01}
    fill(tmp_path / "s", "one", members=1, width=4, **small)
    fill(tmp_path / "s", "lost", members=2, width=4, **small | {"lr": 1e30})
    fill(tmp_path / "s", "mixed", members=2, model=["mlp", "stvgg"], widths=["4", "4x3"], **small)
    status, output, _ = call(capsys, "report", tmp_path / "s", "--all-figures")
    page = (tmp_path / "s/report/index.html").read_text()
    assert status == 0 and "<script>$\\x$ [bold]é" in output
    assert "<script>$" not in page and "&lt;script&gt;" in page
    assert "No condition has an LOC" in page and "2 members diverged" in page
    assert not re.search(r"(?<!loss was )\b(nan|None)\b", re.sub(r'"data:.*?"', "", page) + output)
