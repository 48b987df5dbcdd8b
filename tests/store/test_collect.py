"""Merging stores, and stores on S3."""

import os
import shutil
import urllib.request

import boto3
import pandas as pd
import pytest
from pyarrow import fs

from helpers import assert_same_results, call, fill, pcbias, read, sets, snapshot
from mlflow_runs import runs, ui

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


def test_every_command_works_on_s3(aws, tmp_path, capsys):
    uri = "s3://lab/a study"
    one = sets(depth=2, whiten="none", labels="real", amplify="none", members=12, **TINY)
    result = pcbias("run", "loc", "--store", uri, *one, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.endswith(f"Report: {uri}/report/index.html\n")
    assert "12 stored, 0 to train" in call(capsys, "run", "loc", "--store", uri, *one)[1]
    assert len(pd.read_parquet("lab/a study/curves", filesystem=s3_filesystem())) == 12 * 6

    shutil.rmtree(tmp_path / "cache")  # MLflow's database is only a cache.
    with ui(uri) as address:
        (run,) = runs(address).values()
        url = f"{address}/get-artifact?run_uuid={run.info.run_id}&path=condition.png"
        assert urllib.request.urlopen(url).read().startswith(b"\x89PNG")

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
