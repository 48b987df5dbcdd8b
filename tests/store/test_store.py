"""The store's tables and commit rules."""

import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from PIL import Image

from helpers import (
    assert_same_results,
    call,
    fill,
    images,
    member_tables,
    read,
    run,
    save,
    snapshot,
    train,
)
from pcbias import Grid, InputError, Sweep
from pcbias._data.prepare import Preparer
from pcbias._measurements._stored import built_in_tables
from pcbias._measurements.convergence import Convergence
from pcbias._store.adding_data import add_spectra
from pcbias._store.collect import collect
from pcbias._store.commit import rows_of
from pcbias._store.files import Files
from pcbias._store.schemas import SCHEMAS, BlockResults
from pcbias._store.store import Store

MEASURED = "accessibility", "convergence", "curves", "predictions"
TINY = {"width": 4, "epochs": 2, "lr": 0.02, "precision": "float64"}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole")
    fill(path, members=12, **TINY)
    return path


def test_each_table_opens_in_pandas_with_a_row_per_key(whole):
    sizes = {
        "conditions": (["condition"], 1),
        "sweeps": (["sweep", "condition"], 1),
        "members": (["member"], 12),
        "examples": (["split", "example"], 1797),
        "accessibility": (["member", "split", "example"], 12 * 1797),
        "predictions": (["member", "split", "epoch"], 12 * 2 * 3),
        "curves": (["member", "split", "step"], 12 * 2 * 3),
        "convergence": (["member", "step"], 12 * 7),
    }
    for table, (keys, rows) in sizes.items():
        frame = read(whole, table)
        assert (
            list(frame.columns)
            == (SCHEMAS | {"convergence": Convergence.probe.schema})[table].names
        )
        assert len(frame) == rows and not frame.duplicated(keys).any()
    (condition,) = read(whole, "conditions").to_dict("records")
    assert (condition["dataset"], condition["width"], condition["whiten"]) == ("digits", 4, "none")
    assert pd.isna(condition["whiten_eps"])
    assert json.loads((whole / "format.json").read_text())["format"] == 2
    spectrum = read(whole, "spectra").query("basis == 'uncentred'")
    assert spectrum.eigenvalue.sum() == pytest.approx(64)  # Standardised pixels.


def test_thumbnails_are_the_images(tmp_path):
    x = np.random.default_rng(0).integers(256, size=(60, 6, 6, 3), dtype=np.uint8)
    path = save(tmp_path / "d.npz", images(), x_train=x, x_test=x[:20], classes=["a", "b", "c"])
    fill(tmp_path / "s", dataset=path, members=1, **TINY)
    row = read(tmp_path / "s", "examples").query("split == 'train' and example == 9").iloc[0]
    np.testing.assert_array_equal(Image.open(io.BytesIO(row.thumbnail)), x[9])
    assert row.class_name == "abc"[images().y_train[9]]


def test_growing_an_ensemble_trains_only_what_is_new(tmp_path, whole):
    fill(tmp_path, members=3, **TINY)
    assert [m for b in fill(tmp_path, members=12, **TINY)[1] for m in b.members] == [*range(3, 12)]
    before = snapshot(tmp_path)
    assert fill(tmp_path, members=12, **TINY)[1] == [] and snapshot(tmp_path) == before
    assert fill(tmp_path, "another", members=5, **TINY)[1] == []
    assert_same_results(tmp_path, whole)


def test_a_member_is_trained_again_for_a_new_measurement_alone(tmp_path, whole):
    fill(tmp_path, members=12, measure=(), **TINY)
    before = snapshot(tmp_path / "predictions")
    assert not (tmp_path / "convergence").exists()
    assert fill(tmp_path, members=12, **TINY)[1]
    assert snapshot(tmp_path / "predictions") == before
    assert_same_results(tmp_path, whole)


def test_racing_and_repeated_commits_never_double_a_row(tmp_path):
    blocks = [range(0, 4), range(2, 13), [12], range(5, 9), range(0, 13)] * 2
    results = [train(images(), block, **TINY) for block in blocks]
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda r: Store(str(tmp_path), create=True).commit(r), results))
    assert list(read(tmp_path, "members").member) == list(range(13))
    assert read(tmp_path, "curves").groupby("member").size().to_dict() == dict.fromkeys(
        range(13), 6
    )


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    path = tmp_path_factory.mktemp("begun")
    fill(path, members=3, **TINY)
    return path


@pytest.mark.parametrize("writes", range(11))
def test_a_crash_between_any_two_writes_loses_and_doubles_nothing(
    tmp_path, begun, whole, monkeypatch, writes
):
    shutil.copytree(begun, tmp_path, dirs_exist_ok=True)
    write, allowed = Files.write, iter(range(writes))

    def crash(self, name, content):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        write(self, name, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Files, "write", crash)
        fill(tmp_path, members=12, **TINY)
    (tmp_path / "curves" / ".half-written.parquet.tmp").write_bytes(b"PAR1")
    assert not Store(str(tmp_path)).inventory().damaged
    assert all(len(read(tmp_path, table)) for table in MEASURED)

    Store(str(tmp_path)).repair()
    committed = set(read(tmp_path, "members").member)
    assert committed >= {0, 1, 2} and not list(tmp_path.rglob("*.tmp"))
    assert all(set(read(tmp_path, table).member) == committed for table in MEASURED)
    fill(tmp_path, members=12, **TINY)
    assert_same_results(tmp_path, whole)


def test_a_truncated_file_of_any_table_is_named_and_recomputed(tmp_path, capsys):
    theory = {
        "loss": "squared",
        "lr": 0.002,
        "members": 2,
        "dataset": save(tmp_path / "d.npz", images()),
    }
    grids = [
        Grid(**TINY | theory, model=["linear", "mlp"]),
        Grid(**TINY | theory, amplify="top"),  # It is forecast to diverge.
        Grid(model="diagonal", steps=3, members=2),
    ]
    sweep, path = (
        Sweep("all", quick=grids, measure=[*built_in_tables(), "forecast"]),
        tmp_path / "s",
    )
    run(path, sweep)
    whole = shutil.copytree(path, tmp_path / "whole")
    for table in sorted(
        {*SCHEMAS, *member_tables(path)}
        - {"assessments", "loc_forecasts", "kappa_forecasts", "texts", "runs", "groups", "draws"}
    ):
        file = min((path / table).iterdir())
        file.write_bytes(file.read_bytes()[:-100])
        assert f"Damaged: {file}" in call(capsys, "status", path)[1]
        assert not run(path, sweep)[0].inventory().damaged
        assert len(read(path, table)) == len(read(whole, table))
    assert_same_results(path, whole)


def test_reading_members_costs_each_file_only_its_own_ten(whole):
    store = Store(str(whole))
    (id,) = store.conditions()
    with mock.patch("pcbias._store.store.rows_of", wraps=rows_of) as spy:
        parts = list(store.read_members("curves", id, [1, 9, 11]))
    assert [set(part["member"].to_pylist()) for part in parts] == [{1, 9}, {11}]
    assert [call.args[1] for call in spy.call_args_list] == [[1, 9], [11]]


def test_a_failure_is_retried_and_never_replaces_a_result(tmp_path, capsys):
    store, (block,) = fill(tmp_path, members=2, **TINY)
    failure = {"state": "failed", "reason": "RuntimeError: no", "measurements": []}
    store.commit(BlockResults(block.ensemble.id, [{"member": m, **failure} for m in (1, 2)]))
    assert list(read(tmp_path, "members").state) == ["done", "done", "failed"]
    assert (
        "Failed: member 2 of digits width=4 lr=0.02 epochs=2 precision=float64 (RuntimeError: no)"
        in call(capsys, "status", tmp_path)[1]
    )
    assert [b.members for b in fill(tmp_path, members=3, **TINY)[1]] == [(2,)]
    assert list(read(tmp_path, "members").state) == ["done"] * 3


def test_a_sweep_keeps_every_cadence_of_a_measurement_and_only_its_newest_version(tmp_path):
    a, b = (Store(str(tmp_path / name), create=True) for name in "ab")
    asked = {"condition": "a" * 16, "members": 1, "analysis": "loc"}
    a.add_sweep("s", [asked | {"measurements": ["curves", "held_out", "mine@1"]}])
    b.add_sweep("s", [asked | {"measurements": ["held_out@steps-5", "mine@2"]}])
    collect(a, b)
    (row,) = b.sweeps()
    assert sorted(row["measurements"]) == ["curves", "held_out", "held_out@steps-5", "mine@2"]


def test_a_newer_store_is_refused_untouched(tmp_path):
    (tmp_path / "format.json").write_text('{"format": 3}')
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="Upgrade pcbias"):
        Store(str(tmp_path), create=True)
    assert snapshot(tmp_path) == before


def test_a_folder_with_someone_elses_report_is_not_taken_over(tmp_path):
    (tmp_path / "report").mkdir()
    with pytest.raises(InputError, match="isn't a store"):
        Store(str(tmp_path), create=True)


def test_a_missing_description_is_named(tmp_path):
    store, (block,) = fill(tmp_path, members=2, **TINY)
    (tmp_path / f"conditions/{block.ensemble.id}.parquet").unlink()
    assert store.inventory().damaged == [f"conditions/{block.ensemble.id}.parquet"]
    assert not fill(tmp_path, members=2, **TINY)[0].inventory().damaged


def test_a_spectrum_is_read_back_whole_from_several_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("pcbias._store.parquet._GROUP_BYTES", 2000)
    store, preparer = Store(str(tmp_path), create=True), Preparer(images())
    add_spectra(store, preparer, preparer.apply)
    id, spectrum = preparer.dataset.id, preparer.spectrum("centred")
    assert pq.ParquetFile(tmp_path / f"spectra/{id}-centred.parquet").num_row_groups > 3
    assert (store.spectrum(id, "centred").directions == spectrum.directions).all()
