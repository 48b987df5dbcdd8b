"""Recorded members can't be recomputed, so the store never deletes one."""

import dataclasses
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pandas as pd
import pyarrow.compute as pc
import pytest

import damage
from damage import LEARNING, SEEDS
from helpers import call, read, snapshot
from pcbias import Results
from pcbias._store.files import Folder
from pcbias._store.store import Store


@pytest.fixture
def store(undisturbed, tmp_path):
    return shutil.copytree(undisturbed.whole, tmp_path / "store")


def first_file(undisturbed, store, table):
    return store / f"{table}/{undisturbed.recorded}-00000-00009.parquet"


def another_run(undisturbed, n):
    """The first run, with other losses."""
    run = undisturbed.runs[0]
    curves = run.tables["curves"]
    curves = curves.set_column(curves.column_names.index("loss"), "loss", pc.add(curves["loss"], n))
    return dataclasses.replace(run, tables=run.tables | {"curves": curves})


def members(undisturbed, store):
    return sorted(Store(str(store)).inventory(thorough=True).members[undisturbed.recorded])


@pytest.mark.parametrize("table", ["members", "curves"])
def test_they_return_with_a_file_that_was_moved_aside(undisturbed, store, tmp_path, table):
    path = first_file(undisturbed, store, table)
    aside = path.rename(tmp_path / "aside")
    before = snapshot(store)
    with pytest.warns(UserWarning, match="members 0-2.*can't be recomputed"):
        damage.train(store)
    assert snapshot(store) == before
    added = Store(str(store)).commit_recorded(another_run(undisturbed, 1))
    aside.rename(path)
    assert members(undisturbed, store) == [*SEEDS, added.member]
    assert not Store(str(store)).inventory(thorough=True).faults


@pytest.mark.parametrize(("table", "zeros"), [("members", 0), ("predictions", 0), ("curves", 100)])
def test_those_of_a_damaged_file_can_be_recorded_again(undisturbed, store, table, zeros):
    path = first_file(undisturbed, store, table)
    path.write_bytes(rest := path.read_bytes()[:-100] + bytes(zeros))
    assert members(undisturbed, store) == [10, 11]
    for seed in SEEDS[:3]:
        damage.record(store, seed)
    pd.testing.assert_frame_equal(Results(store).scores(), Results(undisturbed.whole).scores())
    (kept,) = store.glob("set-aside/*")
    assert kept.read_bytes() == rest and f"Set aside: {kept}. " in damage.status_of(store)


def test_rows_that_another_run_replaces_are_kept_and_never_mixed_with_it(undisturbed, store):
    (path := first_file(undisturbed, store, "members")).unlink()
    Store(str(store)).commit_recorded(another_run(undisturbed, 1), 0)
    assert undisturbed.rows.keys() <= undisturbed.recorded_rows(store).keys()
    shutil.copy(first_file(undisturbed, undisturbed.whole, "members"), path)
    shutil.copy(
        first_file(undisturbed, undisturbed.whole, "accessibility"), store / "accessibility"
    )
    assert members(undisturbed, store) == [1, 2, 10, 11]
    assert f"{first_file(undisturbed, store, 'curves')}. It held member 0" in damage.status_of(
        store
    )


def test_members_whose_files_have_all_gone_are_named(undisturbed, store):
    for table in ("members", *LEARNING):
        first_file(undisturbed, store, table).unlink()
    path = first_file(undisturbed, store, "members")
    assert f"Missing: {path}. It held members 0-2" in damage.status_of(store)


@pytest.mark.parametrize("indexed", [True, False])
def test_a_run_is_stored_once_under_a_free_number(undisturbed, store, indexed):
    if not indexed:  # As the first release left it.
        shutil.rmtree(store / "index")
    add = Store(str(store)).commit_recorded
    assert add(undisturbed.runs[10]) == add(undisturbed.runs[10], 7) == (10, True)
    assert add(another_run(undisturbed, 1), 2) == (3, False)
    assert add(another_run(undisturbed, 2), 42) == (42, False)
    with ThreadPoolExecutor(4) as pool:
        runs = [another_run(undisturbed, n) for n in range(3, 10)] * 2
        list(pool.map(lambda run: Store(str(store)).commit_recorded(run), runs))
    assert members(undisturbed, store) == [*range(13), 42]
    curves = read(store, "curves").query("condition == @undisturbed.recorded")
    assert list(curves.groupby("member").size()) == [3] * 14


def test_adding_one_reads_as_many_files_however_many_there_are(undisturbed, store):
    counts = []
    for n in range(1, 32):
        with (
            mock.patch.object(Folder, "read", autospec=True, side_effect=Folder.read) as reads,
            mock.patch.object(Folder, "sizes", side_effect=AssertionError("listed a folder")),
        ):
            added = Store(str(store), create=True).commit_recorded(another_run(undisturbed, n))
        if added.member % 10 == 5:
            counts.append(sum(read.args[1].endswith(".parquet") for read in reads.call_args_list))
    assert len(counts) == 4 and len(set(counts)) == 1


def test_one_conditions_members_are_found_without_reading_anothers(undisturbed):
    store, id = Store(str(undisturbed.whole)), undisturbed.recorded
    with mock.patch.object(Folder, "read", autospec=True, side_effect=Folder.read) as reads:
        assert tuple(store.inventory_of([id]).members[id]) == SEEDS
    assert all(id in read.args[1] for read in reads.call_args_list)


def test_collect_restores_them_and_skips_a_run_that_has_another_number(undisturbed, store, capsys):
    first_file(undisturbed, store, "curves").write_bytes(b"")
    assert "Collected 3 new" in call(capsys, "collect", undisturbed.whole, store)[1]
    assert undisturbed.recorded_rows(store) == undisturbed.rows
    damage.record(other := store.with_name("other"), 1, member=7)
    status, output, _ = call(capsys, "collect", other, store)
    assert status == 0 and "1 recorded run already" in output
    assert tuple(members(undisturbed, store)) == SEEDS


def test_collect_keeps_a_run_whose_number_is_taken(undisturbed, store, capsys):
    for seed, member in ((20, 0), (21, 3)):
        damage.record(other := store.with_name("other"), seed, member=member)
    status, output, errors = call(capsys, "collect", other, store)
    assert (status, errors) == (0, "") and "Gave 1 recorded run the next free" in output
    moved = {rows: {0: 4, 3: 3}[m] for rows, m in undisturbed.recorded_rows(other).items()}
    assert undisturbed.recorded_rows(store) == undisturbed.rows | moved
