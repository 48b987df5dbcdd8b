"""A user's measurement sees the true network, changes nothing, and becomes a table."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import pcbias
from helpers import assert_same_results, images, member_tables, quickly, read, run
from pcbias import Data, Error, Grid, InputError, Results, Sweep
from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.code import Captures
from pcbias._data.prepare import Preparer
from reference import noise, plain_loop

TOY = images(30, (1, 4, 4))
DATA = Data((TOY.x_train[:, 0], TOY.y_train), test=(TOY.x_test[:, 0], TOY.y_test))
TINY = {"dataset": DATA, "width": 4, "epochs": 3, "members": 3, "batch_size": 8, "lr": 0.05}


def dropping(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(16, classes))


def sweep(*measure, **settings):
    return Sweep("s", quick=Grid(**TINY | settings), measure=measure)


@pcbias.measurement
def logits(snapshot):
    return snapshot.network(snapshot.x_train)


@pytest.mark.parametrize(
    "settings",
    [
        {"width": 5, "depth": 3, "bias": True},
        {"widths": "400x400", "weight_decay": 0.01},
        {"model": "mlp", "width": 5, "momentum": 0.9},
        {"model": "linear-stvgg"},
        {"model": "stvgg"},
    ],
)
def test_it_sees_the_network_of_a_plain_loop_and_survives_a_checkpoint(settings):
    common = {"filter_scale": 1 / 16, "epochs": 2, "batch_size": 8, "precision": "float64"}
    c = Condition.of(**common, lr=0.01, **settings)
    data, measured = noise(c), [logits.resolve(Captures())]
    stopped, resumed = (c.part("model").trainer(c, data, [3, 4], "cpu", measured) for _ in range(2))
    resumed.restore(next(stopped.checkpoint() for _ in stopped if stopped.between_epochs))
    list(resumed)
    rows = resumed.results().tables[measured[0].name].to_pylist()
    assert [(row["member"], row["epoch"], row["step"]) for row in rows] == [
        (member, epoch, 3 * epoch) for member in (3, 4) for epoch in range(3)
    ]
    np.testing.assert_allclose([r["value"] for r in rows[3:]], plain_loop(c, data, 4), atol=1e-9)


def test_nothing_that_it_does_changes_training(tmp_path):
    @pcbias.measurement
    def vandal(snapshot):
        for tensor in (*snapshot.network.parameters(), snapshot.x_train, snapshot.y_train):
            tensor.data.zero_()
        snapshot.network.train()
        return torch.rand(()) + random.random() + np.random.random()

    for name, measure in (("with", [vandal]), ("again", [vandal]), ("without", [])):
        quickly(sweep(*measure, model=["linear", dropping]), tmp_path / name)
    assert read(tmp_path / "with", "accessibility").equals(
        read(tmp_path / "without", "accessibility")
    )
    assert_same_results(tmp_path / "with", tmp_path / "again", exact=True)


def test_rows_parameters_and_cadence(tmp_path):
    @pcbias.measurement(every=2, by="split")
    def share_above(snapshot, *, level):
        for split, x in (("train", snapshot.x_train), ("test", snapshot.x_test)):
            yield {"split": split, "share": (x > level).float().mean(), "loss": len(x)}

    results = quickly(sweep(share_above(level=[0, 1.5])), tmp_path)
    table = results.table("share_above", member=1, split="test")
    assert list(zip(table.epoch, table.level, strict=True)) == [
        (e, v) for e in (0, 2, 3) for v in (0, 1.5)
    ]
    x = Preparer(TOY).prepare(Condition()).x_test
    assert list(table.share) == pytest.approx([(x > 0).mean(), (x > 1.5).mean()] * 3)
    assert set(table.loss) == {10.0} and set(table.loss_setting) == {"cross-entropy"}
    curve = results.table("series", name="share_above/share/level_1.5/split_test")
    assert list(curve.step) == [0, 2, 3] and list(curve.value) == pytest.approx(
        [(x > 1.5).mean()] * 3
    )


def constant(value, **options):
    return pcbias.measurement(every="last", **options)(lambda snapshot: value)


def test_an_edit_gives_a_new_table_and_leaves_the_rest(tmp_path):
    run(tmp_path, sweep(constant(1)))
    before = read(tmp_path, "curves")
    assert not run(tmp_path, sweep(constant(1)))[1] and run(tmp_path, sweep(constant(2)))[1]
    assert read(tmp_path, "curves").equals(before)
    versions = [name for name in member_tables(tmp_path) if "@" in name]
    assert sorted(Results(tmp_path).table(name).value.sum() for name in versions) == [3, 6]
    assert list(Results(tmp_path).table("lambda").value) == [2, 2, 2]
    assert run(tmp_path, sweep(constant(3, version=1)))[1]
    assert not run(tmp_path, sweep(constant(4, version=1)))[1]


def test_a_member_that_diverged_is_not_measured(tmp_path):
    @pcbias.measurement
    def top(snapshot):
        return torch.linalg.svdvals(snapshot.network[1].weight)[0]  # It raises on NaN.

    assert set(quickly(sweep(top, lr=[0.01, 1e30]), tmp_path).table("top").lr) == {0.01}


def test_an_experiment_reads_each_members_own_values_in_one_order_or_is_refused(tmp_path):
    @pcbias.measurement(every="last", by="key")
    def uneven(snapshot):
        m = snapshot.member
        for key in ["a", "b", f"own{m}"][:: -1 if m else 1]:
            yield {"key": key, "value": 10 * m + ord(key[0]), "array": np.zeros([2, 1, 3][m])}

    found = []

    @pcbias.experiment(measure=[uneven])
    def look(evidence):
        found.extend(evidence.ensembles())
        yield from ()

    quickly(Sweep("s", quick=Grid(**TINY), analysis=look), tmp_path)
    values = found[0].read("uneven", "value", key=["a", "b"])
    assert values.tolist() == [[97, 98], [107, 108], [117, 118]]
    with pytest.raises(InputError, match="different values of epoch or key"):
        found[0].read("uneven", "value")
    with pytest.raises(InputError, match="differ in length"):
        found[0].read("uneven", "array", key="a")


def broken(snapshot):
    return snapshot.network.head


LINE = broken.__code__.co_firstlineno + 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            broken,
            rf"measurement broken failed in broken .*line {LINE}\): AttributeError",
        ),
        (lambda snapshot: None, "returns nothing"),
        (lambda snapshot: {"epoch": 1}, "can't name a column 'epoch'"),
        (lambda snapshot: {"net": snapshot.condition}, "must hold a number"),
        (lambda snapshot: [{"a": 1}, {"a": 2}], "nothing tells apart"),
    ],
)
def test_a_faulty_measurement_is_named_before_anything_is_trained(function, message, tmp_path):
    with pytest.raises(InputError, match=message):
        quickly(sweep(pcbias.measurement(function)), tmp_path)
    assert not (tmp_path / "members").exists()


def test_a_later_fault_costs_only_its_own_members(tmp_path):
    @pcbias.measurement
    def late(snapshot):
        return 1 / (snapshot.epoch - 2 + 10 * snapshot.condition.seed)

    with (
        pytest.warns(match="Members failed"),
        pytest.raises(Error, match=r"3 members .*late .*line") as caught,
    ):
        quickly(sweep(late, seed=[0, 2]), tmp_path)
    assert isinstance(caught.value.__cause__.__cause__, ZeroDivisionError)
    assert list(Results(tmp_path).table("members", state="done").seed) == [2, 2, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sweep(broken), "@pcbias.measurement"),
        (lambda: pcbias.measurement(every=0)(broken), "every"),
        (lambda: pcbias.measurement(by="epoch")(broken), "pcbias adds that column"),
    ],
)
def test_a_bad_declaration_of_a_measurement(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_measurement_that_suits_no_condition_says_so(tmp_path):
    with pytest.warns(match="penultimate suits none"):
        quickly(sweep("penultimate", members=4), tmp_path)
