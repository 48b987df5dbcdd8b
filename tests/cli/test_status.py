"""`pcbias status`, on a store that is complete and on one that was interrupted."""

import dataclasses
import shutil
import time

from helpers import call, fill
from pcbias._cli import watch
from pcbias._store.running import Activity


def test_watch_waits_for_a_sweep_that_starts_on_a_complete_store(tmp_path, monkeypatch, capsys):
    store, blocks = fill(tmp_path, width=4, epochs=1, members=2, lr=[0.1, 0.2])
    empty = dict.fromkeys(field.name for field in dataclasses.fields(Activity))
    about = {"token": "t", "sweep": "later", "stage": "Training", "updated": time.time()}
    about |= {"share": 0.5, "members": 4, "stored": 2, "commits": {}, "workers": {}}
    run = Activity(**empty | about | {"conditions": {blocks[0].ensemble.id: 0.5}})
    seconds = [
        lambda: None,
        lambda: store.running.publish(run),
        lambda: store.running.withdraw("t"),
    ]
    monkeypatch.setattr(watch.time, "sleep", lambda _: seconds.pop(0)())
    status, output, _ = call(capsys, "status", "--watch", tmp_path)
    assert status == 0 and not seconds and output.startswith("Waiting for a run")
    assert "Sweep later" in output and "2 of 2 stored  lr=0." in output


def test_watch_gives_up_and_names_conditions_that_never_began(tmp_path, monkeypatch, capsys):
    store, blocks = fill(tmp_path, width=4, epochs=1, members=2, lr=[0.1, 0.2])
    for table in ("members", *store.inventory().tables):
        shutil.rmtree(tmp_path / table, ignore_errors=True)
    monkeypatch.setattr(watch, "_WAIT", 0)
    status, output, _ = call(capsys, "status", "--watch", tmp_path)
    assert status == 0 and not any(block.ensemble.id in output for block in blocks)
    assert output.count("Missing: 2 members of digits") == 2 and "lr=0.2" in output
