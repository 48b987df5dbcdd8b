"""The same examples from every format, and the options that choose among them."""

import dataclasses
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset, TensorDataset
from torchvision import datasets, transforms

from pcbias import InputError
from pcbias._conditions.data import Data
from pcbias._data import memory
from pcbias._data.loading import load
from pcbias._data.prepare import Preparer

X = np.random.default_rng(0).integers(256, size=(60, 6, 6, 3), dtype=np.uint8)
Y = np.random.default_rng(1).permutation(np.repeat([0, 1, 2], [30, 20, 10]))
CLASSES = ["ant", "bee", "cow"]
NAMES = np.array(CLASSES)[Y]


def png(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def write(kind, folder):
    """X and Y in one format, and each example's name there."""
    rows, files = [f"row {i}" for i in range(60)], [f"{NAMES[i]}/{i}.png" for i in range(60)]
    table = pd.DataFrame(X.reshape(60, -1)).add_prefix("pixel").assign(label=NAMES)
    path = folder / f"d.{kind.split()[-1]}"
    if kind in ("folder", "ImageFolder"):
        for file, pixels in zip(files, X, strict=True):
            (folder / file).parent.mkdir(exist_ok=True)
            padded = file if kind == "folder" else file.replace("/", "/" + "0" * (10 - len(file)))
            files[files.index(file)] = padded
            (folder / padded).write_bytes(png(pixels))
        return folder if kind == "folder" else datasets.ImageFolder(folder), files
    if kind == "npz":
        np.savez(path, x=X, y=Y, classes=CLASSES)
    elif kind in ("csv", "csv.gz", "tsv"):
        table.to_csv(path, sep="\t" if kind == "tsv" else ",")
    elif kind == "parquet":
        table.to_parquet(path, row_group_size=7)
    elif kind == "list parquet":
        pq.write_table(pa.table({"pixels": X.reshape(60, -1).tolist(), "label": NAMES}), path)
    elif kind == "nested parquet":
        pq.write_table(pa.table({"x": X.tolist(), "label": NAMES}), path)
    elif kind == "tensor parquet":
        tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(X)
        pq.write_table(pa.table({"x": tensors, "label": NAMES}), path)
    elif kind == "hub parquet":
        cells = [{"bytes": png(x), "path": file} for x, file in zip(X, files, strict=True)]
        info = json.dumps({"info": {"features": {"label": {"names": CLASSES}}}})
        table = pa.table({"img": cells, "label": Y}, metadata={"huggingface": info})
        pq.write_table(table, path, row_group_size=25)
        return path, files
    elif kind == "arrays":
        return (X.astype(float), pd.Series(NAMES)), rows
    elif kind == "tensors":
        return (torch.tensor(X).permute(0, 3, 1, 2).float().requires_grad_(), NAMES), rows
    elif kind == "PIL":
        return ([Image.fromarray(x) for x in X], list(NAMES)), rows
    elif kind == "Dataset":
        source = TensorDataset(torch.tensor(X).permute(0, 3, 1, 2), torch.tensor(Y))
        source.classes = CLASSES
        return source, rows
    return path, rows


FILES = ["folder", "npz", "csv", "csv.gz", "tsv", "parquet"]
PARQUETS = [f"{kind} parquet" for kind in ("list", "nested", "tensor", "hub")]


@pytest.mark.parametrize(
    "kind", [*FILES, *PARQUETS, "arrays", "tensors", "PIL", "Dataset", "ImageFolder"]
)
def test_every_format_gives_the_same_examples_and_spectrum(tmp_path, kind):
    source, names = write(kind, tmp_path)
    for options in ({}, {"classes": ["cow", "ant"], "subsample": 12}):
        found, plain = (load(Data(s, **options)) for s in (source, (X, NAMES)))
        assert found.classes == (("ant", "cow") if options else tuple(CLASSES))
        assert any("20% was held out" in line for line in found.summary) and not found.notes
        for split in ("test", "train"):
            rows = [names.index(name) for name in found.example_names(split)]
            assert sorted(rows) == [int(name[4:]) for name in plain.example_names(split)]
            assert np.array_equal(getattr(found, f"x_{split}"), X[rows].transpose(0, 3, 1, 2))
            assert [found.classes[y] for y in getattr(found, f"y_{split}")] == list(NAMES[rows])
        x = (X[rows] - X[rows].mean(axis=(0, 1, 2))) / X[rows].std(axis=(0, 1, 2))
        truth = np.linalg.svd(x.reshape(len(x), -1), compute_uv=False) ** 2 / len(x)
        np.testing.assert_allclose(Preparer(found).spectrum("uncentred").eigenvalues, truth)


def test_the_split_and_the_subsample_are_stratified_and_the_same_for_ever():
    whole, part = load(Data((X, Y))), load(Data((X, Y), subsample=6))
    assert list(np.bincount(whole.y_test)) == [6, 4, 2] and len(whole.y_train) == 48
    assert not set(whole.example_names("train")) & set(whole.example_names("test"))
    assert list(np.bincount(part.y_train)) == list(np.bincount(part.y_test)) == [3, 2, 1]
    assert set(part.example_names("test")) < set(whole.example_names("test"))
    assert (whole.id, part.id) == ("108bed876a2d3acc", "f58d3c6986bb27da")
    rare = load(Data((X, np.minimum(np.arange(60) // 2, 3)), subsample=4))
    assert sorted(rare.y_train) == [0, 1, 2, 3]


def test_image_size_takes_the_central_square_whatever_the_type():
    wide = np.random.default_rng(0).integers(256, size=(60, 12, 20, 3), dtype=np.uint8)
    found = load(Data((wide, Y), test=(wide, Y), image_size=5))
    centre = torch.tensor(wide[:, :, 4:16]).permute(0, 3, 1, 2).double()
    truth = torch.nn.functional.interpolate(centre, 5, mode="bilinear", antialias=True)
    np.testing.assert_allclose(found.x_train, truth, atol=1e-3)
    for offset in (0.0, 1e12):
        shifted = load(Data((wide + offset, Y), test=(wide + offset, Y), image_size=5))
        np.testing.assert_allclose(shifted.x_train - offset, truth, atol=1e-3)
    photos = [Image.fromarray(x) for x in wide]
    assert load(Data((photos, Y), test=(wide, Y), image_size=5)).id == found.id


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_flat_rows_fold_into_images_in_either_order(order):
    noise = np.random.default_rng(0).standard_normal((60, 3, 8, 8))
    smooth = noise.cumsum(axis=2).cumsum(axis=3)
    flat = smooth.transpose(order).reshape(60, -1)
    assert np.array_equal(load(Data((flat, Y), test=(flat, Y), image_size=8)).x_train, smooth)
    assert load(Data((flat, Y))).shape == (192, 1, 1)


def test_a_torch_dataset_keeps_its_rows_and_its_random_transforms_are_fixed(tmp_path):
    folder, files = write("ImageFolder", tmp_path)
    folder.transform = transforms.Compose([transforms.RandomCrop(5), transforms.ToTensor()])
    state = torch.get_rng_state()
    data = Data(Subset(folder, range(59, 9, -1)), test=Subset(folder, [3, 55]))
    found = load(data)
    assert found.example_names("test") == [sorted(files)[3], sorted(files)[55]]
    assert "at random" in found.summary[0] and torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    assert load(data).id == found.id


def test_a_test_split_that_numbers_its_classes_differently_is_matched_by_name():
    train = TensorDataset(torch.tensor(X), torch.tensor(Y))
    test = TensorDataset(torch.tensor(X[:2]), torch.tensor([1, 0]))
    train.classes, test.classes = CLASSES, ["bee", "cow"]
    assert list(load(Data(train, test=test)).y_test) == [2, 1]


def test_descriptions_are_equal_by_name_or_by_identity(tmp_path):
    assert Data(tmp_path, classes=[2, "1"]) == Data(str(tmp_path), classes=("1", "2"))
    assert len({Data((X, Y)), Data([X, Y]), Data((X.copy(), Y)), Data((X, Y), subsample=9)}) == 3
    assert dataclasses.replace(Data((X, Y)), subsample=9) == Data((X, Y), subsample=9)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (X, {}, "can't be this ndarray"),
        ((X, Y), {"subsample": 0.5}, "whole number"),
        ((X, Y), {"classes": "01"}, "two or more names"),
        ((X, NAMES), {"classes": ["ant", "be"]}, "Did you mean 'bee'"),
        ((X, Y), {"subsample": 2}, "all 3 classes"),
        ((X, Y), {"label_column": "y"}, "not a table"),
        ((X, Y), {"leave_out": "column1"}, "leave --leave-out out"),
        ("digits", {"leave_out": ["a"]}, "doesn't apply"),
        ("t.csv", {"columns": [1, 2]}, "must list the names"),
        ((X, Y[1:]), {}, r"\(59,\), for 60 examples"),
        ((X, np.eye(3)[Y]), {}, "one-hot"),
        ((X, Y * 0), {}, "single class"),
        ((X, np.arange(60)), {}, "every class has one example"),
        ((X, [*NAMES[1:], None]), {}, "row 59 of the inputs has an empty label"),
        ((X, Y), {"test": (X, NAMES)}, "both as numbers"),
        ((X.reshape(60, -1), Y), {"image_size": 5}, "108 features"),
        (([[1, 2]] * 59 + [[1]], Y), {}, r"row 59 of the inputs has shape \(1,\)"),
        (Subset([{"x": 1}], [0]), {}, "item 0 is a dict"),
        ("flower", {"subsample": 100}, "doesn't apply"),
    ],
)
def test_bad_data_and_options_are_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        load(Data(source, **options))


@pytest.mark.parametrize("kind", FILES)
def test_too_much_data_is_refused_with_a_remedy_that_works(tmp_path, kind, monkeypatch):
    source = write(kind, tmp_path)[0]
    monkeypatch.setattr(memory, "limit", lambda: 170_000)
    with pytest.raises(InputError, match=r"60 examples of 108 values need .* --subsample 10"):
        load(Data(source))
    assert len(load(Data(source, subsample=10)).y_train) == 10


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/a/b", "a/memory.max"), ("5:cpu:/\n4:memory:/a", "memory/a/memory.limit_in_bytes")],
)
def test_a_containers_limit_is_respected(tmp_path, monkeypatch, membership, file):
    for name, text in {"own": membership, "a/b/memory.max": "max\n", file: "12345\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.limit() == 12345


def test_the_readers_libraries_are_imported_only_when_needed():
    code = (
        "import sys, pcbias._data.loading\n"
        "assert not {'torch', 'PIL', 'pandas', 'sklearn', 'clevercsv'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
