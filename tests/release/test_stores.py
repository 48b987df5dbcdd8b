"""Stores that a release wrote open whole. The archives are never to be rewritten."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import released
import released_0_2
from helpers import ROOT, member_tables, read, run, snapshot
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
    status, output = released.printed(main, "report", store)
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
            pd.testing.assert_frame_equal(
                read(store, f"report/{path.name}")[expected.columns], expected
            )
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
    tables = member_tables(tmp_path / "new") - {"predictions", "penultimate", "projections"}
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
    command = [sys.executable, ROOT / f"analysis/{script}.py", reported[0]]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert shown in output and "lda-balance" not in output
