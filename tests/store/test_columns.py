"""A user's measurement whose columns differ by condition."""

import contextlib
import json
from unittest import mock

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pcbias
from damage import X, Y
from helpers import quickly
from pcbias import Data, Grid, Sweep
from pcbias._store.files import Folder
from pcbias._store.schemas import BlockResults
from pcbias._store.store import Store

TABLE = "mine@1"
COLUMNS = {  # By condition. The second is the first file, and the rest change a type or add one.
    "b" * 16: {"both": 1.5, "layer": 1, "b": 2.0, "empty": None, "shape": [1.0, 2.0]},
    "a" * 16: {"a": 3.0, "both": 2.5},
    "c" * 16: {"layer": "last", "empty": 4.0, ".95": 0.5},
    "d" * 16: {"shape": [[3.0], [4.0]], "d": 5.0},
}


def commit(store, id, member=0, metadata=None):
    asked = {"condition": id, "members": 2, "measurements": [TABLE], "analysis": "loc"}
    store.add_sweep("s", [asked])
    table = pa.Table.from_pylist([{"condition": id, "member": member} | COLUMNS[id]])
    if metadata:
        table = table.cast(pa.schema(field.with_metadata(metadata) for field in table.schema))
    store.commit(BlockResults.of(id, [member], {}, {TABLE: table}, 1.0, {}))


def check_own_rows(store, ids):
    inventory = store.inventory(thorough=True)
    assert not [fault for fault in inventory.faults if fault.path.startswith((TABLE, "members"))]
    for id in ids:
        (rows,) = store.read_members(TABLE, id, members := inventory.measured(id, [TABLE]))
        expected = [{"condition": id, "member": member} | COLUMNS[id] for member in members]
        assert members and repr(rows.to_pylist()) == repr(expected)


def test_pandas_gets_every_column_after_each_commit(tmp_path):
    store, seen = Store(str(tmp_path), create=True), {}
    for id, member in zip([*COLUMNS][:3] * 2, [0, 0, 0, 1, 1, 1], strict=True):
        commit(store, id, member)
        seen[id] = {key for key, value in COLUMNS[id].items() if value is not None}
        found = pd.read_parquet(tmp_path / TABLE).groupby("condition").count()
        assert all(found.loc[id, [*keys]].all() for id, keys in seen.items())
    check_own_rows(store, seen)


@pytest.mark.parametrize("writes", [1, 2, 99])
def test_aligned_files_have_one_schema_and_keep_their_own_even_after_a_kill(tmp_path, writes):
    store, replace = Store(str(tmp_path), create=True), Folder._replace
    for id in COLUMNS:
        commit(store, id)
    allowed = iter(range(writes))

    def dying(*arguments):
        next(allowed)
        replace(*arguments)

    with mock.patch.object(Folder, "_replace", dying), contextlib.suppress(StopIteration):
        store.unify_columns([TABLE])
    check_own_rows(store, COLUMNS)
    store.unify_columns([TABLE])
    check_own_rows(store, COLUMNS)
    files = sorted((tmp_path / TABLE).iterdir())
    found = pa.concat_tables(pq.ParquetFile(file).read() for file in files).to_pydict()
    assert found["layer"] == [None, "1", "last", None] and found["d"] == [None, None, None, 5]
    assert [json.loads(text) for text in found["shape"] if text] == [[1, 2], [[3], [4]]]


@pytest.mark.filterwarnings("ignore")
def test_a_sweep_leaves_them_aligned_and_reads_only_its_own(tmp_path):
    @pcbias.measurement(every="last")
    def sizes(snapshot):
        return {f"width {snapshot.condition.width}": snapshot.condition.width}

    def run(name, width):
        grid = Grid(dataset=Data((X, Y)), width=width, epochs=1, members=1)
        return quickly(Sweep(name, quick=grid, measure=[sizes]), tmp_path)

    first, _ = run("first", 2), run("second", [3, 4])
    found = pa.concat_tables(pq.ParquetFile(file).read() for file in tmp_path.glob("sizes@*/*"))
    assert [found[f"width {w}"].drop_null().to_pylist() for w in (2, 3, 4)] == [[2], [3], [4]]
    assert [key for key in first.table("sizes") if key.startswith("width ")] == ["width 2"]


def test_a_columns_metadata_outlasts_a_change_of_its_type(tmp_path):
    store, meaning = Store(str(tmp_path), create=True), {b"description": b"A layer."}
    for id in ("b" * 16, "c" * 16):
        commit(store, id, metadata=meaning)
    store.unify_columns([TABLE])
    stored = [pq.read_schema(file).field("layer") for file in (tmp_path / TABLE).iterdir()]
    assert [(field.type, field.metadata) for field in stored] == [(pa.string(), meaning)] * 2
    (own,) = store.read_members(TABLE, "b" * 16, [0])
    assert own.field("layer").type == pa.int64() and own.field("layer").metadata == meaning
