"""What the head does before training, and beside it."""

import shutil

import numpy as np
import pandas as pd
import pytest

from helpers import call, images, quickly, read, save
from pcbias import Error, Grid, InputError, Results, Sweep
from pcbias._conditions.user_code.calling import out_of_memory
from pcbias._data import loading, spectrum
from pcbias._data.prepare import Preparer
from pcbias._run import datasets
from pcbias._run.block import Spacing
from pcbias._store import cache
from pcbias._store.checkpoints import Checkpoints
from pcbias._store.ledger import Inventory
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
    next((tmp_path / "cache").rglob("spectra-*-centred*")).write_bytes(b"spoilt")
    quickly(SWEEP, tmp_path / "b", dataset=data)
    for name in ("Gram", "critical_pc_scores", "neighbour_scores"):
        monkeypatch.delattr(datasets, name)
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
    assert "without --no-neighbours" in (tmp_path / "a/report/index.html").read_text()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    whole = quickly(sweep, tmp_path / "b", subsample=60).scores()
    assert whole.discriminability.notna().all()
    call(capsys, "collect", tmp_path / "b", tmp_path / "a")
    pd.testing.assert_frame_equal(Results(tmp_path / "a").scores(), whole)
    assert len(Results(tmp_path / "a").table("claims").dropna(subset="measured"))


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
        quickly(SWEEP, tmp_path, subsample=50, checkpoint_every=1e-9)
    assert list(read(tmp_path, "members").state) == ["done"] * 4


@pytest.mark.parametrize(
    "words", ["GET was unable to find an engine to execute this", "CUDNN_STATUS_ALLOC_FAILED"]
)
def test_cudnns_words_for_no_memory(words):
    assert out_of_memory(RuntimeError(words))


def test_ray_client_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:10001")
    with pytest.raises(InputError, match="Ray Client"):
        SWEEP.run(store=tmp_path / "s", progress=False)
    assert not list(tmp_path.iterdir())


def test_a_store_in_a_ray_jobs_temporary_folder_is_refused(tmp_path, monkeypatch):
    (folder := tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1").mkdir(parents=True)
    monkeypatch.chdir(folder)
    with pytest.raises(InputError, match="which Ray deletes"):
        quickly(SWEEP, None)
    assert not list(folder.iterdir())
    assert len(quickly(SWEEP, tmp_path / "lasting", subsample=50).table("members")) == 4


def test_a_card_with_no_kernels_stops_an_inline_run_at_once(tmp_path, monkeypatch):
    import torch

    from pcbias._training.cards import obstacle

    if torch.cuda.is_available():
        pytest.skip("needs a torch that can't run CUDA kernels")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("pcbias._run.inline.obstacle", obstacle.__wrapped__)
    with pytest.raises(Error, match="can't run its kernels"):
        quickly(SWEEP, tmp_path, subsample=50)
