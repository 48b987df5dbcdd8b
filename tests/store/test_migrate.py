"""Reading what earlier releases wrote, and the one upgrade, which adds columns to `conditions`."""

import itertools
import json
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
    steps = len(before) + 3  # Each condition's file, format.json twice, and the README.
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


@pytest.mark.parametrize("archive", ["d088eeb.zip", "0.2.0.zip"])
def test_old_rows_read_as_they_do_once_the_store_is_upgraded(tmp_path, archive):
    shutil.unpack_archive(ROOT / "tests/release" / archive, tmp_path)
    before = Store(str(tmp_path)).conditions()
    assert before == Store(str(tmp_path), create=True).conditions()
    dense = [row for row in before.values() if row["model"] == "linear"]
    assert dense and all(row["balance"] is False and row["test_copies"] is None for row in dense)


def test_old_files_that_are_restored_into_an_upgraded_store_are_sound(tmp_path):
    shutil.unpack_archive(ROOT / "tests/release/d088eeb.zip", old := tmp_path / "old")
    collect(Store(str(old)), Store(str(new := tmp_path / "new"), create=True))
    for table in ("members", "curves", "predictions", "accessibility", "sweeps", "conditions"):
        shutil.copytree(old / table, new / table, dirs_exist_ok=True)
    assert not Store(str(new)).inventory(thorough=True).losses
    pd.testing.assert_frame_equal(Results(new).scores(), Results(old).scores())


def test_every_config_of_an_old_recorded_sweep_is_among_the_latest(tmp_path):
    """Release 0.1.0 marked only the last."""
    shutil.unpack_archive(ROOT / "tests/release/d088eeb.zip", tmp_path)
    rows = pq.read_table(path := tmp_path / "sweeps/loop.parquet")
    (last,) = rows.to_pylist()
    both = [last | {"condition": "a" * 16, "latest": False}, last]
    pq.write_table(pa.Table.from_pylist(both, rows.schema), path)
    found = [row for row in Store(str(tmp_path)).sweeps() if row["sweep"] == "loop"]
    assert found == [row | {"latest": True} for row in both]
