"""Stores that a release wrote open whole. The archives are never to be rewritten."""

import json
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import boto3
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from matplotlib.figure import Figure

import released
import released_0_2
import released_0_3
from helpers import BLANK_FIGURES, ROOT, member_tables, python, read, run, snapshot, without_figures
from pcbias import Data, Grid, Results, Sweep
from pcbias._cli.main import main
from pcbias._data.selection import hold_out
from pcbias.analysis import scores

HERE = Path(__file__).parent
SWEEPS = released.STORED


def unpacked(folder, archive="d088eeb.zip"):
    shutil.unpack_archive(HERE / archive, folder)
    return folder


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    store = unpacked(tmp_path_factory.mktemp("released"))
    # Each figure is built from the store. Only turning it into pixels, which is slow, is left out.
    with mock.patch.object(Figure, "savefig", lambda self, file, **_: file.write(b"A figure")):
        status, output = released.printed(main, "report", store, "--all-figures")
    assert status == 0
    return store, output


@pytest.mark.parametrize("sweep", SWEEPS, ids=lambda sweep: sweep.name)
def test_nothing_is_left_to_train(sweep, tmp_path):
    status, output = released.printed(sweep.main, "--store", unpacked(tmp_path), "--dry-run")
    assert status == 0 and " 0 to train" in output


def test_a_network_under_an_earlier_hash_is_reported_and_not_added_to(reported):
    store, output = reported
    assert "Sweep own" in output and list(Results(store, sweep="own").table("loc").members) == [
        4,
        4,
    ]
    assert "0 stored" in released.printed(released.OWN.main, "--store", store, "--dry-run")[1]


def assert_as_released(found, expected):
    """Apart from the two scores whose rules have changed. `forgetting` can only have risen."""
    same = [name for name in expected if not name.startswith(("forgetting", "flagged"))]
    pd.testing.assert_frame_equal(found[same], expected[same])
    if "forgetting" in expected:
        assert not (found.forgetting < expected.forgetting).any()


def test_the_scores_are_the_same(tmp_path):
    expected = read(unpacked(tmp_path), "expected/scores.parquet")
    assert_as_released(scores(tmp_path), expected)


def test_the_report_has_the_same_numbers_and_figures(reported):
    store, _ = reported
    for path in (store / "expected").glob("*.parquet"):
        # The central condition, whose scores are correlated, is no longer a weak one.
        if path.stem not in ("scores", "findings", "series", "score_correlations"):
            expected = pd.read_parquet(path)
            found = read(store, f"report/{path.name}")
            if path.stem == "effects":  # A dense network now pairs with a convolutional one too.
                found = found.query("model != 'linear-stvgg'").reset_index(drop=True)
            pd.testing.assert_frame_equal(found[expected.columns], expected)
    for name, keys in (("findings", ["sweep"]), ("series", ["condition", "name", "step"])):
        expected, found = (read(store, f"{side}/{name}.parquet") for side in ("expected", "report"))
        assert set(expected[keys].itertuples(False)) <= set(found[keys].itertuples(False))
    drawn = (store / "expected/figures.txt").read_text().split()
    assert drawn and all((store / "report" / name).exists() for name in drawn)


def test_reading_changes_no_table(reported, tmp_path):
    assert snapshot(unpacked(tmp_path)).items() <= snapshot(reported[0]).items()


def test_the_first_store_of_format_1(tmp_path):
    pixels = np.arange(20 * 4).reshape(20, 2, 2) ** 2 % 17
    # That release's split, which has copies on both sides, so a drawn one now differs.
    test = hold_out(labels := np.arange(20) % 2)
    data = Data((pixels[~test], labels[~test]), test=(pixels[test], labels[test]))
    small = {"dataset": data, "width": 3, "epochs": 2, "members": 2}
    grids = [
        Grid(**small, model=["linear", "mlp"], loss="squared"),
        Grid(**small, amplify="top"),
        Grid(model="diagonal", steps=2, members=2),
    ]
    sweep = Sweep("format-1", quick=grids, measure=released.STORED[0].measure)
    store = unpacked(tmp_path, "format-1.zip")
    assert "8 stored, 0 to train" in released.printed(sweep.main, "--store", store, "--dry-run")[1]
    assert "Damaged" not in released.printed(main, "status", store)[1]
    assert len(scores(store)) == 3 * 20


def test_the_first_store_of_format_2(tmp_path):
    store = unpacked(tmp_path, "0.2.0.zip")
    assert "Damaged" not in released.printed(main, "status", store)[1]
    for name, found in released_0_2.tables(store).items():
        expected = read(store, f"expected/{name}.parquet")
        assert len(expected), name
        assert_as_released(found, expected)


def test_the_store_of_release_0_3(tmp_path):
    store = unpacked(tmp_path / "old", "0.3.0.zip")
    assert "Damaged" not in released.printed(main, "status", store)[1]
    for name, found in released_0_3.tables(store).items():
        expected = read(store, f"expected/{name}.parquet")
        assert len(expected), name
        pd.testing.assert_frame_equal(found[expected.columns], expected)
    for sweep in released_0_3.STORED:
        assert not run(store, sweep)[1]
        run(tmp_path / "new", sweep)
    # Muon orthogonalises in bfloat16, which rounds differently from one processor to another.
    losses = read(tmp_path / "new", "curves").merge(
        read(store, "curves"), on=["condition", "member", "epoch", "split"]
    )
    assert len(losses) == len(read(tmp_path / "new", "curves"))
    np.testing.assert_allclose(losses.loss_x, losses.loss_y, rtol=1e-2)


@pytest.mark.parametrize("archive", ["d088eeb.zip", "0.2.0.zip"])
def test_a_read_only_bucket_opens_whole_and_a_writable_one_is_upgraded(aws, tmp_path, archive):
    folder, s3, bucket = unpacked(tmp_path / "old", archive), boto3.client("s3"), archive[:3] + "x"
    s3.create_bucket(Bucket=bucket)
    for path, content in snapshot(folder).items():
        s3.put_object(Bucket=bucket, Key=f"old/{path}", Body=content)
    writes = {"Effect": "Deny", "Principal": "*", "Action": ["s3:PutObject", "s3:DeleteObject"]}
    policy = {
        "Version": "2012-10-17",
        "Statement": [writes | {"Resource": f"arn:aws:s3:::{bucket}/*"}],
    }
    s3.put_bucket_policy(Bucket=bucket, Policy=json.dumps(policy))
    uri = f"s3://{bucket}/old"
    with warnings.catch_warnings(action="error", category=UserWarning):  # It checks every file.
        assert_as_released(scores(uri), read(folder, "expected/scores.parquet"))

    s3.delete_bucket_policy(Bucket=bucket)
    released.record(uri, 1)
    for path in folder.glob("conditions/*"):
        stored = s3.get_object(Bucket=bucket, Key=f"old/conditions/{path.name}")["Body"].read()
        assert "test_copies" in pq.read_schema(pa.BufferReader(stored)).names
    before, after = read(folder, "members"), Results(uri).table("members")
    assert len(after) == len(before) + 1
    assert set(before.condition) == set(after.condition) and set(before.seconds) < set(
        after.seconds
    )


def test_read_only_folders_are_read_reported_on_and_collected(tmp_path):
    archives = {"first": "format-1.zip", "second": "0.2.0.zip"}
    stores = [unpacked(tmp_path / "old" / name, archive) for name, archive in archives.items()]
    before = snapshot(old := tmp_path / "old")
    # Root may write anywhere, unless it is in a user namespace in which it is nobody.
    drop = ["unshare", "--user"] if os.geteuid() == 0 else []
    if drop and subprocess.run([*drop, "true"], capture_output=True).returncode:
        pytest.skip("root needs a user namespace to be refused a write")
    program = """
import contextlib, pcbias
from pcbias._cli.main import main
print([len(pcbias.Results(f"old/{name}").table("loc")) for name in ("first", "second")])
for command in ("report old/first", "collect old/first first", "collect old/second second"):
    with contextlib.suppress(SystemExit):
        main(command.split())
"""
    subprocess.run(["chmod", "-R", "a-w", old], check=True)
    try:
        environment = os.environ | {"PCBIAS_CACHE": str(tmp_path / "cache")}
        command = [*drop, sys.executable, "-c", BLANK_FIGURES + program]
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
    finally:
        subprocess.run(["chmod", "-R", "u+w", old], check=True)
    rows = [6, len(read(stores[1], "expected/loc.parquet"))]
    assert not result.stderr and result.stdout.startswith(str(rows)) and snapshot(old) == before
    (page,) = (tmp_path / "cache").rglob("index.html")
    assert f"Report: {page}" in result.stdout
    for store in stores:
        pd.testing.assert_frame_equal(scores(tmp_path / store.name), scores(store))


def test_only_changed_conditions_are_trained_again_and_they_never_pool(tmp_path):
    """Under `holdout` each member has 12 rows, which batches of 8 don't divide."""
    before = read(store := unpacked(tmp_path, "0.2.0.zip"), "members")
    (block,) = (block for sweep in released_0_2.STORED for block in run(store, sweep)[1])
    assert block.ensemble.condition.holdout and block.ensemble.id not in set(before.condition)
    after = read(store, "members")
    old = after[after.condition != block.ensemble.id].reset_index(drop=True)
    pd.testing.assert_frame_equal(old, before)
    results = Results(store)
    held = results.table("loc", split="train", holdout=0.5)
    assert list(held.members) == [4, 4]
    assert "An earlier release trained 1 condition" in " ".join(results.table("findings").lead)
    pairs = results.table("correlations")
    assert not (
        pairs.condition_a.isin(held.condition) & pairs.condition_b.isin(held.condition)
    ).any()


def test_the_same_sweeps_train_the_same_members_as_the_release_did(tmp_path):
    """To rounding, which can turn a near tie. So counts of correct answers are left out."""
    old = unpacked(tmp_path / "old")
    for sweep in SWEEPS:
        run(tmp_path / "new", sweep)
    counts = {"predictions", "early_predictions", "penultimate", "projections"}
    tables = member_tables(tmp_path / "new") - counts
    for table in sorted({*tables, "forecast_pcs", "forecasts"}):
        new = pq.read_table(tmp_path / "new" / table)
        before = pq.read_table(
            old / table, filters=pc.field("condition").isin(pc.unique(new["condition"]))
        )
        assert before.schema == new.schema and len(before) == len(new)
        for name in {*new.column_names} - {"accessibility", "accuracy", "epochs_to_converge"}:
            a, b = (flat(side[name]) for side in (before, new))
            if a.dtype.kind == "f":
                np.testing.assert_allclose(b, a, rtol=2e-3, atol=2e-4, err_msg=f"{table}.{name}")
            else:
                np.testing.assert_array_equal(b, a)


def flat(column):
    while pa.types.is_list(column.type):
        column = pc.list_flatten(column)
    return column.to_numpy()


def test_a_run_upgrades_the_store_and_trains_nothing(tmp_path):
    expected = read(unpacked(tmp_path), "expected/scores.parquet")
    assert not any(run(tmp_path, sweep)[1] for sweep in SWEEPS)
    assert "transform" in read(tmp_path, "conditions")
    assert_as_released(scores(tmp_path), expected)


@pytest.mark.parametrize(
    ("script", "shown"), [("loc", "Sweep everything"), ("random_labels", "fig8")]
)
def test_an_analysis_script_prints_its_own_experiment(reported, script, shown):
    result = python("-c", without_figures(ROOT / f"analysis/{script}.py"), reported[0])
    assert result.returncode == 0 and shown in result.stdout and "lda-balance" not in result.stdout
