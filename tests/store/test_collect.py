"""Merging stores, and stores on S3."""

import os
import random
import re
import shutil
import urllib.request
from unittest import mock

import boto3
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import damage
from helpers import (
    ROOT,
    assert_same_results,
    blank_figures,
    call,
    fill,
    quickly,
    read,
    sets,
    snapshot,
)
from mlflow_runs import client, png_in, runs, ui
from pcbias import Data, Grid, Results, Sweep, experiment, measurement, transform
from pcbias._mlflow.backend import Backend
from pcbias._mlflow.sync import sync
from pcbias._store.collect import collect
from pcbias._store.schemas import BlockResults
from pcbias._store.store import Store
from pcbias.analysis import Table

pytestmark = pytest.mark.filterwarnings("ignore:.*(test split|members|networks)")
TINY = {"width": 4, "epochs": 2, "lr": 0.02, "precision": "float64"}


def test_collect_copies_only_what_is_new(tmp_path, capsys):
    a, b, whole = tmp_path / "a", tmp_path / "b", tmp_path / "whole"
    fill(a, members=13, seed=[0, 1], **TINY)
    fill(b, members=4, seed=[1], measure=(), **TINY)
    fill(b, members=13, seed=[2], **TINY)
    fill(whole, members=13, seed=[0, 1, 2], **TINY)
    source, kept = snapshot(a), read(b, "members").set_index(["condition", "member"]).seconds
    assert "Collected 26 new members" in call(capsys, "collect", a, b)[1]
    assert_same_results(b, whole)
    assert snapshot(a) == source and list(read(b, "sweeps").members) == [13] * 3
    assert read(b, "members").set_index(["condition", "member"]).seconds[kept.index].equals(kept)
    merged = snapshot(b)
    assert "Collected 0 new" in call(capsys, "collect", a, b)[1] and snapshot(b) == merged


def test_collect_leaves_damage_behind_and_says_so(tmp_path, capsys):
    fill(tmp_path / "a", members=12, **TINY)
    path = min((tmp_path / "a/curves").iterdir())
    path.write_bytes(b"")
    status, _, errors = call(capsys, "collect", tmp_path / "a", tmp_path / "b")
    assert status == 1 and str(path) in errors
    assert set(read(tmp_path / "b", "curves").member) == {10, 11}
    assert fill(tmp_path / "b", members=12, **TINY)[1][0].members == tuple(range(10))


@transform(version=1)
def shifted(train, *, by):
    return lambda x: x + len(str(by))


@measurement(every="last", version=1)
def named(snapshot):
    return {f"width {snapshot.condition.width}": 1.0}


def ask(store, widths, verdict=0, members=1, name="points", classes="ab", by=1):
    @experiment
    def judge(evidence):
        yield Table("verdict", "A number.", [{"verdict": verdict}])

    data = Data((damage.X, np.array(list(classes))[damage.Y]), name=name)
    grid = Grid(dataset=data, width=widths, epochs=1, members=members, transform=shifted(by=by))
    quickly(Sweep("s", quick=grid, measure=[named], analysis=judge), store, neighbours=False)


def merged(target, *sources):
    for source in sources:
        collect(Store(str(source)), Store(str(target), create=True))
    return target


def shown(store):
    results = Results(store, sweep="s")
    return list(results.table("conditions").width), results.table("verdict").verdict.item()


def test_halves_add_up_and_an_old_copy_changes_nothing(tmp_path):
    a, b, old = tmp_path / "a", tmp_path / "b", tmp_path / "old"
    ask(a, [2, 3], verdict=1, members=2)
    shutil.copytree(a, old)
    ask(a, [3, 4], verdict=2, classes="cd")
    ask(b, [5], verdict=3, classes="ef")
    before = snapshot(a)
    assert snapshot(merged(a, old)) == before
    assert shown(merged(tmp_path / "both", b, a, old)) == ([3, 4, 5], 3)
    assert shown(merged(old, a)) == ([3, 4], 2)
    assert set(read(old, "examples").class_name) == {"c", "d"}
    ask(tmp_path / "both", [2], verdict=4)  # A run there has seen both halves, and replaces them.
    assert shown(merged(b, tmp_path / "both", a)) == ([2], 4)


def test_a_fast_clock_doesnt_outrank_what_came_after_it(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("pcbias._store.descriptions.time", mock.Mock(time_ns=lambda: 2**62))
        ask(tmp_path / "fast", [2], verdict=1)
    ask(merged(tmp_path / "later", tmp_path / "fast"), [3], verdict=2)
    assert shown(merged(tmp_path / "fast", tmp_path / "later")) == ([3], 2)


def test_files_without_dates_go_by_their_members_and_their_times_on_disk(tmp_path):
    for i, name in enumerate("abcd"):
        ask(tmp_path / name, [2 + i], verdict=i, members=1 + (name == "d"))
    for when, name in enumerate("dcb"):  # As 0.2.0 wrote them, and copied after `a` was made.
        for table in ("sweeps", "assessments", "datasets", "conditions"):
            for path in (tmp_path / name / table).iterdir():
                pq.write_table(pq.read_table(path).replace_schema_metadata(), path)
                os.utime(path, (4e9 + when,) * 2)
    orders = {"bc": ([4, 3], 1), "cb": ([4, 3], 1), "db": ([5, 3], 3), "adb": ([5, 3, 2], 0)}
    for order, expected in orders.items():
        assert shown(merged(tmp_path / order, *(tmp_path / name for name in order))) == expected


def test_an_old_copy_of_a_released_store_hides_nothing(tmp_path):
    for name in ("store", "copy"):
        shutil.unpack_archive(ROOT / "tests/release/0.2.0.zip", tmp_path / name)
    before = read(tmp_path / "store", "sweeps")
    pd.testing.assert_frame_equal(
        read(merged(tmp_path / "store", tmp_path / "copy"), "sweeps"), before
    )


def contents(store):
    """Every table as pandas reads it, less timings and the numbers of recorded members."""
    tables = {path.parent.name for path in store.glob("*/*.parquet")}
    recorded = read(store, "sweeps").query("members == 0").condition
    found = {}
    for table in sorted(tables):
        frame = read(store, table).drop(columns="seconds", errors="ignore").sort_index(axis=1)
        if "member" in frame:
            frame.loc[frame.condition.isin(recorded), "member"] = -1
        rows = [repr(row) for row in frame.map(lambda v: np.asarray(v).tolist()).to_dict("records")]
        found[table] = rows if table == "sweeps" else sorted(rows)
    return found


def play_orders(folder, seed):
    """Three machines run, record, collect from each other and are copied, at random."""
    rng, stores = random.Random(seed), [folder / name for name in "abc"]
    for step in range(7):
        store = stores[step] if step < 3 else rng.choice(stores[:3])
        choices = {"members": [1, 2], "name": ["x", "y"], "classes": ["ab", "cd"], "by": [1, "far"]}
        options = {key: rng.choice(values) for key, values in choices.items()}
        ask(store, rng.sample([2, 3, 4], rng.randint(1, 2)), verdict=step, **options)
        match rng.choice(["record", "collect", "copy", "diverge"]):
            case "record":
                damage.record(store, step, member=None)
            case "collect":
                merged(store, rng.choice([each for each in stores if each.exists()]))
            case "copy":
                stores.append(shutil.copytree(store, folder / f"copy-{step}"))
            case "diverge":  # As when it is trained again for another measurement.
                row = {"member": 0, "state": "diverged", "reason": "NaN", "measurements": []}
                id = rng.choice(sorted(read(store, "sweeps").query("members > 0").condition))
                Store(str(store)).commit(BlockResults(id, [row]))

    results = []
    for order in range(3):  # Into a new store, into one of them, and in two groups.
        first, *rest = rng.sample(stores, len(stores))
        target = folder / f"order-{order}"
        shutil.copytree(first, target) if order else merged(target, first)
        if order == 2:
            rest = [merged(folder / "group", *rest)]
        results.append(contents(merged(target, *rest)))
    assert results[0] == results[1] == results[2]
    assert shown(target)[1] == 6 and not Store(str(target)).inventory(thorough=True).faults
    for store in stores:
        assert set(read(store, "curves").loss) <= set(read(target, "curves").loss)
    before = snapshot(target)
    assert snapshot(merged(target, *stores)) == before


@pytest.mark.parametrize("seed", range(2))
def test_the_order_of_collecting_never_matters(tmp_path, seed):
    play_orders(tmp_path, seed)


def test_every_command_works_on_s3(aws, tmp_path, capsys, monkeypatch):
    blank_figures(monkeypatch)
    uri = "s3://lab/a study"
    one = sets(depth=2, whiten="none", labels="real", amplify="none", members=12, **TINY)
    status, output, errors = call(capsys, "run", "loc", "--inline", "--store", uri, *one)
    assert status == 0, errors
    assert output.endswith(f"Report: {uri}/report/index.html\n")
    assert "12 stored, 0 to train" in call(capsys, "run", "loc", "--store", uri, *one)[1]
    assert len(pd.read_parquet("lab/a study/curves", filesystem=s3_filesystem())) == 12 * 6

    with ui(uri) as address:
        (run,) = runs(address).values()
        client(address).set_tag(run.info.run_id, "note", "mine")
        shown = re.search(r'src="([^"]*)"', run.data.tags["mlflow.note.content"])[1]
        assert png_in(urllib.request.urlopen(f"{address}/{shown}").read()) == b"PNG"

    shutil.rmtree(tmp_path / "cache")  # As on a new machine, which gets the notes and the figures.
    sync(store := Store(uri))
    (run,) = runs(Backend.of(store).uri).values()
    assert run.data.tags["note"] == "mine" and list(
        store.mlflow_folder().rglob("*-consistency.svg")
    )

    s3 = boto3.client("s3")
    key = s3.list_objects_v2(Bucket="lab", Prefix="a study/predictions/")["Contents"][-1]["Key"]
    s3.put_object(Bucket="lab", Key=key, Body=b"PAR1")
    assert f"Damaged: s3://lab/{key}" in call(capsys, "status", uri)[1]
    assert fill(uri, "loc", members=12, **TINY)[1][0].members == (10, 11)
    assert call(capsys, "report", uri)[0] == 0

    assert call(capsys, "collect", uri, "s3://lab/copy")[0] == 0
    assert call(capsys, "collect", "s3://lab/copy", tmp_path / "here")[0] == 0
    fill(tmp_path / "whole", members=12, **TINY)
    assert_same_results(tmp_path / "here", tmp_path / "whole")


def s3_filesystem():
    return fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1")


@pytest.mark.parametrize(
    ("uri", "message"),
    [("s3://absent/x", "NoSuchBucket"), ("s3://", "s3://BUCKET"), ("s3://lab/empty", "no store")],
)
def test_a_bad_bucket(aws, capsys, uri, message):
    status, _, errors = call(capsys, "status", uri)
    assert status == 2 and message in errors
