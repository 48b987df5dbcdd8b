"""Every damaged, missing or foreign file is named, and spoils nothing else."""

import itertools
import math
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import damage
from helpers import ROOT, blank_figures, call, quickly, read, snapshot
from pcbias import Grid, Results, Sweep
from pcbias._mlflow.run_contents import reported_contents
from pcbias._store import parquet
from pcbias._store.store import Store
from pcbias.analysis._tables.study import find_studies


@pytest.fixture
def store(undisturbed, tmp_path):
    return shutil.copytree(undisturbed.whole, tmp_path / "store")


def flip(path):
    content = bytearray(path.read_bytes())
    content[20] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("seed", range(10))
def test_a_sequence_of_damage_ends_undisturbed_or_with_the_loss_named(undisturbed, tmp_path, seed):
    damage.play(undisturbed, tmp_path / "store", seed)


def test_an_undisturbed_store_has_no_fault(undisturbed):
    for store in (undisturbed.early, undisturbed.whole):
        assert not Store(str(store)).inventory(thorough=True).faults


def test_every_file_is_named_when_it_is_deleted_or_has_a_byte_flipped(store):
    tables = {path.parent.name: path for path in store.glob("*/*.parquet")}
    flip(run := tables.pop("runs"))  # Nothing refers to it, so it can't be missed.
    assert f"Damaged: {run}. " in damage.status_of(store)
    assert len(tables) == 13
    for table, path in tables.items():
        content = path.read_bytes()
        flip(path)
        assert f"Damaged: {path}. " in damage.status_of(store)
        path.unlink()
        assert f"Missing: {path.parent if table == 'sweeps' else path}. " in damage.status_of(store)
        path.write_bytes(content)


def test_no_flipped_bit_passes_for_a_sound_file(store):
    content = next(store.glob("sweeps/*")).read_bytes()
    assert parquet.is_intact(content)
    for place in range(len(content)):
        flipped = bytearray(content)
        flipped[place] ^= 1 << place % 8
        if parquet.is_intact(bytes(flipped)) is not False:  # The footer's length leads to the seal.
            assert len(content) - 8 <= place < len(content) - 4
            (store / "sweeps/x.parquet").write_bytes(flipped)
            assert not Store(str(store)).files.is_sound("sweeps/x.parquet")


@pytest.mark.parametrize("table", ["conditions", "accessibility"])
def test_readers_warn_of_a_flipped_byte_and_give_the_rest(undisturbed, store, table):
    flip(path := min(store.glob(f"{table}/{undisturbed.trained}*")))
    left = {undisturbed.recorded: 5} | ({undisturbed.trained: 2} if table != "conditions" else {})
    with pytest.warns(UserWarning, match=path.name):
        assert dict(Results(store).scores().groupby("condition").members.max()) == left
    with pytest.warns(UserWarning, match=path.name):
        assert (
            dict(Results(store).table("accessibility").groupby("condition").member.nunique())
            == left
        )


def test_a_datasets_lost_examples_spoil_neither_the_loc_nor_other_data(undisturbed, store):
    before = Results(store).table("loc")
    data_id = Store(str(store)).conditions()[undisturbed.recorded]["data_id"]
    (store / f"examples/{data_id}.parquet").unlink()
    with pytest.warns(UserWarning, match="examples"):
        pd.testing.assert_frame_equal(Results(store).table("loc"), before)
        assert set(Results(store).scores().condition) == {undisturbed.trained}


def test_stray_files_are_named_and_kept_and_double_nothing(store, tmp_path, capsys):
    scores, counts = Results(store).scores(), damage.status_of(store)
    strays = [store / "conditions/mine.parquet", store / "members/.ipynb_checkpoints"]
    pq.write_table(pa.table({"a": [1]}), strays[0])
    strays[1].mkdir()
    for path, mark in itertools.product(list(store.glob("*/*.parquet")), (" (1)", ".conflict")):
        strays.append(shutil.copy(path, path.with_stem(path.stem + mark)))
    said = damage.status_of(store)
    assert said.startswith(counts) and all(f"Foreign: {path}" in said for path in strays)
    pd.testing.assert_frame_equal(Results(store).scores(), scores)
    before = snapshot(store)
    damage.train(store)
    assert snapshot(store) == before
    assert call(capsys, "collect", store, tmp_path / "copy")[0] == 0
    assert damage.status_of(tmp_path / "copy") == counts


def test_tables_that_were_copied_without_the_marker_are_read(undisturbed, store):
    (store / "format.json").unlink()
    assert f"Missing: {store}/format.json. " in damage.status_of(store)
    pd.testing.assert_frame_equal(Results(store).scores(), Results(undisturbed.whole).scores())
    damage.train(store)
    assert snapshot(store) == snapshot(undisturbed.whole)


def test_a_quick_status_reads_sizes_alone(undisturbed, store, capsys):
    flipped, cut = sorted(store.glob(f"curves/{undisturbed.trained}*"))
    flip(flipped)
    cut.write_bytes(b"PAR1")
    said = call(capsys, "status", store, "--quick")[1]
    assert f"Damaged: {cut}. It held members 10-11. Running" in said and flipped.name not in said


def test_the_spectra_of_another_standardisation_are_the_stores_own(tmp_path):
    grid = Grid(standardise="global", width=2, epochs=1, members=1)
    quickly(Sweep("global", quick=grid), tmp_path, subsample=50)
    assert not Store(str(tmp_path)).inventory().faults
    (path := next(tmp_path.glob("spectra/*-centred-global.parquet"))).unlink()
    assert f"Missing: {path}. " in damage.status_of(tmp_path)


def test_a_damaged_checkpoint_is_named(undisturbed, store):
    opened = Store(str(store))
    opened.checkpoints().save(undisturbed.trained, [0], [], b"A block's state")
    assert not opened.inventory(thorough=True).faults
    flip(path := next(store.glob("checkpoints/*")))
    assert f"Damaged: {path}. " in damage.status_of(store)


def test_a_file_of_the_first_release_is_checked_by_its_pages(tmp_path):
    shutil.unpack_archive(ROOT / "tests/release/d088eeb.zip", tmp_path)
    assert not Store(str(tmp_path)).inventory(thorough=True).faults
    path = min(tmp_path.glob("accessibility/*"))
    content = bytearray(path.read_bytes())
    chunk = pq.read_metadata(path).row_group(0).column(6)
    content[chunk.data_page_offset + chunk.total_compressed_size - 1] ^= 1
    path.write_bytes(content)
    assert f"Damaged: {path}. " in damage.status_of(tmp_path)


def test_nan_or_infinity_among_old_settings_stops_no_command(tmp_path, capsys, monkeypatch):
    blank_figures(monkeypatch)
    shutil.unpack_archive(ROOT / "tests/release/format-1.zip", old := tmp_path / "old")
    for path in old.glob("conditions/*"):
        rows = pq.read_table(path)
        (row,) = rows.to_pylist()
        if row["amplify"] == "top":
            row |= {"amplified_variance": math.nan, "amplify_strength": math.inf, "lr": math.nan}
            pq.write_table(pa.Table.from_pylist([row], rows.schema), path)
    for arguments in (["status"], ["report"], ["scores", "--out", tmp_path / "scores.csv"]):
        assert call(capsys, arguments[0], old, *arguments[1:])[0] == 0
    opened = Store(str(old))
    assert len({each.stamp for each in reported_contents(opened, find_studies(opened))}) > 1
    assert call(capsys, "collect", old, tmp_path / "new")[0] == 0
    damage.train(old)
    assert math.inf in list(read(old, "conditions").amplify_strength)
    assert math.inf in list(Results(old).table("conditions").amplify_strength)
