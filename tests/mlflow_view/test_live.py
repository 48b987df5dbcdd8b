"""MLflow and `status --watch` while a sweep runs, and after it is killed."""

import contextlib
import os
import shutil
import socket
import sqlite3
import subprocess
import threading

import pytest

from browser import chromium, needs_chromium
from helpers import BLANK_FIGURES, PYTHON, blank_figures, fill, free_port, read, wait_until
from mlflow_runs import client, runs
from pcbias import Error
from pcbias._mlflow import backend
from pcbias._mlflow.live import update_mlflow
from pcbias._mlflow.server import entrance
from pcbias._mlflow.sync import sync
from pcbias._store.store import Store
from pcbias.analysis._report.folder import write_report

# The conditions train in turn. One waits for as long as a file is named for its rate.
SWEEP = """
import pathlib, time
import pcbias

@pcbias.measurement
def gate(snapshot):
    lr = snapshot.condition.lr
    hold = pathlib.Path(f"hold-{lr}")
    if snapshot.member == 0 and hold.exists():
        time.sleep(0.25)  # So that the block reports its progress before it waits.
    while snapshot.epoch == 3 and hold.exists():
        time.sleep(0.05)
    assert lr != 0.02 or not snapshot.epoch, "planted"
    return 0

grid = pcbias.Grid(width=8, epochs=4, lr=[0.01, 0.02, 0.03, 0.04], members=6)
pcbias.Sweep("live", quick=grid, measure=[gate]).main(["--inline", "--subsample", "100"])
"""
# Python runs this at the start of every process. The follower's rests would take most of a test.
SHORT_RESTS = """
import select, sys

if "pcbias._mlflow" in sys.orig_argv:
    wait = select.select
    select.select = lambda read, write, other, seconds: wait(read, write, other, min(seconds, 0.2))
"""


@contextlib.contextmanager
def sweeping(folder, **environment):
    (folder / "live.py").write_text(BLANK_FIGURES + SWEEP)
    (folder / "sitecustomize.py").write_text(SHORT_RESTS)
    environment["PYTHONPATH"] = str(folder)
    command, pipes = (
        [PYTHON, "live.py"],
        {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT},
    )
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | environment, text=True, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def states(where):
    """Each run's status, by its rate."""
    made = isinstance(where, str) or (where / "mlflow/mlflow.db").exists()
    if made and client(where).get_experiment_by_name("live"):
        return {r.data.params.get("lr"): r.info.status for r in runs(where, "live").values()}
    return {}


def assert_agrees(where, store):
    loc = read(store, "report/loc.parquet").query("split == 'train'").set_index("condition").r
    assert states(where) == dict.fromkeys(["0.01", "0.03", "0.04"], "FINISHED") | {"0.02": "FAILED"}
    for run in runs(where, "live").values():
        if (id := run.data.tags["pcbias.condition"]) in loc:
            history = client(where).get_metric_history
            assert [m.value for m in history(run.info.run_id, "loc")] == pytest.approx([loc[id]])
            assert sorted(m.step for m in history(run.info.run_id, "train_loss")) == list(range(5))


def test_runs_appear_as_they_start_and_survive_a_kill(tmp_path):
    (tmp_path / "hold-0.03").touch()
    store, under_way = (
        tmp_path / "results",
        {"0.01": "FINISHED", "0.02": "FAILED", "0.03": "RUNNING"},
    )
    watch = [PYTHON, "-m", "pcbias", "status", "--watch", store]
    with sweeping(tmp_path) as sweep:
        wait_until(lambda: states(store) == under_way)
        first = next(run for run in runs(store, "live").values() if run.data.params["lr"] == "0.01")
        assert first.data.metrics["loc_low"] < first.data.metrics["loc"]
        with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as watcher:
            shown = "".join(watcher.stdout.readline() for _ in range(5))
            sweep.kill()
            assert "No run is writing" in watcher.stdout.read()
    assert (
        "6 of 24 members" in shown and "0 of 6 stored  lr=0.03" in shown and "Workers: 1" in shown
    )
    assert "Failed: members 0-5 of lr=0.02" in shown and "planted" in shown and "\x1b" not in shown
    wait_until(lambda: states(store) == under_way | {"0.03": "KILLED"})
    (tmp_path / "hold-0.03").unlink()
    with sweeping(tmp_path) as sweep:
        assert "Warning: MLflow" not in sweep.communicate()[0]
    assert_agrees(store, store)
    assert first.info.run_id in {run.info.run_id for run in runs(store, "live").values()}


class Relay:
    """Stands before a server. While it is down it takes requests, and drops them."""

    def __init__(self, port):
        self.up, self.dropped, self._port = True, 0, port
        self.socket = socket.create_server(("127.0.0.1", free_port()))
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self.socket.accept()[0]:
                far = socket.create_connection(("127.0.0.1", self._port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, target):
        with contextlib.suppress(OSError):
            while (data := source.recv(2**16)) and self.up:
                target.sendall(data)
            self.dropped += bool(data)
            target.shutdown(socket.SHUT_RDWR)
            source.shutdown(socket.SHUT_RDWR)


def test_a_server_that_goes_away_and_returns_is_caught_up(server, tmp_path):
    relay = Relay(int(server.rpartition(":")[2]))
    for lr in (0.03, 0.04):
        (tmp_path / f"hold-{lr}").touch()
    address = f"http://127.0.0.1:{relay.socket.getsockname()[1]}"
    switches = {"MLFLOW_TRACKING_URI": address, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    with relay.socket, sweeping(tmp_path, **switches) as sweep:
        wait_until(lambda: states(server).get("0.03") == "RUNNING")
        relay.up = False
        (tmp_path / "hold-0.03").unlink()
        wait_until(lambda: len(list(tmp_path.glob("results/members/*"))) == 3 and relay.dropped > 2)
        relay.up = True
        wait_until(lambda: states(server).get("0.03") == "FINISHED")
        (tmp_path / "hold-0.04").unlink()
        assert "Warning: MLflow" not in sweep.communicate()[0]
    assert_agrees(server, tmp_path / "results")


def test_two_stores_share_a_server(server, tmp_path, monkeypatch):
    blank_figures(monkeypatch)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    stores = [fill(tmp_path / str(n), "twice", width=4, epochs=1, members=n)[0] for n in (4, 6)]
    for store in stores:
        write_report(store)
    ids = [sync(store)["twice"].experiment_id for store in stores * 2]
    assert ids[:2] == ids[2:]
    found = [client(server).search_runs([id], run_view_type=3) for id in ids[:2]]  # Deleted too.
    assert [[run.data.metrics["members"] for run in own] for own in found] == [[4], [6]]


@needs_chromium
def test_the_table_shows_kappa_loc_and_settings_and_keeps_them_after_back(server):
    id = client(server).get_experiment_by_name("loc").experiment_id

    def assert_columns():
        page.get_by_role("gridcell", name="zca", exact=True).first.wait_for(timeout=90_000)
        headings = (page.get_by_role("columnheader", name=name, exact=True) for name in columns)
        ends = [box["x"] + box["width"] for box in (each.first.bounding_box() for each in headings)]
        assert ends == sorted(ends) and ends[-1] < 1440

    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        columns = "kappa", "loc", "whiten", "lr"
        page.goto(entrance(server, id))
        assert_columns()
        page.click("a:has-text('whiten=zca lr=0.02')")
        page.get_by_text("members diverged").wait_for()
        figure = "document.querySelector('img[src$=\"-loc.svg\"]')"
        page.wait_for_function(f"{figure}?.naturalWidth > 0")
        box = page.evaluate(f"{figure}.getBoundingClientRect()")
        assert box["width"] > 500 and box["right"] < 1440
        page.go_back()
        assert_columns()


def test_a_locked_database_is_left_alone(swept, tmp_path, monkeypatch):
    store = Store(str(shutil.copytree(swept[0], tmp_path / "store")))
    monkeypatch.setattr(backend, "_LOCKED_FOR", 0.1)
    with contextlib.closing(sqlite3.connect(store.mlflow_folder() / "mlflow.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(Error, match="another program has locked"):
            update_mlflow(store, write_report(store))
    assert not list(store.mlflow_folder().glob("unusable*"))


@pytest.mark.parametrize(
    ("uri", "what"),
    [("./mlruns", "a folder"), ("databricks", "Databricks"), ("databricks://lab", "Databricks")],
)
def test_a_folder_or_databricks_is_no_tracking_address(swept, monkeypatch, uri, what):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(Error, match=f"names {what}"):
        sync(Store(str(swept[0])))
