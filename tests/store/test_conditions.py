"""A condition as a row of `conditions`, and back."""

import pytest
from torch import nn

import pcbias
from damage import X, Y
from helpers import quickly, read
from pcbias import Data, Grid, Sweep
from pcbias._store.collect import collect
from pcbias._store.conditions import condition_of
from pcbias._store.store import Store


@pcbias.loss(version=1)
def scaled(logits, labels, *, by=1):
    return by * nn.functional.cross_entropy(logits, labels, reduction="none")


@pcbias.network(version=1)
def net(shape, classes, *, hidden=2):
    return nn.Sequential(nn.Flatten(), nn.Linear(3, hidden), nn.Linear(hidden, classes))


@pytest.mark.filterwarnings("ignore")
def test_the_parameters_of_a_users_parts_give_the_same_id_after_collecting(tmp_path):
    parts = {"model": ["linear", net(hidden=3)], "loss": ["squared", scaled(by=[2, 0.5])]}
    grid = Grid(dataset=Data((X, Y)), width=2, epochs=1, members=1, **parts)
    quickly(Sweep("s", quick=grid), tmp_path / "a")
    collect(Store(str(tmp_path / "a")), copy := Store(str(tmp_path / "b"), create=True))
    rows = copy.conditions()
    assert len(rows) == 6
    assert all(condition_of(row).identity(row["data_id"]) == id for id, row in rows.items())
    found = read(tmp_path / "b", "conditions")
    assert sorted(found["scaled.by"].dropna()) == [0.5, 0.5, 2, 2]
    assert list(found["net.hidden"].dropna()) == [3] * 3
    assert not copy.inventory(thorough=True).faults
