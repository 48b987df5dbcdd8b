"""The one upgrade, which adds columns to `conditions`."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pcbias
from helpers import ROOT, fill, quickly, read, snapshot
from pcbias import Grid, Results, Sweep
from pcbias._store.collect import collect
from pcbias._store.store import Store

TINY = {"width": 2, "epochs": 1, "members": 4}
# Forks for each step, since a new Python for each would take a second. The child is killed once it
# has renamed so many files into place, with the next one written in full under its temporary name.
KILLER = """
import itertools, os, pathlib, shutil, sys
from pcbias._store.store import Store

for steps in itertools.count():
    store = shutil.copytree("old", f"killed-{steps}")
    if not (child := os.fork()):
        replace, done = pathlib.Path.replace, itertools.count()
        kill = lambda: os.kill(os.getpid(), 9)
        pathlib.Path.replace = lambda *a: kill() if next(done) == steps else replace(*a)
        Store(store, create=True)
        os._exit(0)
    print(status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    if status != -9:
        break
"""


def format_1(folder):
    shutil.unpack_archive(ROOT / "tests/release/format-1.zip", folder)
    return folder


def test_the_upgrade_survives_a_kill_at_each_of_its_steps(tmp_path):
    old = format_1(tmp_path / "old")
    result = subprocess.run(
        [sys.executable, "-c", KILLER], cwd=tmp_path, capture_output=True, text=True
    )
    before, scores = read(old, "conditions"), Results(old).scores()
    steps = len(before) + 2  # Each condition's file, and format.json twice.
    assert result.stdout.split() == [str(-signal.SIGKILL)] * steps + ["0"], result.stderr
    upgraded = tmp_path / f"killed-{steps}"
    for step in range(steps):
        store = tmp_path / f"killed-{step}"
        assert not Store(str(store)).inventory().damaged
        pd.testing.assert_frame_equal(Results(store).scores(), scores)
        Store(str(store), create=True)
        assert snapshot(store) == snapshot(upgraded)

    after = read(upgraded, "conditions")
    pd.testing.assert_frame_equal(after[before.columns], before)
    assert list(after["transform"].isna()) == list(before.model == "diagonal")
    changed = {path.parts[0] for path, _ in snapshot(old).items() - snapshot(upgraded).items()}
    assert changed == {"conditions", "format.json"}


def test_parameters_become_columns_of_every_file_even_if_their_type_changes(tmp_path):
    @pcbias.transform
    def shift(train, *, by):
        return lambda x: x + len(str(by))

    sweep = Sweep("s", quick=Grid(**TINY))
    for transform in (None, shift(by=1), shift(by=0.5)):
        quickly(sweep, tmp_path, transform=transform, subsample=50)
    assert sorted(read(tmp_path, "conditions")["shift.by"].dropna()) == [0.5, 1]
    results = quickly(sweep, tmp_path, transform=shift(by=["far", 1]), subsample=50)
    assert sorted(read(tmp_path, "conditions")["shift.by"].dropna()) == ["0.5", "1", "far"]
    assert len({pq.read_schema(f).remove_metadata() for f in tmp_path.glob("conditions/*")}) == 1
    assert len(results.table("loc", split="train")) == 2
    collect(Store(str(tmp_path)), copy := Store(str(tmp_path / "copy"), create=True))
    assert {repr(row["shift.by"]) for row in copy.conditions().values()} == {
        *("None", "1", "0.5", "'far'")
    }
    quickly(Sweep("numbers", quick=Grid(**TINY)), tmp_path, transform=shift(by=1), subsample=50)
    found = Results(tmp_path, sweep="numbers").table("conditions", **{"shift.by": 1})["shift.by"]
    assert found.dtype == "int64" and list(found) == [1]


def test_a_later_releases_setting_is_read_and_kept(tmp_path):
    store, _ = fill(tmp_path, seed=[0, 1], measure=["convergence"], **TINY)
    for path, value in zip((tmp_path / "conditions").iterdir(), itertools.count(1)):
        pq.write_table(pq.read_table(path).append_column("novelty", pa.array([value / 2])), path)
    marker = json.loads((tmp_path / "format.json").read_text())
    marker["conditions"]["novelty"] = "double"
    (tmp_path / "format.json").write_text(json.dumps(marker))
    fill(tmp_path, seed=2, **TINY)
    assert sorted(read(tmp_path, "conditions").novelty.fillna(0)) == [0, 0.5, 1]
    assert len(Results(tmp_path).table("loc", novelty=0.5)) == 2 and not store.inventory().damaged


def test_a_read_only_store_of_format_1_is_read_reported_on_and_collected(tmp_path):
    old = format_1(tmp_path / "old")
    before = snapshot(old)
    # Root may write anywhere, unless it is in a user namespace in which it is nobody.
    drop = ["unshare", "--user"] if os.geteuid() == 0 else []
    if drop and subprocess.run([*drop, "true"], capture_output=True).returncode:
        pytest.skip("root needs a user namespace to be refused a write")
    program = """
import contextlib, pcbias
from pcbias._cli.main import main
print(len(pcbias.Results("old").table("loc")), "rows")
for command in ("report old", "collect old new"):
    with contextlib.suppress(SystemExit):
        main(command.split())
"""
    subprocess.run(["chmod", "-R", "a-w", old], check=True)
    try:
        environment = os.environ | {"PCBIAS_CACHE": str(tmp_path / "cache")}
        command = [*drop, sys.executable, "-c", program]
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
    finally:
        subprocess.run(["chmod", "-R", "u+w", old], check=True)
    assert not result.stderr and result.stdout.startswith("6 rows") and snapshot(old) == before
    (page,) = (tmp_path / "cache").rglob("index.html")
    assert f"Report: {page}" in result.stdout
    pd.testing.assert_frame_equal(Results(tmp_path / "new").scores(), Results(old).scores())
