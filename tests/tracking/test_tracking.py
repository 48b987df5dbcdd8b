"""MLflow as a view of the store."""

import shutil
import socket
import urllib.request

import pytest

from helpers import SMALL, call, fill, free_port, read
from mlflow_runs import client, runs, ui
from pcbias._store.store import Store
from pcbias._tracking.sync import sync
from pcbias.analysis._report.folder import write_report

NAME = "whiten=zca lr=0.02 (digits)"
ONE = {"width": 16, "whiten": "zca", "lr": 0.02, "epochs": 4}


def assert_current(where, store, run):
    """The run's curve is the mean over the members now stored, with one point an epoch."""
    id = run.data.tags["pcbias.condition"]  # noqa: F841 (the queries use it)
    curves = read(store, "curves").query("condition == @id and split == 'test'")
    history = client(where).get_metric_history(run.info.run_id, "test_loss")
    history.sort(key=lambda metric: metric.step)
    assert [m.value for m in history] == pytest.approx(list(curves.groupby("epoch").loss.mean()))
    loc = read(store, "report/loc.parquet").query("condition == @id and split == 'train'")
    assert run.data.metrics["loc"] == pytest.approx(loc.r.item())


def grow(path, name, members):
    store, _ = fill(path, name, members=members, **ONE)
    write_report(store)
    sync(store)


def test_a_run_per_condition_with_its_settings_curves_and_loc(swept):
    found = runs(swept[0])
    assert len(found) == 4 and found[NAME].info.status == "FINISHED"
    assert found[NAME].data.params.items() >= {"width": "16", "whiten": "zca"}.items()
    assert_current(swept[0], swept[0], found[NAME])
    assert found["whiten=zca lr=1000 (digits)"].data.metrics == {"members": 0, "diverged": 12}


def test_a_grown_ensemble_updates_its_run_in_place(swept, tmp_path):
    store = shutil.copytree(swept[0], tmp_path / "a store?%20#")
    before = runs(swept[0])[NAME]
    grow(store, "loc", 16)
    store = store.rename(tmp_path / "plain")
    after = runs(store)[NAME]
    assert after.info.run_id == before.info.run_id and after.data.metrics["members"] == 16
    assert_current(store, store, after)


def test_what_was_deleted_in_mlflow_comes_back(swept, tmp_path):
    store = shutil.copytree(swept[0], tmp_path / "store")
    client(store).delete_experiment(runs(store)[NAME].info.experiment_id)
    sync(Store(str(store)))
    assert len(runs(store)) == 4


def test_the_ui_serves_a_moved_store_and_takes_another_stores_runs(swept, tmp_path, monkeypatch):
    store = shutil.copytree(swept[0], tmp_path / "moved here")
    with ui(store) as address:
        run = runs(address)[NAME]
        url = f"{address}/get-artifact?run_uuid={run.info.run_id}&path=condition.png"
        card = store / f"report/conditions/{run.data.tags['pcbias.condition']}.png"
        assert urllib.request.urlopen(url).read() == card.read_bytes()

        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        grow(tmp_path / "other", "remote", 4)
        (first,) = runs(address, "remote").values()
        client(address).set_tag(first.info.run_id, "note", "mine")
        grow(tmp_path / "other", "remote", 6)
        (run,) = runs(address, "remote").values()
        assert_current(address, tmp_path / "other", run)
        assert run.data.tags["note"] == "mine"
        url = f"{address}/get-artifact?run_uuid={run.info.run_id}&path=condition.png"
        assert urllib.request.urlopen(url).read().startswith(b"\x89PNG")
    assert not (tmp_path / "other/mlflow/mlflow.db").exists()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])))


def test_a_server_that_is_down_is_a_warning(swept, tmp_path, monkeypatch, capsys):
    store = shutil.copytree(swept[0], tmp_path / "store")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    status, output, errors = call(capsys, "run", "loc", "--store", store, *SMALL)
    assert status == 0 and "Report:" in output
    assert "wasn't updated" in errors and "secret" not in errors


def test_a_busy_port(swept, capsys):
    with socket.create_server(("127.0.0.1", 0)) as server:
        status, _, errors = call(capsys, "ui", swept[0], "--port", server.getsockname()[1])
    assert status == 2 and "--port" in errors


def test_figures_are_replaced_and_never_left_stale(swept, tmp_path):
    store = shutil.copytree(swept[0], tmp_path / "store")
    folder = store / f"mlflow/artifacts/loc/{runs(store)[NAME].info.run_id}/artifacts"
    shutil.rmtree(folder)
    sync(Store(str(store)))
    assert {path.name for path in folder.iterdir()} == {"condition.png"}
    shutil.rmtree(store / "report/conditions")  # As when the grid outgrows a figure for each.
    sync(Store(str(store)))
    assert {path.name for path in folder.iterdir()} == {"sweep.png"}
