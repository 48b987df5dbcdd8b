"""Torch datasets: wrapped, joined, with classes of their own numbering, and random."""

import random
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

from pcbias import Data, InputError
from pcbias._data.loading import load

SHADES = {"amber": 40, "blue": 120, "green": 200}


@pytest.fixture
def folders(tmp_path):
    """The second lacks a class, so it numbers the others differently."""
    for part, names in (("first", SHADES), ("second", ["blue", "green"])):
        for name in names:
            (tmp_path / part / name).mkdir(parents=True)
            for i in range(3):
                Image.new("RGB", (4, 4), (SHADES[name],) * 3).save(
                    tmp_path / part / name / f"{i}.png"
                )
    return ImageFolder(tmp_path / "first"), ImageFolder(tmp_path / "second")


def numbered(labels, **attributes):
    source = TensorDataset(torch.tensor(labels)[:, None] * 1.0, torch.tensor(labels))
    vars(source).update(attributes)
    return source


def test_joined_folders_are_matched_by_name(folders):
    first, second = folders
    for train, test in [
        (first + first, second),
        (first + second, second + first),
        (Subset(second + Subset(first, range(8)), range(-1, -14, -1)), Subset(second, [0, 5])),
    ]:
        found = load(Data(train, test=test))
        for x, y in ((found.x_train, found.y_train), (found.x_test, found.y_test)):
            assert list(x[:, 0, 0, 0]) == [SHADES[found.classes[label]] for label in y]
    assert found.example_names("train")[0] == "first/green/1.png"
    assert load(Data(first + first, test=second, classes=[0, 2])).classes == ("amber", "green")


def test_a_subclass_of_subset_may_change_the_labels(folders):
    class Merged(Subset):
        def __getitem__(self, row):
            x, y = self.dataset[self.indices[row]]
            return x, min(y, 1)

        def __getitems__(self, rows):
            return [self[row] for row in rows]

    assert set(load(Data(Merged(folders[0], range(9)))).y_train) == {0, 1}


def test_class_to_idx_says_which_number_a_class_has():
    train = numbered([0, 1, 0, 1], classes=["cat", "dog"], class_to_idx={"cat": 1, "dog": 0})
    found = load(Data(train, test=numbered([0], classes=["cat", "dog"])))
    assert [found.classes[y] for y in (*found.y_train[:2], *found.y_test)] == ["dog", "cat", "cat"]


@pytest.mark.parametrize(
    ("unnamed", "classes", "labels", "refused"),
    [
        ([0, 1, 2], "bc", [0, 1], True),
        ([0, 1], "abc", [0, 1, 2], True),
        ([0, 2], "abc", [0, 1, 2], False),
        ([0, 1, 2], "abc", [0, 1], False),
        ([0, 1], "abc", [0, 1], False),
    ],
)
def test_numbers_that_may_mean_other_classes_are_refused(unnamed, classes, labels, refused):
    named, unnamed = numbered(labels, classes=list(classes)), numbered(unnamed)
    train, test = sorted([named, unnamed], key=len, reverse=True)
    for data in (Data(train, test=test), Data(train + test, test=test)):
        with pytest.raises(InputError, match="one has no names") if refused else nullcontext():
            found = load(data)
            assert list(found.y_test) == list(found.x_test.flat)


class Jittered:
    def __init__(self, draw):
        self.draw = draw

    def __len__(self):
        return 20

    def __getitem__(self, row):
        return np.array([row / 3, self.draw()]), row % 2


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_pythons_and_numpys_generators_are_seeded_and_put_back(draw):
    def after(seed, work):
        random.seed(seed)
        np.random.seed(seed)
        return work(), draw()

    (one, next_draw), (two, _) = (after(s, lambda: load(Data(Jittered(draw)))) for s in (1, 2))
    assert one.id == two.id and "one seeded draw" in one.summary[0]
    assert next_draw == after(1, list)[1] and len(set(one.x_train[:, 1].flat)) == 16


def test_a_generator_that_cannot_be_seeded_is_named():
    found = load(Data(Jittered(np.random.default_rng(0).random)))
    assert "can't be seeded" in found.notes[0]
