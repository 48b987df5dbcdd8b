"""What a user does in MLflow stays, in the store's own database and on a server."""

import contextlib
import dataclasses
import hashlib
import os
import shutil
import sqlite3
from pathlib import Path

import mlflow.store.db.utils
import pytest
import sqlalchemy
from alembic import command
from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.store.tracking.dbmodels.initial_models import Base

import pcbias
from helpers import blank_figures, fill, read, run
from mlflow_runs import client
from pcbias import Error, Grid, Sweep
from pcbias._mlflow.live import LiveTracking, update_mlflow
from pcbias._mlflow.sync import sync
from pcbias._store.store import Store
from pcbias.analysis._report.folder import write_report
from pcbias.analysis._tables.study import find_studies

NOTE, VIEW = "mlflow.note.content", "mlflow.sharedViewState.pcbias"
TINY = {"width": 4, "epochs": 1, "lr": 0.05}


class Tracked:
    """A store with one sweep, and its experiment."""

    def __init__(self, folder):
        self.folder, self.sweep = folder, folder.name
        self.id = self.grow(2)
        self.client = client(os.environ.get("MLFLOW_TRACKING_URI", folder))

    def grow(self, members, **settings):
        store = fill(self.folder, self.sweep, (), members=members, **TINY | settings)[0]
        write_report(store)
        return sync(store)[self.sweep].experiment_id

    def runs(self, view=ViewType.ACTIVE_ONLY):
        return self.client.search_runs([self.id], run_view_type=view)

    def run(self):
        (run,) = self.runs()
        return run

    def assert_current(self, run):
        counts = read(self.folder, "report/counts.parquet").set_index("condition")
        history = self.client.get_metric_history(run.info.run_id, "members")
        assert [m.value for m in history] == [counts.members[run.data.tags["pcbias.condition"]]]


@pytest.fixture
def own(swept, tmp_path, monkeypatch):
    blank_figures(monkeypatch)
    folder = Store(str(tmp_path), create=True).mlflow_folder()
    shutil.copytree(swept[0] / "mlflow", folder)  # A new database takes seconds to make.
    return Tracked(tmp_path)


@pytest.fixture
def served(server, tmp_path, monkeypatch):
    blank_figures(monkeypatch)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    return Tracked(tmp_path)


@pytest.fixture(params=["own", "served"])
def tracked(request):
    return request.getfixturevalue(request.param)


def test_names_tags_and_numbers_stay_and_findings_follow_a_note(tracked):
    mlflow, first = tracked.client, tracked.run()
    id, stale = first.info.run_id, first.data.tags[NOTE]
    mlflow.rename_experiment(tracked.id, f"{tracked.sweep}, renamed")
    mlflow.set_experiment_tag(tracked.id, VIEW, "{}")
    mlflow.update_run(id, name="The best")
    mlflow.set_tag(id, "mine", "kept")
    mlflow.set_tag(id, NOTE, f"Above\n\n{stale}\n\n- Below")
    mlflow.log_param(id, "reviewer", "me")
    for step in range(2):
        mlflow.log_metric(id, "my_score", step / 2, step=step)

    assert tracked.grow(8, lr=[0.05, 0.1]) == tracked.id
    assert mlflow.get_experiment_by_name(tracked.sweep) is None
    assert mlflow.get_experiment(tracked.id).tags[VIEW] == "{}"
    runs = {run.info.run_name: run for run in tracked.runs()}
    edited, other = runs.pop("The best"), runs.pop("lr=0.1 on digits (1,438 of 8×8)")
    tracked.assert_current(edited)
    assert (
        not runs and edited.data.tags["mine"] == "kept" and edited.data.params["reviewer"] == "me"
    )
    assert [m.value for m in mlflow.get_metric_history(edited.info.run_id, "my_score")] == [0, 0.5]
    findings = other.data.tags[NOTE]
    assert findings.split("<img")[0] != stale.split("<img")[0]
    users, found, rest = edited.data.tags[NOTE].partition(findings)
    assert users == "Above\n\n\n- Below\n\n" and found and not rest


def test_what_is_deleted_stays_so_and_is_caught_up_once_it_is_restored(tracked):
    mlflow, id = tracked.client, tracked.run().info.run_id
    mlflow.delete_run(id)
    tracked.grow(3)
    assert not tracked.runs()
    mlflow.delete_experiment(tracked.id)
    store = Store(str(tracked.folder))
    assert sync(store)[tracked.sweep].experiment_id == tracked.id
    update_mlflow(store, report := write_report(store))
    assert mlflow.get_experiment(tracked.id).lifecycle_stage == "deleted"
    mlflow.restore_experiment(tracked.id)
    update_mlflow(store, report)
    tracked.assert_current(tracked.run())


def test_a_successor_inherits_files_and_a_replaced_run_can_be_restored(served, monkeypatch):
    mlflow, id = served.client, served.run().info.run_id
    mlflow.log_text(id, "Mine", "notes/mine.txt")
    with monkeypatch.context() as patch, pytest.raises(Error):  # Cut short once the run is deleted.
        patch.delattr(MlflowClient, "create_run")
        served.grow(3)
    sync(Store(str(served.folder)))
    served.assert_current(served.run())
    mlflow.restore_run(id)
    mlflow.set_tag(id, "mine", "kept")
    served.grow(4)
    restored, current = sorted(served.runs(), key=lambda run: run.data.metrics["members"])
    assert restored.info.run_id == id and restored.data.tags["mine"] == "kept"
    served.assert_current(current)
    copy = mlflow.download_artifacts(current.info.run_id, "notes/mine.txt", str(served.folder))
    assert Path(copy).read_text() == "Mine"


def test_a_parameter_whose_value_has_changed_is_replaced(tracked):
    (study,) = find_studies(store := Store(str(tracked.folder)))
    sync(store, [dataclasses.replace(study, dataset="renamed")])
    tracked.assert_current(after := tracked.run())
    assert after.data.params["dataset"] == "renamed"


def test_edits_made_under_release_0_2_stay(own):
    """It kept no record of a sweep or a name, and one hash of all its findings."""
    mlflow, id, then = own.client, own.run().info.run_id, "- An old finding.\n- Another."
    mlflow.delete_tag(id, "pcbias.name")
    mlflow.set_tag(id, "pcbias.note", hashlib.sha256(then.encode()).hexdigest()[:16])
    mlflow.set_tag(id, NOTE, f"{then}\nMine")
    mlflow.delete_experiment_tag(own.id, "pcbias.sweep")
    mlflow.rename_experiment(own.id, "Renamed")
    assert own.grow(2, lr=[0.05, 0.1]) == own.id
    after = mlflow.get_run(id)
    assert (
        after.info.run_name.startswith("lr=0.05 on") and after.data.tags[NOTE][:8] == "Mine\n\n- "
    )
    assert "old finding" not in after.data.tags[NOTE]
    mlflow.delete_tag(id, "pcbias.name")
    mlflow.update_run(id, name=(name := f"Best {after.info.run_name}"))
    sync(Store(str(own.folder)))
    assert mlflow.get_run(id).info.run_name == name


def test_an_older_mlflows_database_is_migrated_and_a_later_ones_is_left_alone(
    tmp_path, monkeypatch
):
    blank_figures(monkeypatch)
    (database := tmp_path / "mlflow/mlflow.db").parent.mkdir()
    uri = f"sqlite:///{database}"
    store = fill(tmp_path / "store", members=2, **TINY)[0]
    Base.metadata.create_all(sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool))
    command.upgrade(mlflow.store.db.utils._get_alembic_config(uri), "97727af70f4d")  # MLflow 2.0's.
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("INSERT INTO experiments VALUES (7, 'Mine', 'here', 'active', 1, 1)")
        connection.execute("INSERT INTO experiment_tags VALUES (?, 'My note', 7)", [NOTE])
    database = database.parent.rename(store.mlflow_folder()) / "mlflow.db"
    write_report(store)
    sync(store, warn=pytest.fail)
    assert client(tmp_path / "store").get_experiment("7").tags[NOTE] == "My note"

    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'later'")
    before = database.read_bytes()
    with pytest.raises(Error, match="Upgrade MLflow"):
        sync(store)
    assert database.read_bytes() == before


def test_the_followers_warning_reaches_the_user_of_an_interrupted_sweep(
    tmp_path, monkeypatch, warm_children
):
    monkeypatch.setattr("pcbias._mlflow.live._GRACE", 300)  # It has MLflow to import.
    Store(str(tmp_path), create=True).mlflow_folder().mkdir()
    (tmp_path / "mlflow/mlflow.db").write_text("No database")
    warnings = []
    with contextlib.closing(LiveTracking(str(tmp_path), True, warnings.append)) as live:
        live.start()
    assert len(warnings) == 1 and "unusable-1.db" in warnings[0]


def test_botocores_error_is_a_warning_and_the_numbers_get_through(
    server, aws, tmp_path, monkeypatch
):
    blank_figures(monkeypatch)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    id = client(server).create_experiment("bucket", "s3://lab/artifacts")
    monkeypatch.setenv("AWS_PROFILE", "absent")
    sweep = Sweep("bucket", quick=Grid(members=2, **TINY | {"lr": [0.05, 0.1]}))
    monkeypatch.setattr(LiveTracking, "start", lambda self: None)
    with pytest.warns(UserWarning, match="wasn't updated.*profile .absent. could not be found"):
        sweep.run(store=tmp_path / "store", inline=True, progress=False)
    assert [run.data.metrics["members"] for run in client(server).search_runs([id])] == [2, 2]


def test_each_column_is_a_curve_of_its_own_whatever_its_name(own):
    names = [".95", "w>0", "w<0", "a?", "a!", "", "..", "x", "x" * 300, "x" * 301, "1", "1_mean"]

    @pcbias.measurement(every="last", by=".k")
    def odd(snapshot):
        for level, label in enumerate(["a/b", "a_b"]):
            yield {".k": label} | {name: 100 * level + i for i, name in enumerate(names)}

    store = run(own.folder, Sweep("odd", quick=Grid(members=2, **TINY), measure=[odd]))[0]
    write_report(store)
    id = sync(store)["odd"].experiment_id
    (found,) = own.client.search_runs([id])
    curves = {value: key for key, value in found.data.metrics.items() if key.startswith("odd/")}
    assert sorted(curves) == [100 * level + i for level in (0, 1) for i in range(len(names))]
    assert [curves[i].split("/")[1] for i in range(3)] == [".95", "w_gt_0", "w_lt_0"]
