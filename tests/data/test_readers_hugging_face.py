"""Hugging Face's `Dataset` and `DatasetDict`, built in memory with the real library."""

import numpy as np
import pytest
import torch
from PIL import Image

from helpers import quickly
from pcbias import Data, Grid, InputError, Recorder, Sweep
from pcbias._data.loading import load

X = np.random.default_rng(0).standard_normal((40, 3))
PIXELS = np.random.default_rng(0).integers(256, size=(40, 4, 4, 3), dtype=np.uint8)
Y = np.arange(40) % 2
NAMES = ["zebra", "ant"]


@pytest.fixture
def datasets():
    import datasets  # It takes a second to import.

    return datasets


@pytest.fixture
def make(datasets):
    def make(label="label", y=Y, **columns):
        source = datasets.Dataset.from_dict(columns | {label: y})
        return source.cast_column(label, datasets.ClassLabel(names=NAMES))

    return make


def test_columns_have_the_roles_that_they_have_in_a_table(make):
    source = make(idx=range(40), a=X[:, 0], rest=X[:, 1:].tolist(), remark=["fine"] * 40)
    found = load(Data(source.with_format("torch")))
    assert found.id == load(Data((X, Y))).id and found.classes == ("zebra", "ant")
    assert found.name == "Dataset" and "'remark'" in found.notes[0]
    assert load(Data(source, columns=["rest"], subsample=4)).x_train.shape == (4, 2, 1, 1)
    with pytest.raises(InputError, match="no column is named 'leek'"):
        load(Data(source, leave_out="leek"))


def test_a_sole_class_label_is_the_label_whatever_its_name(make):
    assert load(Data(make("species", x=X.tolist()))).id == load(Data((X, Y))).id


def test_rows_are_in_the_order_that_shuffle_and_select_gave(make):
    source = make(x=X.tolist(), idx=range(40)).shuffle(seed=0).select(range(30))
    rows = list(source["idx"])
    for options in ({}, {"subsample": 2}):
        assert load(Data(source, **options)).id == load(Data((X[rows], Y[rows]), **options)).id


@pytest.mark.parametrize("form", ["pil", "files", "array"])
def test_images(datasets, make, tmp_path, form):
    images = list(map(Image.fromarray, PIXELS))
    paths = [str(tmp_path / f"{row}.png") for row in range(40)]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    source = make(image={"pil": images, "files": paths, "array": PIXELS.tolist()}[form])
    feature = datasets.Array3D((4, 4, 3), "uint8") if form == "array" else datasets.Image()
    found = load(Data(source.cast_column("image", feature).select(range(39, -1, -1))))
    assert found.id == load(Data((PIXELS[::-1], Y[::-1]))).id
    assert (found.example_names("train")[0] in paths) == (form == "files")


def test_splits_go_by_name_and_hidden_labels_are_passed_over(datasets, make, tmp_path):
    whole = make(x=X.tolist())
    train, validation = whole.select(range(30)), whole.select(range(30, 40))
    hidden = make(x=X.tolist(), y=[-1] * 40)
    source = datasets.DatasetDict(train=train, test=hidden, validation=validation, extra=hidden)
    found = load(Data(source))
    assert found.id == load(Data((X[:30], Y[:30]), test=(X[30:], Y[30:]))).id
    assert found.example_names("test")[2] == "validation row 2"
    assert "'test' has no labels" in found.notes[0] and "Left out: 'extra'" in found.summary[-1]
    given = load(Data(train, test=validation))
    assert given.id == found.id and given.example_names("test")[2] == "test row 2"
    with pytest.raises(InputError, match="has a test split of its own"):
        load(Data(source, test=validation))

    grid = Grid(dataset=Data(source, name="pets"), depth=1, members=6, epochs=1)
    with pytest.warns(UserWarning, match="has no labels"):
        scores = quickly(Sweep("pets", quick=grid), tmp_path).scores()
    assert set(scores.class_name) == set(NAMES) and (scores.split == "train").sum() == 30


def test_a_recorder_needs_the_splits_apart(datasets, make, tmp_path):
    data = Data(datasets.DatasetDict(train=make(x=X.tolist())))
    with pytest.raises(InputError, match=r"Data\(train, test=test\)"):
        Recorder(torch.nn.Linear(3, 2), data, name="loop", epochs=1, store=tmp_path)


def test_what_cant_be_read_is_named(datasets, make):
    source = make(x=X.tolist())
    assert "isn't applied" in load(Data(source.with_transform(lambda batch: batch))).notes[0]
    stream = source.to_iterable_dataset()
    for given, message in [
        (stream, "can't be streamed"),
        (datasets.IterableDatasetDict(train=stream), "can't be streamed"),
        (datasets.DatasetDict(), "has no splits"),
        (datasets.DatasetDict(test=source), "no training split"),
        (source.select([]), "has no rows"),
        (make(text=["words"] * 40), "--text-column"),
        (make(x=[None, *X[1:, 0]]), "row 0 has no value in 'x'"),
    ]:
        with pytest.raises(InputError, match=message):
            load(Data(given))
