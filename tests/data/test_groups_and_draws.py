"""Groups of examples, and several draws of a subsample."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pcbias
from helpers import blank_figures, call, quickly, run, sets
from pcbias import Data, Grid, InputError, Sweep
from pcbias._data.loading import load


def shortcut(n=400):
    """A loud feature gives the label in nine examples of ten. A quiet one always does."""
    rng = np.random.default_rng(0)
    y, minority = np.arange(n) % 2, np.arange(n) % 20 < 2
    sign = 2 * y - 1
    loud = np.where(minority, -sign, sign)[:, None] + 0.3 * rng.normal(size=(n, 6))
    frame = pd.DataFrame(loud).add_prefix("loud").assign(quiet=sign + 0.3 * rng.normal(size=n))
    return frame.assign(label=y, kind=np.where(minority, "against", "with"), site=np.arange(n) % 3)


def test_every_source_gives_the_same_groups_and_no_input(tmp_path):
    frame = shortcut().drop(columns="kind")
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    x, y = frame.drop(columns="label"), frame.label
    plain = load(Data((x.drop(columns="site"), y), subsample=100))
    for data in (
        {"source": tmp_path / "t.csv", "group_column": "site"},
        {"source": tmp_path / "t.parquet", "group_column": "Site"},
        {"source": (x, y), "group_column": "site"},
        {"source": (x.drop(columns="site").to_numpy(), y), "groups": frame.site.astype(float)},
    ):
        found = load(Data(**data, subsample=100))
        names = (*found.example_names("train"), *found.example_names("test"))
        assert found.groups == [str(int(name.split()[1]) % 3) for name in names]
        assert found.shape == plain.shape
        np.testing.assert_allclose(found.x_train, plain.x_train)


def test_groups_by_split_and_with_gaps():
    x, y = np.random.default_rng(0).normal(size=(6, 2)), np.arange(6) % 2
    splits, groups = {"source": (x[:4], y[:4]), "test": (x[4:], y[4:])}, ["a", None, "b", ""]
    assert load(Data(**splits, groups=groups)).groups == ["a", None, "b", None, None, None]
    assert load(Data(**splits, groups=(groups, [1, 2]))).groups[4:] == ["1", "2"]
    with pytest.raises(InputError, match="groups has 3 values, and the data have 4 and 2"):
        load(Data(**splits, groups=groups[:3]))
    with pytest.raises(InputError, match="A table takes group_column"):
        Data("digits", groups=groups)
    with pytest.raises(InputError, match=r"no column is named 'sex'.*--group-column"):
        load(Data((pd.DataFrame(x), y), group_column="sex"))


def test_the_group_without_the_shortcut_is_learned_last(tmp_path, capsys, monkeypatch):
    shortcut().to_csv(file := tmp_path / "t.csv", index=False)
    grid = Grid(model="mlp", width=16, lr=0.1, batch_size=20, epochs=20, members=6)
    sweep, store = Sweep("s", quick=grid), tmp_path / "store"
    results = quickly(sweep, store, dataset=file, group_column="kind", leave_out=["site"])
    curves, scores = results.table("group_curves"), results.scores()
    learned = (
        curves.query("epoch > 0 and accuracy >= 0.9")
        .groupby(["split", "group", "member"])
        .epoch.min()
    )
    for split in ("train", "test"):
        assert len(learned[split, "against"]) == 6
        assert learned[split, "with"].max() < learned[split, "against"].min()
    answers = results.table("predictions").merge(scores[["split", "example", "group"]])
    keys = ["member", "epoch", "split", "group"]
    expected = answers.groupby(keys).correct.mean().to_numpy()
    np.testing.assert_allclose(curves.sort_values(keys).accuracy, expected)
    assert len(results.figure("groups").axes) == 2

    # Other groups train nothing, and reach the report and a store that had the first.
    blank_figures(monkeypatch)
    assert call(capsys, "collect", store, both := tmp_path / "both")[0] == 0
    assert run(store, sweep, dataset=file, group_column="site", leave_out=["kind"])[1] == []
    assert call(capsys, "collect", store, both)[0] == 0
    assert set(pcbias.Results(both).table("group_curves").group) == {"0", "1", "2"}
    assert call(capsys, "report", both)[0] == 0
    assert "When each group is learned" in (both / "report" / "index.html").read_text()


def test_draws_are_pooled_with_an_interval_over_them(tmp_path, capsys, monkeypatch):
    blank_figures(monkeypatch)
    first, second = (load(Data("digits", subsample=100, subsample_seed=s)) for s in (0, 1))
    assert first.id == load(Data("digits", subsample=100)).id != second.id
    with pytest.raises(InputError, match="give a --subsample of under its 1,438"):
        load(Data("digits", subsample_seed=1))

    grid = Grid(width=8, lr=0.05, batch_size=20, epochs=6, whiten=["none", "zca"], members=4)
    sweep = Sweep("s", quick=grid)
    quickly(sweep, tmp_path, subsample=120)  # Another size is another pool.
    quickly(sweep, tmp_path, subsample=100, subsample_seed=[0, 1, 2])
    results = pcbias.Results(tmp_path)
    (pooled,) = results.table("pooled_effects").itertuples()
    each = results.table("effects", train_examples=100).change_accuracy
    expected = each.mean(), *stats.ttest_1samp(each, 0).confidence_interval()
    found = pooled.change_accuracy, pooled.change_accuracy_low, pooled.change_accuracy_high
    assert found == pytest.approx(expected) and (pooled.draws, pooled.whiten) == (3, "zca")
    raw = results.table("loc", split="train", whiten="none", train_examples=100)
    assert results.table("pooled", whiten="none").r_10.item() == pytest.approx(raw.r_10.mean())
    assert call(capsys, "report", tmp_path)[0] == 0
    assert (tmp_path / "report" / "index.html").read_text().count("-pooled-pairs") == 1

    options = "--subsample", 100, "--subsample-seed", "3,4", "--store", tmp_path, "--dry-run"
    assert "2 conditions on digits" in call(capsys, "run", "scores", *options, *sets(epochs=1))[1]


def test_a_pool_is_of_one_source_under_one_set_of_corrections(tmp_path, capsys):
    frame = shortcut().drop(columns=["kind", "site"])
    frame.to_csv(file := tmp_path / "a.csv", index=False)
    frame.to_csv(copy := tmp_path / "copy.csv", index=False)
    frame.assign(quiet=frame.quiet + frame.loud0).to_csv(other := tmp_path / "b.csv", index=False)
    sweep = Sweep("s", quick=Grid(width=4, lr=0.05, batch_size=10, epochs=4, members=4))

    def draws(store, seeds, dataset=file, **options):
        options |= {"dataset": dataset, "subsample": 60, "subsample_seed": seeds}
        return list(quickly(sweep, tmp_path / store, **options).table("pooled").draws)

    def in_all(store):
        return pcbias.Results(tmp_path / store).table("pooled")

    assert draws("one", [0, 1]) == [2] and draws("one", [2], copy) == draws("one", [3], other) == []
    assert list(in_all("one").draws) == [3]

    sets = [set(load(Data(file, subsample=60, subsample_seed=s)).names["train"]) for s in range(3)]
    name = min(sets[1] - sets[0] - sets[2])
    (fix := tmp_path / "fix.csv").write_text(f"name,label\n{name},\n")
    assert draws("two", [0, 1, 2], relabel=fix) == [3]
    assert call(capsys, "collect", tmp_path / "one", tmp_path / "two")[0] == 0
    assert draws("one", [0, 1, 2], relabel=fix) == [3]
    for both in in_all("one"), in_all("two"):
        assert list(both.draws) == [3, 3] and both.condition.nunique() == 2
