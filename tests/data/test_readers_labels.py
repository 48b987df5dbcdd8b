"""Which labels are classes, and how copies of an example are split."""

import string

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pcbias import Data, InputError
from pcbias._data.loading import load
from sources import FORMS, saved

X = np.random.default_rng(0).standard_normal((60, 2)).round(3)
TREES = ["oak", "elm"] * 30


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "labels",
    [
        [0, 1, -100],
        [1, 2, -1],
        [-1, 1, -100],
        [-1, 1, 255],
        [0, 1, np.nan],
        ["2", "10", "?"],
        ["+", "-", "?"],
        ["F", "M", "NA"],
        *(["cat", "dog", mark] for mark in ("?", "-", "", "nan", "-1", "Unlabeled")),
    ],
    ids=str,
)
def test_a_mark_of_no_label_is_no_class(tmp_path, form, labels):
    y, kept = np.resize(labels, 60), np.arange(60) % 3 < 2
    source = saved(form, tmp_path, X, y)
    with pytest.raises(InputError, match=r"20 of (the|its) 60 rows.*--drop-incomplete"):
        load(Data(source))
    found = load(Data(source, drop_incomplete=True))
    assert found.id == load(Data((X[kept], y[kept]))).id and len(found.notes) == 1
    assert set(found.classes) == set(map(str, labels[:2]))


@pytest.mark.parametrize(
    "y",
    [
        np.ma.masked_equal(np.arange(60) % 3, 2),
        pd.array([0, 1, None] * 20, "Int64"),
        pd.Categorical(["a", "b", None] * 20),
        [0, 1, None] * 20,
        ["a", "b", np.nan] * 20,
    ],
)
def test_a_label_that_is_masked_or_none_is_missing(y):
    with pytest.raises(InputError, match="20 of"):
        load(Data((X, y)))
    truth = load(Data((X, np.arange(60) % 3), classes=[0, 1]))
    assert load(Data((X, y), drop_incomplete=True)).id == truth.id


@pytest.mark.parametrize("form", ["arrays", "csv"])
@pytest.mark.parametrize(
    "labels",
    [
        [-1, 1],
        [0, 255],
        [-2, -1, 0, 1, 2],
        range(-10, 2),
        [50, 70, 99],
        "+-",
        "+-?=",
        ["-", "spam"],
        ["C", "C#", "C++"],
        ["A", "A+", "A-"],
        ["None", "mild", "unknown"],
        ["[0, 1]", "[1, 0]"],
        string.ascii_lowercase[:15] + string.ascii_uppercase[:15],
    ],
    ids=str,
)
def test_real_classes_that_resemble_marks_or_each_other_stay(tmp_path, form, labels):
    found = load(Data(saved(form, tmp_path, X, np.resize(list(labels), 60))))
    assert set(found.classes) == set(map(str, labels)) and not found.notes


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([-1, 0, 1, 2], "--classes=-1,0,1,2"),
        (["AS", "EU", "NA"], "--classes=AS,EU,NA"),
        (["AA", "Aa", "aa"], "may be one class"),
        (["[a, b]", "[a]", "[b]"], "its labels are lists"),
    ],
)
def test_doubtful_classes_are_refused_unless_they_are_listed(tmp_path, labels, message):
    source = saved("csv", tmp_path, X, np.resize(labels, 60))
    with pytest.raises(InputError, match=message):
        load(Data(source))
    assert load(Data(source, classes=labels)).classes == tuple(map(str, labels))


def test_minus_one_beside_zero_and_one_is_never_dropped_unasked():
    source = X, [-1, 0, 1] * 20
    with pytest.raises(InputError, match="--classes=-1,0,1 or --classes=0,1"):
        load(Data(source, drop_incomplete=True))
    assert len(load(Data(source, classes=[-1, 0, 1])).classes) == 3


def test_a_mark_takes_no_name_from_the_classes(tmp_path):
    np.savez(tmp_path / "t.npz", x=X, y=[-100, 0, 1] * 20, classes=["cat", "dog"])
    found = load(Data(tmp_path / "t.npz", drop_incomplete=True))
    assert found.classes == ("cat", "dog") and found.example_names("train")[0] == "row 1"
    np.savez(tmp_path / "t.npz", x=X, y=[-1, 0, 1] * 20, classes=["bad", "fair", "good"])
    assert load(Data(tmp_path / "t.npz")).classes == ("bad", "fair", "good")


def test_a_test_split_of_marks_gives_way_to_the_validation_split(tmp_path):
    table = pd.DataFrame({"a": X[:, 0], "label": [0, 1] * 30})
    for name, rows in {
        "train": table[:40],
        "dev": table[40:],
        "test": table.assign(label=-1),
    }.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    assert list(load(Data(tmp_path)).x_test.flat) == list(X[40:, 0])


def test_a_folder_of_unlabelled_images_is_no_class(tmp_path):
    for i, name in enumerate(["cat", "dog", "unlabeled"] * 3):
        (tmp_path / name).mkdir(exist_ok=True)
        Image.new("L", (2, 2), i).save(tmp_path / name / f"{i}.png")
    with pytest.raises(InputError, match="marks no label"):
        load(Data(tmp_path))
    assert load(Data(tmp_path, drop_incomplete=True)).classes == ("cat", "dog")


@pytest.mark.parametrize("form", ["arrays", "csv", "parquet"])
@pytest.mark.parametrize("slip", ["OAK", "oak.", "\uff4f\uff41\uff4b", "oak\u200b", "“oak”"])
def test_a_rare_spelling_joins_its_class(tmp_path, form, slip):
    source = saved(form, tmp_path, X, np.array([slip, *TREES[1:]]))
    for classes in ((), ("elm", "oak")):
        found = load(Data(source, classes=classes))
        assert found.id == load(Data((X, TREES))).id and found.classes == ("elm", "oak")
        assert "→ oak" in found.notes[0]
    assert len(load(Data(source, classes=["elm", "oak", slip])).classes) == 3


def test_a_test_split_may_spell_its_classes_another_way():
    found = load(Data((X, TREES), test=(X, [f"{name.title()}." for name in TREES])))
    assert found.classes == ("elm", "oak") and list(found.y_test) == list(found.y_train)


def rows_of(dataset, split):
    return [int(name[4:]) for name in dataset.example_names(split)]


@pytest.mark.parametrize("subsample", [None, 30])
@pytest.mark.parametrize("seed", range(5))
def test_copies_never_straddle_the_split(seed, subsample):
    rng = np.random.default_rng(seed)
    source = rng.integers(60, size=150)
    x, y = X[source], np.where(rng.random(150) < 0.1, rng.integers(3, size=150), source % 3)
    found = load(Data((x, y), subsample=subsample))
    train, test = rows_of(found, "train"), rows_of(found, "test")
    assert not set(source[train]) & set(source[test]) and train == sorted(train)
    for split, rows in (("train", train), ("test", test)):
        assert np.array_equal(getattr(found, f"x_{split}")[:, :, 0, 0], x[rows])
        assert np.array_equal(getattr(found, f"y_{split}"), y[rows])
    distinct = load(Data((rng.random((150, 2)), y), subsample=subsample))
    assert sorted(train + test) == sorted(rows_of(distinct, "train") + rows_of(distinct, "test"))
    assert abs(np.bincount(found.y_test) - np.bincount(distinct.y_test)).max() <= 1


def test_copies_move_no_more_of_the_split_than_they_must():
    plain = load(Data((X, TREES)))
    train, test = rows_of(plain, "train"), rows_of(plain, "test")
    x = X.copy()
    x[train[0]] = x[train[1]]
    assert load(Data((x, TREES))).names == plain.names
    x[test[0]] = x[next(row for row in train[2:] if TREES[row] == TREES[test[0]])]
    assert len(set(rows_of(load(Data((x, TREES))), "test")) - set(test)) == 1


def test_large_groups_of_copies_leave_each_class_in_both_splits():
    source = np.arange(32) % 4
    x = np.random.default_rng(0).normal(size=(4, 20))[source]
    found = load(Data((x, source % 2)))
    assert list(np.bincount(found.y_test)) == list(np.bincount(found.y_train)) == [8, 8]
    with pytest.raises(InputError, match="too few distinct inputs"):
        load(Data((x, source)))


@pytest.mark.parametrize("cells", [4, 12, 100])
def test_inputs_that_repeat_by_nature_are_split_by_row(cells):
    rng = np.random.default_rng(0)
    cell = rng.integers(cells, size=600)
    found = load(Data((np.eye(cells)[cell], cell % 3)))
    assert found.names == load(Data((rng.random((600, 2)), cell % 3))).names
    assert found.copies is None and found.test_copies is None


def test_a_real_class_that_differs_in_case_is_never_joined():
    y = np.repeat(["CM7", "Cm7", "G7"], [200, 40, 60])
    x = np.random.default_rng(0).random((300, 2))
    with pytest.raises(InputError, match="may be one class"):
        load(Data((x, y)))
    assert list(np.bincount(load(Data((x, y), classes=["CM7", "G7"])).y_train)) == [160, 48]
