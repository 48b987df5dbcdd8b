"""MLflow as a view of the store."""

import contextlib
import math
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import urllib.request

import numpy as np
import pytest

from helpers import (
    BLANK_FIGURES,
    PYTHON,
    SMALL,
    answers,
    blank_figures,
    call,
    fill,
    free_port,
    read,
    snapshot,
    wait_until,
)
from mlflow_runs import client, png_in, runs
from pcbias._mlflow.live import update_mlflow
from pcbias._mlflow.run_contents import run_names
from pcbias._mlflow.sync import sync
from pcbias._mlflow.writes import ClientWrites, SqlWrites
from pcbias._store.store import Store
from pcbias.analysis._report.folder import write_report
from pcbias.analysis._tables.study import find_studies

NAME = "whiten=zca lr=0.02 on digits (1,438 of 8×8)"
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
    assert found["whiten=zca lr=1000 on digits (1,438 of 8×8)"].data.metrics == {
        "members": 0,
        "diverged": 12,
    }


def test_a_grown_ensemble_updates_its_run_in_place(swept, tmp_path, monkeypatch):
    blank_figures(monkeypatch)
    store = shutil.copytree(swept[0], tmp_path / "a store?%20#")
    before = runs(swept[0])[NAME]
    grow(store, "loc", 16)
    store = store.rename(tmp_path / "plain")
    after = runs(store)[NAME]
    assert after.info.run_id == before.info.run_id and after.data.metrics["members"] == 16
    assert_current(store, store, after)


def test_the_ui_serves_a_moved_store_and_takes_another_stores_runs(
    server, moved, tmp_path, monkeypatch
):
    def artifact(run):
        """The first figure that its description shows."""
        path = re.search('<img src="(.*?)"', run.data.tags["mlflow.note.content"])[1]
        return png_in(urllib.request.urlopen(f"{server}/{path}").read())

    (figure,) = moved.glob("report/figures/*-consistency.png")
    assert artifact(runs(server)[NAME]) == figure.read_bytes()

    blank_figures(monkeypatch)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    grow(tmp_path, "remote", 4)
    (first,) = runs(server, "remote").values()
    client(server).set_tag(first.info.run_id, "note", "mine")
    grow(tmp_path, "remote", 6)
    (run,) = runs(server, "remote").values()
    assert_current(server, tmp_path, run)
    assert run.data.tags["note"] == "mine" and artifact(run) == b"PNG"
    assert not (tmp_path / "mlflow/mlflow.db").exists()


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


def test_figures_are_replaced_and_never_left_stale(swept, tmp_path, monkeypatch):
    blank_figures(monkeypatch)
    store = shutil.copytree(swept[0], tmp_path / "store")
    run = runs(store)[NAME]
    folder = store / f"mlflow/artifacts/loc/{run.info.run_id}/artifacts"
    write_report(Store(str(store)), all_figures=True)
    sync(Store(str(store)))
    own = store / f"report/conditions/{run.data.tags['pcbias.condition']}.png"
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {
        "condition.png": own.read_bytes()
    }
    own.unlink()  # As when its ensemble has grown.
    sync(Store(str(store)))
    assert not list(folder.iterdir())
    grow(store, "loc", 16)  # Its figures are blank.
    shown = list(store.glob("mlflow/artifacts/loc/figures/*"))
    assert shown and {png_in(path.read_bytes()) for path in shown} == {b"PNG"}


def test_a_figure_is_held_once_and_every_run_shows_it(swept):
    held = [path for path in swept[0].glob("mlflow/artifacts/**/*") if path.is_file()]
    assert len({path.name for path in held}) == len(held) > 3
    for path in held:
        assert (
            png_in(path.read_bytes()) == (swept[0] / f"report/figures/{path.stem}.png").read_bytes()
        )
    for run in runs(swept[0]).values():
        assert all(path.name in run.data.tags["mlflow.note.content"] for path in held)


def test_writes_by_sql_read_back_as_those_of_mlflows_client_do(swept, tmp_path):
    mlflow = client(shutil.copytree(swept[0], tmp_path / "store"))
    experiment, found = mlflow.get_experiment(mlflow.create_experiment("both")), []
    points = [("a", 0.5, 0), ("a", 0.25, 2), ("a", 1.0, 1), ("b", math.nan, 0), ("c", math.inf, 0)]
    for writes in (ClientWrites(mlflow), SqlWrites(mlflow.tracking_uri)):
        run = writes.create(experiment, "first", {"kept": "1", "changed": "1"})
        writes.log(run, {"lr": "0.1", "é": "'; --"}, points)
        writes.set_tags(run, {"changed": "2", "mlflow.runName": "second"})
        writes.set_status(run, "FAILED", run.info.start_time + 1500)
        writes.commit()
        (run,) = mlflow.search_runs([experiment.experiment_id], f"run_id = '{run.info.run_id}'")
        history = [m for key in "abc" for m in mlflow.get_metric_history(run.info.run_id, key)]
        info, data = run.info, run.data
        assert info.artifact_uri == f"{experiment.artifact_location}/{info.run_id}/artifacts"
        state = info.run_name, info.status, info.end_time - info.start_time, info.lifecycle_stage
        numbers = sorted((m.key, m.step, m.value) for m in history), sorted(data.metrics.items())
        found.append((state, data.tags, data.params, repr(numbers)))
    assert found[0] == found[1] and found[1][0] == ("second", "FAILED", 1500, "active")


def test_a_run_has_kappa_and_lasts_as_long_as_its_members_trained(swept):
    run = runs(swept[0])[NAME]
    id, metrics = run.data.tags["pcbias.condition"], run.data.metrics  # noqa: F841
    curve = read(swept[0], "report/consistency.parquet").query("condition == @id")
    between = np.interp(metrics["kappa_at"], curve.accuracy, curve.kappa)
    assert metrics["kappa_low"] < metrics["kappa"] == pytest.approx(between, abs=1e-4)
    seconds = read(swept[0], "members").query("condition == @id").seconds.sum()
    assert run.info.end_time - run.info.start_time == pytest.approx(1000 * seconds, abs=1)


def test_long_names_are_shortened_and_still_differ(tmp_path):
    grid = {"whiten": ["none", "zca"], "labels": ["real", "shuffled"], "amplify": ["none", "top"]}
    store, _ = fill(tmp_path, width=4, epochs=1, members=1, **grid)
    names = {name.partition(" on ")[0] for name in run_names(*find_studies(store)).values()}
    assert len(names) == 8 and {"plain", "zca", "shuffled top", "zca shuffled top"} < names


@pytest.mark.parametrize("harm", ["truncated", "half migrated"])
def test_an_unusable_database_is_set_aside_and_rebuilt(swept, tmp_path, harm):
    store = shutil.copytree(swept[0], tmp_path / "store")
    database = store / "mlflow/mlflow.db"
    if harm == "truncated":
        database.write_bytes(database.read_bytes()[:50_000])
    else:  # As `mlflow db upgrade` leaves it when it is killed.
        (store / "mlflow/report-stamp.txt").unlink()
        with contextlib.closing(sqlite3.connect(database)) as connection, connection:
            connection.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")
    (store / "mlflow/unfinished").mkdir()  # As our own migration leaves it when it is killed.
    (store / "mlflow/unfinished/half.db").write_bytes(b"SQLite")
    before, opened = database.read_bytes(), Store(str(store))
    with pytest.warns(UserWarning, match="unusable-1.db"):
        update_mlflow(opened, write_report(opened))
    assert (store / "mlflow/unusable-1.db").read_bytes() == before
    assert not (store / "mlflow/unfinished").exists()
    assert_current(store, store, runs(store)[NAME])


def test_a_run_restores_a_truncated_artifact(swept, tmp_path):
    store = Store(str(shutil.copytree(swept[0], tmp_path / "store")))
    figure = next(store.mlflow_folder().rglob("*.svg"))
    whole = figure.read_bytes()
    figure.write_bytes(whole[:100])
    update_mlflow(store, write_report(store))
    assert figure.read_bytes() == whole


def test_the_ui_shows_a_read_only_store_and_frees_its_port_when_it_is_killed(swept, tmp_path):
    store, port = shutil.copytree(swept[0], tmp_path / "store"), free_port()
    before = snapshot(store)
    # Root may write anywhere, unless it is in a user namespace in which it is nobody.
    drop = ["unshare", "--user"] if os.geteuid() == 0 else []
    if drop and subprocess.run([*drop, "true"], capture_output=True).returncode:
        pytest.skip("root needs a user namespace to be refused a write")
    # The command needs a new interpreter to be in that namespace. MLflow's server can start warm.
    script = f"import sys; sys.executable = {PYTHON!r}\nfrom pcbias._cli.main import main; main()"
    command = [
        *drop,
        sys.executable,
        "-c",
        BLANK_FIGURES + script,
        "ui",
        store,
        "--port",
        str(port),
    ]
    environment = os.environ | {"PCBIAS_CACHE": str(tmp_path / "cache")}
    subprocess.run(["chmod", "-R", "a-w", store], check=True)
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any("MLflow is at" in line for line in process.stdout)
            assert_current(
                f"http://127.0.0.1:{port}", store, runs(f"http://127.0.0.1:{port}")[NAME]
            )
        finally:
            process.kill()
            subprocess.run(["chmod", "-R", "u+w", store], check=True)
    wait_until(lambda: not answers(port))
    assert snapshot(store) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to connect as another user")
def test_the_ui_answers_its_own_user_alone(server):
    def answer(user):
        os.seteuid(user)
        try:
            connection = socket.socket()
        finally:
            os.seteuid(0)
        with connection, contextlib.suppress(ConnectionError):
            connection.connect(("127.0.0.1", int(server.rpartition(":")[2])))
            connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            return connection.recv(12)

    assert answer(0) == b"HTTP/1.1 200" and not answer(12345)
