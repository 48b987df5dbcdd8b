"""Planning and preparing: what the head does before training."""

import dataclasses
import shutil

import numpy as np
import pandas as pd
import pytest

from helpers import call, images, quickly, read, save
from pcbias import Grid, Results, Sweep, prune
from pcbias._data import loading, spectrum
from pcbias._data.prepare import Preparer
from pcbias._run.prepare import prepare
from pcbias._run.progress import Display
from pcbias._store import cache
from pcbias._store.store import Store
from pcbias._sweep.sweep import plan_of
from pcbias.sweeps.loc import sweep as loc

SWEEP = Sweep("s", quick=Grid(width=4, epochs=2, members=4))


@pytest.mark.parametrize("shape", [(40, 7), (7, 40)])
def test_one_gram_matrix_gives_both_spectra(shape):
    x = np.random.default_rng(0).normal(size=shape) + 30
    gram = spectrum.Gram(x)
    for basis, rows in (("centred", x - x.mean(axis=0)), ("uncentred", x)):
        found, (_, values, directions) = gram.spectrum(basis), np.linalg.svd(rows)
        assert found.rank == np.linalg.matrix_rank(rows, 1e-8)
        np.testing.assert_allclose(found.eigenvalues, values[: found.rank] ** 2 / len(x))
        overlap = np.abs(found.directions @ directions[: found.rank].T)
        np.testing.assert_allclose(overlap, np.eye(found.rank), atol=1e-7)


def test_a_second_store_computes_nothing_from_the_data(tmp_path, monkeypatch):
    monkeypatch.setenv("PCBIAS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_WORTHWHILE", 0)
    data = save(tmp_path / "data.npz", images())
    quickly(SWEEP, tmp_path / "a", dataset=data)
    next((tmp_path / "cache").rglob("*-centred-*")).write_bytes(b"spoilt")
    quickly(SWEEP, tmp_path / "b", dataset=data)
    for name in ("Gram", "critical_pc_scores", "neighbour_scores"):
        monkeypatch.delattr(f"pcbias._store.datasets.{name}")
    quickly(SWEEP, tmp_path / "c", dataset=data)
    for table in ("spectra", "examples"):
        for other in "bc":
            pd.testing.assert_frame_equal(
                read(tmp_path / "a", table), read(tmp_path / other, table)
            )


def test_neighbours_can_be_left_out_and_added_later(tmp_path, capsys):
    grid = Grid(model="mlp", width=4, epochs=1, members=4)
    sweep = Sweep("s", quick=grid, analysis="discriminability")
    scores = quickly(sweep, tmp_path / "a", subsample=60, neighbours=False).scores()
    assert scores.discriminability.isna().all() and scores.critical_pc.notna().any()
    assert call(capsys, "report", tmp_path / "a")[0] == 0
    assert "with --neighbours" in (tmp_path / "a/report/index.html").read_text()
    export = "scores", "--out", tmp_path / "scores.csv"
    assert "again with --neighbours" in call(capsys, *export, tmp_path / "a")[1]
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    whole = quickly(sweep, tmp_path / "b", subsample=60).scores()
    assert whole.discriminability.notna().all()
    assert "--neighbours" not in call(capsys, *export, tmp_path / "b")[1]
    call(capsys, "collect", tmp_path / "b", tmp_path / "a")
    pd.testing.assert_frame_equal(Results(tmp_path / "a").scores(), whole)
    assert len(Results(tmp_path / "a").table("claims").dropna(subset="measured"))


@pytest.mark.parametrize(
    ("declared", "asked", "found"),
    [
        ({}, None, False),
        ({}, True, True),
        ({"neighbours": True}, None, True),
        ({"analysis": "discriminability"}, None, True),
    ],
)
def test_a_long_search_for_neighbours_waits_to_be_wanted(
    declared, asked, found, tmp_path, monkeypatch
):
    monkeypatch.setattr("pcbias._run.prepare._QUICK_SEARCH", 0)
    sweep = Sweep("s", quick=Grid(model="mlp", width=4, epochs=1, members=4), **declared)
    scores = quickly(sweep, tmp_path, subsample=60, neighbours=asked).scores()
    assert set(scores.discriminability.notna()) == {found}


@pytest.mark.parametrize("preset", ["quick", "cpu", "paper"])
def test_every_amplified_band_of_the_loc_presets_matters(preset):
    preparer, found = Preparer(loading.load("digits")), set()
    for each in plan_of(loc, preset, {"dataset": "digits"}).ensembles:
        if (c := each.condition).amplified and (key := (c.whiten, c.amplify)) not in found:
            found.add(key)
            x, pcs = preparer.rows(c)[0], preparer.inputs(c).span("centred").directions
            share = (x @ pcs[0 if c.amplify == "top" else -1]).var() / x.var(axis=0).sum()
            assert share == pytest.approx(c.amplify_to, abs=1e-4) and share > 0.1
    assert len(found) == 4


def test_a_condition_that_the_pcs_rule_out_leaves_the_plan_as_it_was(tmp_path):
    grid = Grid(amplify="top", amplify_to=[0.01, 0.9], members=4)
    plan, warnings = plan_of(Sweep("s", quick=grid), "quick", {}, {"subsample": 100}), []
    work = prepare(plan, Store(str(tmp_path), create=True), Display(warn=warnings.append))
    work = work.describe()
    assert [each.condition.amplify_to for each in plan.ensembles] == [0.01, 0.9]
    assert work.plan.ensembles == work.ensembles == plan.ensembles[1:]
    assert [id for id, _ in work.arrays()] == list(read(tmp_path, "sweeps").condition)
    assert "That leaves out 1 condition" in warnings[0]
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.ensembles = []


def test_conditions_with_equal_inputs_share_their_arrays(tmp_path):
    grid = Grid(lr=[0.1, 0.2], whiten=["none", "zca"], members=4)
    plan = plan_of(Sweep("s", quick=grid), "quick", {}, {"subsample": 100})
    work = prepare(plan, Store(str(tmp_path), create=True), Display(warn=print)).describe()
    ids, arrays = zip(*((id, data.x_train) for id, data in work.arrays()), strict=True)
    assert list(ids) == [each.id for each in work.ensembles]
    assert arrays[0] is arrays[1] and arrays[2] is arrays[3] and arrays[1] is not arrays[2]


def test_pruning_by_its_own_discriminability_asks_for_the_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr("pcbias._run.prepare._QUICK_SEARCH", 0)
    samplers = [None, prune(by="discriminability", drop="low", share=0.5)]
    sweep = Sweep("s", quick=Grid(width=4, epochs=1, members=4, sampler=samplers))
    scores = quickly(sweep, tmp_path, subsample=300).table("example_scores", split="train")
    pruned = scores[scores.sampler == "prune"]
    by_fate = pruned.groupby(pruned.accessibility.isna()).discriminability.mean()
    assert by_fate[True] < by_fate[False]
