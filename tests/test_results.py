"""`Results` gives what is in the Parquet files, and leaves the store as it is."""

import dataclasses
import functools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from torch import nn

import pcbias
from helpers import images, quickly, read, snapshot
from pcbias import Data, Grid, InputError, Results, Sweep
from pcbias._store.schemas import DESCRIPTIONS
from pcbias.analysis import Table, loc_between_halves, scores
from pcbias.analysis._tables.derived import derived_tables

TOY = images(40, (1, 3, 3))
DATA = Data((TOY.x_train[:, 0], TOY.y_train), test=(TOY.x_test[:, 0], TOY.y_test), name="<toy>")
SMALL = {
    "dataset": DATA,
    "width": 3,
    "epochs": 3,
    "members": 4,
    "batch_size": 10,
    "loss": "squared",
}
MEASURE = ["convergence", "evolution", "forecast"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("results")
    quickly(Sweep("a", quick=Grid(**SMALL, depth=[1, 2], lr=[0.02, 1e30]), measure=MEASURE), path)
    quickly(Sweep("b", quick=Grid(**SMALL, lr=0.02, seed=[0, 1])), path)
    return path


def test_rows_are_joined_to_their_settings_with_those_that_vary_first(store):
    table = Results(store, sweep="a").table("curves", split="test")
    assert list(table.columns[:4]) == ["condition", "depth", "lr", "member"]
    stored = read(store, "curves").merge(
        read(store, "conditions"), on="condition", suffixes=("", "_setting")
    )
    keys = ["depth", "member", "epoch"]
    expected = stored.query("split == 'test' and seed == 0").sort_values(keys, ignore_index=True)
    assert set(table.pop("train_examples")) == set(read(store, "datasets").train)
    assert table.pop("dataset_label").nunique() == 1
    pd.testing.assert_frame_equal(table, expected[table.columns], check_dtype=False)
    assert set(table.loss_setting) == {"squared"} and "scatter" not in table


def test_convergence_has_a_row_for_each_pc(store):
    table = Results(store).table("convergence", depth=2, step=4)
    rows = read(store, "convergence").query("step == 4 and condition == @table.condition[0]")
    weights = np.array([np.stack(each) for each in rows.weights])
    assert list(table.pc) == list(range(1, 10)) and set(table.epoch) == {1}
    np.testing.assert_allclose(table.spread, np.sqrt(weights.var(0, ddof=1).mean(0)), rtol=1e-5)
    np.testing.assert_allclose(table.distance, np.stack(rows.distance).mean(0), rtol=1e-5)
    evolution = Results(store).table("evolution", depth=2, step=4, member=1, output=2)
    np.testing.assert_allclose(evolution.sort_values("pc").weights, weights[1, 2], atol=1e-5)


def test_predictions_have_a_row_for_each_example(store):
    where = {"sweep": "b", "seed": 1, "split": "train"}
    correct = Results(store).table("predictions", epoch=[1, 2, 3], **where)
    expected = Results(store).table("accessibility", **where).set_index(["member", "example"])
    np.testing.assert_allclose(
        correct.groupby(["member", "example"]).correct.mean(), expected.accessibility
    )
    loc = loc_between_halves(expected.accessibility.unstack())
    assert Results(store).table("loc", **where).r.item() == pytest.approx(loc.r)


def test_every_table_and_figure_can_be_had_and_nothing_is_written(store):
    before, results = snapshot(store), Results(store, sweep="a")
    for name in {*derived_tables(), *DESCRIPTIONS, "members"} - {
        "assessments",
        "samples",
        "claims",
        "series",
        "loc_forecasts",
        "kappa_forecasts",
        "order_account",
        *("texts", "groups", "draws", "group_curves", "pooled", "pooled_effects"),
    }:
        assert len(results.table(name)), name
    assert list(results.table("members", lr=1e30).state) == ["diverged"] * 8
    assert {"loc", "curves", "condition"} < set(results.table("figures").name)
    assert [ax.get_xlabel() for ax in results.figure("loc", lr=0.02).axes] == ["depth"]
    assert results.figure("prediction", depth=1).axes and results.figure("condition", depth=1).axes
    pd.testing.assert_frame_equal(results.scores(), scores(store, sweep="a"))
    assert "&lt;toy&gt;" in results._repr_html_() and "4 conditions, 8 members" in repr(results)
    assert snapshot(store) == before


def test_the_results_of_a_run_are_those_of_its_own_conditions(tmp_path):
    sweep = Sweep("s", quick=Grid(**SMALL))
    first = quickly(sweep, tmp_path, seed=[1, 2], subsample=20)
    second = quickly(sweep, tmp_path, seed=3, subsample=20)
    seeds = [set(each.table("loc").seed) for each in (first, second, Results(tmp_path))]
    assert seeds == [{1, 2}, {3}, {1, 2, 3}] and first.table("datasets").train.item() == 20
    assert set(second.scores().condition) == set(second.table("conditions").condition)


def test_earlier_results_keep_their_own_measurement_and_experiment(tmp_path):
    @pcbias.measurement(every="last")
    def level(snapshot, *, threshold=0.1):
        return threshold

    def run(threshold):
        @pcbias.experiment(measure=[level(threshold=threshold)])
        def look(evidence):
            yield Table(
                "seen", "", [{"value": evidence.ensembles()[0].read("level", "value").max()}]
            )

        return quickly(Sweep("s", quick=Grid(**SMALL), analysis=look), tmp_path)

    earlier = run(0.1), Results(tmp_path, sweep="s")
    later = run(0.9), Results(tmp_path)
    for name in ("level", "series", "seen"):
        found = [set(each.table(name).value) for each in (*earlier, *later)]
        assert found == [{0.1}, {0.1}, {0.9}, {0.9}], name


@pcbias.transform
def times(train, *, k=1.0):
    return lambda x: k * x


def tapered(classes, hidden):
    return nn.Sequential(nn.Flatten(), nn.Linear(9, hidden), nn.Linear(hidden, classes))


def test_a_condition_is_found_by_the_value_that_it_was_given(tmp_path):
    given = {
        "batch_size": [20, 512],
        "widths": ["4x4", "4x4x4", "4x2"],
        "label_noise": np.arange(0.1, 0.35, 0.1),
        "weight_decay": np.array([0.1, 0.2], np.float32),
        "transform": [times(k=0.1 + 0.2), times(k=2)],
        "times.k": [0.1 + 0.6, "4"],
        "model": [functools.partial(tapered, hidden=h) for h in (2, 3)],
        "dataset": [dataclasses.replace(DATA, name="other", subsample=20)],
    }
    base = SMALL | {"epochs": 1, "members": 2}
    grids = [
        Grid(**base | {key: values} | ({"transform": times} if "." in key else {}))
        for key, values in given.items()
    ]
    results = quickly(Sweep("s", quick=grids), tmp_path)
    found = [
        results.table("conditions", **{key: value}).condition.item()
        for key, values in given.items()
        for value in values
    ]
    assert sorted(found) == sorted(results.table("conditions").condition)
    assert results.table("conditions", label_noise=0.3).condition.item() == found[7]


@pcbias.measurement(by="depth")
def layers(snapshot):
    for depth in range(snapshot.condition.depth):
        own = {f"only_{snapshot.condition.depth}": 1}
        yield {"depth": depth, "share": 0.1 + 0.2 * depth, "loss": 5, **own}


@pcbias.experiment(measure=[layers])
def tables(evidence):
    depths = {each.id: each.condition.depth for each in evidence.ensembles(batch_size=10)}
    yield Table("by_depth", "", [{"depth": depth} for depth in depths.values()])
    yield Table("by_id", "", [{"condition": id, "n": depth} for id, depth in depths.items()])
    yield Table("by_word", "", [{"condition": word, "dataset": word} for word in ("raw", "zca")])


def test_keywords_keep_the_matching_rows_of_a_users_table(tmp_path):
    results = quickly(Sweep("s", quick=Grid(**SMALL, depth=[1, 2]), analysis=tables), tmp_path)
    assert list(results.table("by_depth", depth=2, sweep="s").depth) == [2]
    assert list(results.table("by_id", depth=2).n) == [2]
    assert list(results.table("by_word").columns) == ["sweep", "dataset", "condition"]
    for key in ("condition", "dataset"):
        assert list(results.table("by_word", **{key: "raw"}).condition) == ["raw"]
    with pytest.raises(InputError, match="don't say what their depth is"):
        results.table("by_word", depth=2)

    def rows(**where):
        table = results.table("layers", member=0, epoch=1, **where)
        return list(zip(table.depth_setting, table.depth, strict=True))

    assert rows(depth=0) == [(1, 0), (2, 0)] and rows(depth_setting=1) == [(1, 0)]
    assert rows(share=0.3) == [(2, 1)] and rows(only_1=1) == [(1, 0)]
    assert rows(loss=5) == rows(loss="squared") == rows() and not rows(loss=4)
    assert results.table("layers", epoch=1.5).empty
    assert set(results.table("curves", epoch=[1.5, 2.0]).epoch) == {2}


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda r: r.table("curve"), "Did you mean 'curves'"),
        (lambda r: r.table("weights"), "Give a sweep measure="),
        (lambda r: r.table("curves", depth=7), "they have: 1, 2"),
        (lambda r: r.table("curves", epok=1), "Did you mean 'epoch'"),
        (lambda r: r.table("curves", epoch="last"), "holds int32"),
        (lambda r: r.table("curves", lr=1e30), "None of these conditions"),
        (lambda r: r.figure("loc"), "2 figures named loc.*sweep='a'"),
        (lambda r: r.figure("lok", sweep="b"), "Did you mean 'loc'"),
    ],
)
def test_a_question_with_no_answer(store, ask, message):
    with pytest.raises(InputError, match=message):
        ask(Results(store))


def test_a_table_too_large_for_memory_is_refused(store, monkeypatch):
    monkeypatch.setattr("pcbias._data.memory._cgroup_limits", lambda: [10**6])
    with pytest.raises(InputError, match="Ask for a part"):
        Results(store).table("predictions")
    assert len(Results(store).table("predictions", member=0, epoch=1, split="test"))


def test_reading_imports_neither_torch_nor_ray(store):
    program = f"""
import sys, pcbias
results = pcbias.Results({str(store)!r}, sweep="a")
results.table("loc"), results.table("convergence"), results.figure("loc"), results.scores()
results._repr_html_()
print(sorted({{"torch", "ray", "mlflow"}} & sys.modules.keys()))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "[]\n", result.stderr
