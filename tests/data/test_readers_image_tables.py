"""Images with a table of labels. Each image is one shade of grey, which says who it is."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pcbias import Data, InputError
from pcbias._data.loading import load

IDS = list(range(1, 11))
LABELS = ["cat", "dog", "dog", "cat", "dog"] * 2
TRUTH = dict(zip(IDS, LABELS, strict=True))


def put(root, pattern, ids=IDS, shift=0):
    for i in ids:
        (path := root / pattern.format(i)).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), i + shift).save(path, "PNG")


def table(pattern, name="file_name", **more):
    return pd.DataFrame({name: [pattern.format(i) for i in IDS], "label": LABELS, **more})


def shades(dataset, *splits):
    """Each image's shade, with its class."""
    assert dataset.shape == (1, 4, 4)
    return {
        int(x[0, 0, 0]): dataset.classes[y]
        for split in splits or ("train", "test")
        for x, y in zip(getattr(dataset, f"x_{split}"), getattr(dataset, f"y_{split}"), strict=True)
    }


def told(dataset):
    return " ".join((*dataset.summary, *dataset.notes))


@pytest.mark.parametrize(
    ("files", "cells", "path"),
    [
        ("images/{}.png", "{}.png", "train.csv"),
        ("images/{}.png", "images/{}.png", "labels.csv"),
        ("{}.png", "./{}.png", "metadata.csv"),
        ("train/{}.png", "{}.png", "train/metadata.csv"),
        ("train/train/a{}.jpg", "a{}", "train.csv"),
        ("train_images/{:04}.jpg", "{}", "train_labels.csv"),
        ("images/IMG{}.JPG", "C:\\me\\images\\img{}.jpg", "labels.csv"),
        ("pets/images/{}.png", "../images/{}.png", "pets/meta/labels.csv"),
    ],
)
def test_the_images_are_the_inputs(tmp_path, files, cells, path):
    put(tmp_path, files)
    (tmp_path / path).parent.mkdir(exist_ok=True)
    table(cells, "id", width=IDS[::-1], height=4).to_csv(tmp_path / path)
    for source in (tmp_path, tmp_path / path):
        found = load(Data(source))
        assert shades(found) == TRUTH and "the inputs are the images in 'id'" in found.summary[0]
    assert load(Data(tmp_path)).example_names("train")[0] == files.format(1)


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "xlsx"])
def test_hugging_faces_imagefolder(tmp_path, form):
    for split, shift in (("train", 0), ("test", 100)):
        put(tmp_path / split, "{}.png", shift=shift)
        rows, path = table("{}.png"), tmp_path / split / f"metadata.{form}"
        if form == "jsonl":
            rows.assign(objects=[{"box": [1, 2]}] * 10).to_json(path, orient="records", lines=True)
        else:
            getattr(rows, f"to_{form.replace('xlsx', 'excel')}")(path)
    found = load(Data(tmp_path))
    assert shades(found, "train") == TRUTH
    assert shades(found, "test") == {i + 100: label for i, label in TRUTH.items()}


@pytest.mark.parametrize("name", ["train.csv", "trainLabels.csv", "labels.csv"])
def test_a_competition_numbers_both_splits_alike(tmp_path, name):
    put(tmp_path, "train/{}.png")
    put(tmp_path, "test/{}.png", shift=100)
    rows = table("{}", "id").rename(columns={"label": "breed"})
    rows.to_csv(tmp_path / name, index=False)
    rows.to_csv(tmp_path / "sample_submission.csv", index=False)
    rows[["id"]].to_csv(tmp_path / "test.csv", index=False)
    found = load(Data(tmp_path))
    assert shades(found) == TRUTH and "'breed' is taken as the label" in told(found)
    (tmp_path / "train/3.png").unlink()  # The test split's 3.png must not stand in for it.
    with pytest.raises(InputError, match="line 4 names '3', which isn't there"):
        load(Data(tmp_path))
    assert set(shades(load(Data(tmp_path, drop_incomplete=True)))) == set(IDS) - {3}


def test_splits_come_from_a_column_or_from_the_folders(tmp_path):
    put(tmp_path, "train/{}.png", IDS[:6])
    put(tmp_path, "test/{}.png", IDS[6:])
    table("{}.png").to_csv(tmp_path / "metadata.csv")
    assert list(shades(load(Data(tmp_path)), "test")) == IDS[6:]
    put(tmp_path / "flat", "{}.png")
    table("{}.png", split=["test"] * 2 + ["train"] * 8).to_csv(tmp_path / "flat/metadata.csv")
    assert list(shades(load(Data(tmp_path / "flat")), "test")) == IDS[:2]


def test_tiny_imagenet(tmp_path):
    for name, ids in (("n1", IDS[:5]), ("n2", IDS[5:])):
        put(tmp_path / "train" / name, "images/{}.JPEG", ids)
        (tmp_path / "train" / name / f"{name}_boxes.txt").write_text("1.JPEG\t0\t0\t3\t3\n")
    put(tmp_path, "val/images/val_{}.JPEG", [21, 22])
    put(tmp_path, "test/images/test_{}.JPEG", [31, 32])
    lines = "val_21.JPEG\tn2\t0\t0\t3\t3\nval_22.JPEG\tn1\t0\t1\t2\t3\n"
    (tmp_path / "val/val_annotations.txt").write_text(lines)
    found = load(Data(tmp_path))
    assert shades(found, "test") == {21: "n2", 22: "n1"} and len(found.y_train) == 10
    (tmp_path / "val/val_annotations.txt").unlink()
    assert "20% was held out" in told(load(Data(tmp_path)))


def test_folders_give_the_classes_unless_the_table_cuts_across_them(tmp_path):
    put(tmp_path, "north/{}.png", IDS[:5])
    put(tmp_path, "south/{}.png", IDS[5:])
    table("{}.png").to_csv(tmp_path / "labels.csv")
    assert shades(load(Data(tmp_path))) == TRUTH
    table("{}.png", kind=LABELS).assign(label=[1] * 5 + [0] * 5).to_csv(tmp_path / "labels.csv")
    found = load(Data(tmp_path))
    assert found.classes == ("north", "south") and "and not from 'labels.csv'" in told(found)
    assert shades(load(Data(tmp_path, label_column="kind"))) == TRUTH
    (tmp_path / "labels.csv").write_text('file,label\n1.png,"cat\n2.png,dog\n')
    assert load(Data(tmp_path)).id == found.id and "opens a quote" in told(load(Data(tmp_path)))


def test_a_table_that_corrects_a_few_labels_is_not_ignored(tmp_path):
    ids = range(1, 21)
    put(tmp_path, "cat/{}.png", ids[:10])
    put(tmp_path, "dog/{}.png", ids[10:])
    rows = pd.DataFrame({"file": [f"{i}.png" for i in ids], "label": ["cat"] * 9 + ["dog"] * 11})
    rows.to_csv(tmp_path / "labels.csv", index=False)
    with pytest.raises(InputError, match=r"disagree on 5\.00%"):
        load(Data(tmp_path))
    assert shades(load(Data(tmp_path, label_column="label")))[10] == "dog"
    assert shades(load(Data(tmp_path, leave_out="label")))[10] == "cat"
    rows.assign(label=["oak", "elm"] * 10).to_csv(tmp_path / "labels.csv", index=False)
    (tmp_path / "cat/1.png").unlink()
    with pytest.raises(InputError, match="which isn't there"):
        load(Data(tmp_path))


def test_a_table_with_both_features_and_images_says_which_it_gives(tmp_path):
    put(tmp_path, "images/{}.png")
    table("{}.png", age=np.sqrt(IDS)).to_csv(path := tmp_path / "train.csv", index=False)
    images, numbers = load(Data(tmp_path)), load(Data(path))
    assert shades(images) == TRUTH and "not the numbers in 'age'" in told(images)
    assert numbers.shape == (1, 1, 1) and "not the images in 'file_name'" in told(numbers)
    assert load(Data(path, columns="file_name")).id == images.id
    assert load(Data(tmp_path, columns="age")).id == numbers.id
    table("{}.png").join(pd.DataFrame(np.eye(10, 70) / 2).add_prefix("f")).to_csv(path)
    assert load(Data(tmp_path)).shape == (70, 1, 1)


def test_an_image_counts_once_and_has_one_label(tmp_path):
    put(tmp_path, "images/{}.png", [*IDS, 11])
    rows = table("{}.png")
    pd.concat([rows, rows[:3]]).to_csv(tmp_path / "train.csv")
    found = load(Data(tmp_path))
    assert len(found.y_train) + len(found.y_test) == 10 and "3 repeated rows" in told(found)
    assert "no row is used for 1 image: 'images/11.png'" in told(found)
    rows.to_csv(tmp_path / "train_folds.csv")
    with pytest.raises(InputError, match="would count twice"):
        load(Data(tmp_path))
    pd.concat([rows, rows[:1].assign(label="dog")]).to_csv(tmp_path / "train.csv")
    with pytest.raises(InputError, match=r"line 12 labels 'images/1\.png' as 'dog'"):
        load(Data(tmp_path / "train.csv"))


def test_a_name_that_fits_two_files_is_refused(tmp_path):
    put(tmp_path, "images/{}.png")
    put(tmp_path, "masks/{}.png", shift=100)
    table("{}.png").to_csv(tmp_path / "train.csv")
    with pytest.raises(InputError, match=r"any of 'images/1\.png', 'masks/1\.png'"):
        load(Data(tmp_path))
    table("masks/{}.png", "mask").join(table("images/{}.png", "photo").photo).to_csv(
        tmp_path / "train.csv"
    )
    found = load(Data(tmp_path))
    assert shades(found) == TRUTH and "and not in 'mask'" in told(found)


@pytest.mark.parametrize(
    "save",
    [
        lambda rows: rows.to_csv(sep=";", lineterminator="\r\n").encode("utf-8-sig"),
        lambda rows: rows.to_csv(sep="\t", index=False).encode("utf-16"),
        lambda rows: ("Pets\n\n" + rows.to_csv(index=False) + ",\n,\n").encode("cp1252"),
        lambda rows: rows.to_csv(sep=" ", index_label=False, quoting=2).encode(),
        lambda rows: rows.to_csv(sep=" ", index=False, header=False).encode(),
    ],
)
def test_the_table_as_people_save_it(tmp_path, save):
    put(tmp_path, "images/e\u0301{}.png")
    (tmp_path / "labels.txt").write_bytes(save(table("é{}.png")))
    assert shades(load(Data(tmp_path))) == TRUTH
