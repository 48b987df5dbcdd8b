"""Each key of a Recorder's config is a column and an axis."""

import itertools

import pyarrow as pa
import pyarrow.parquet as pq
from torch import nn

import damage
from helpers import read
from pcbias import Data, Recorder, Results
from pcbias._conditions.condition import Condition
from pcbias._store.store import Store
from pcbias.analysis._tables.study import find_studies

FIXED = {"betas": (0.9, 0.99), "clip": None, "ema": True, "lr": 1e-5, "tag": "007"}


def test_pairs_differ_in_one_key_in_a_new_store_and_in_an_old_one(tmp_path):
    for optimizer, loss in itertools.product(["muon", "sgd"], ["ce", "smooth"]):
        damage.record(tmp_path, 0, config={"optimizer": optimizer, "loss": loss} | FIXED)
    stored, new = read(tmp_path, "conditions"), Results(tmp_path).table("conditions")
    for row in stored.itertuples():  # An id hashes the whole label, as it always has.
        assert "[betas=(0.9, 0.99),clip=None,ema=true,loss=" in row.model
        assert row.condition == Condition(model=row.model, epochs=2).identity(row.data_id)
    assert list(new.columns[1:3]) == ["config.loss", "config.optimizer"]
    fixed = new[[f"config.{key}" for key in FIXED]].drop_duplicates()
    assert fixed.to_numpy().tolist() == [["(0.9, 0.99)", "None", True, 1e-5, "007"]]

    for path in (tmp_path / "conditions").iterdir():  # As an earlier release wrote them.
        row = pq.read_table(path)
        old = row.drop_columns([name for name in row.column_names if "." in name])
        pq.write_table(pa.table(old).replace_schema_metadata(), path)
    (tmp_path / "format.json").write_text('{"format": 2}')
    assert Results(tmp_path).table("conditions").equals(new)
    (study,) = find_studies(Store(str(tmp_path)))
    assert {(study.name(p.baseline), study.name(p.condition)) for p in study.pairs} == {
        (f"config.loss={a} config.optimizer={b}", f"config.loss={c} config.optimizer={d}")
        for a, b, c, d in [
            ("ce", "muon", "smooth", "muon"),
            ("ce", "sgd", "smooth", "sgd"),
            ("ce", "muon", "ce", "sgd"),
            ("smooth", "muon", "smooth", "sgd"),
        ]
    }
    assert len(Results(tmp_path).table("members", **{"config.loss": "ce"})) == 2
    assert len(Results(tmp_path).table("members", model=stored.model[0])) == 1
    Store(str(tmp_path), create=True)
    assert read(tmp_path, "conditions")[stored.columns].equals(stored)


def test_a_key_that_changes_the_layers_or_that_one_loop_lacks_makes_a_pair(tmp_path):
    for config in ({"width": 2}, {"width": 3}, {"width": 2, "smoothing": 0.1}):
        for _ in range(2):
            model = nn.Sequential(nn.Linear(3, config["width"]), nn.Linear(config["width"], 2))
            data = Data((damage.X, damage.Y))
            Recorder(model, data, name="mine", epochs=1, config=config, store=tmp_path).record()
    (study,) = find_studies(Store(str(tmp_path)))
    plain = "config.smoothing=unset config.width=2"
    assert {(p.axis, study.name(p.baseline)) for p in study.pairs} == {
        ("config.width", plain),
        ("config.smoothing", plain),
    }
    assert len(Results(tmp_path).table("effects")) == 2 and len(Results(tmp_path).table("findings"))
