"""Built-in datasets and users' files."""

import functools
import hashlib
import http.server
import io
import pickle
import socket
import tarfile
import threading

import numpy as np
import pytest
from torchvision import datasets

from helpers import call, images, save
from pcbias import InputError
from pcbias._conditions.data import Data
from pcbias._data import built_in, loading
from pcbias._data.dataset import Outline

TOY = images()
NHWC = TOY.x_train.transpose(0, 2, 3, 1)


def test_digits_is_split_the_same_way_for_ever():
    digits = loading.load("digits")
    assert (len(digits.y_train), len(digits.y_test), digits.shape) == (1438, 359, (1, 8, 8))
    assert digits.id == "dfe92b92fa5d2096"


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"x_train": np.asfortranarray(NHWC)},
        {"y_train": TOY.y_train + 1, "y_test": TOY.y_test + 1},
        {"y_train": TOY.y_train * 7.0, "y_test": TOY.y_test[:, None] * 7},
        {"y_train": np.array([*"abc"])[TOY.y_train], "y_test": np.array([*"abc"], "S")[TOY.y_test]},
    ],
)
def test_the_same_data_saved_another_way_is_the_same_dataset(tmp_path, changes):
    assert loading.load(str(save(tmp_path / "other name.npz", TOY, **changes))).id == TOY.id


def test_channels_first_and_pixel_types(tmp_path):
    x = np.random.default_rng(0).integers(256, size=(60, 3, 8, 8), dtype=np.uint8)
    layouts = (x, x.transpose(0, 2, 3, 1), x.astype(np.float32))
    paths = [
        save(tmp_path / f"{i}.npz", TOY, x_train=v, x_test=v[:20]) for i, v in enumerate(layouts)
    ]
    assert len({loading.load(str(path)).id for path in paths}) == 1


@pytest.mark.parametrize(
    "keys",
    [
        ("X_train", "Y_train", "X_test", "Y_test"),
        ("train_images", "train_labels", "val_images", "val_labels"),
    ],
)
def test_other_usual_keys(tmp_path, keys):
    arrays = TOY.x_train, TOY.y_train, TOY.x_test, TOY.y_test
    np.savez(tmp_path / "a.npz", **dict(zip(keys, arrays, strict=True)))
    found = loading.load(Data(tmp_path / "a.npz"))
    assert found.id == TOY.id and found.example_names("test")[17] == "test/17"


@pytest.mark.parametrize("pattern", ["{1}_{0}.npy", "{0}-{1}.npy", "{0}/{1}.npy"])
def test_a_folder_of_npy_files(tmp_path, pattern):
    def path(split, name):
        return tmp_path / pattern.format(split, name)

    for split in ("train", "test"):
        path(split, "X").parent.mkdir(exist_ok=True)
        np.save(path(split, "X"), getattr(TOY, f"x_{split}"))
        np.save(path(split, "y"), getattr(TOY, f"y_{split}"))
    assert loading.load(Data(tmp_path)).id == TOY.id
    with pytest.raises(InputError, match="give the folder"):
        loading.load(Data(path("train", "X")))
    path("test", "y").unlink()
    assert "has no labels" in loading.load(Data(tmp_path)).notes[0]
    path("train", "X").write_bytes(path("train", "X").read_bytes()[:-8])
    with pytest.raises(InputError, match=r"\.npy: is damaged"):
        loading.load(Data(tmp_path))


@pytest.mark.parametrize("word", ["testing", "val", "dev", "eval"])
def test_an_npz_file_names_its_test_split_as_any_source_may(tmp_path, word):
    arrays = {"x_train": TOY.x_train, "y_train": TOY.y_train, "x_test": TOY.x_train}
    np.savez(tmp_path / "a.npz", **arrays, **{f"x_{word}": TOY.x_test, f"y_{word}": TOY.y_test})
    found = loading.load(Data(tmp_path / "a.npz"))
    assert found.id == TOY.id and "x_test has no labels" in found.notes[0]


def test_a_folder_with_an_npz_file_for_each_split(tmp_path):
    np.savez(tmp_path / "train.npz", x=TOY.x_train, y=TOY.y_train)
    np.savez(tmp_path / "test.npz", x=TOY.x_test, y=TOY.y_test)
    assert loading.load(Data(tmp_path)).id == TOY.id


def test_a_subsample_of_a_file_of_many_blocks(tmp_path):
    x = np.arange(200, dtype=np.uint8)[:, None, None].repeat(160, 1).repeat(160, 2)
    np.savez(tmp_path / "a.npz", x=x, y=np.arange(200) % 2)
    found = loading.load(Data(tmp_path / "a.npz", subsample=9))
    assert [f"row {value}" for value in found.x_train[:, 0, 5, 5]] == found.example_names("train")


def test_a_file_in_the_cache_stands_in_for_a_download(tmp_path, monkeypatch):
    monkeypatch.setenv("PCBIAS_CACHE", str(tmp_path))
    assert not loading.at_hand("cats-and-dogs") and loading.missing("cats-and-dogs") is None
    save(tmp_path / "cifar10.npz", TOY, classes=["cat", "deer", "dog"])
    found, rows = loading.load("cats-and-dogs"), np.flatnonzero(TOY.y_train != 1)
    assert loading.at_hand("cats-and-dogs") and found.name == "cats-and-dogs"
    assert np.array_equal(found.x_train, TOY.x_train[rows]) and found.classes == ("cat", "dog")
    assert found.example_names("train") == [f"train/{row}" for row in rows]


def test_an_outline_needs_no_data(tmp_path, monkeypatch):
    monkeypatch.setenv("PCBIAS_CACHE", str(tmp_path))
    data = Data("stl10", classes=["cat", "dog"], subsample=1200, image_size=48)
    assert loading.outline(data) == Outline("stl10", (3, 48, 48), 2, 1000, 1200)
    assert loading.outline("digits") == Outline("digits", (1, 8, 8), 10, 1438, 359)
    assert not any(tmp_path.iterdir())


def test_stl10_is_read_upright(tmp_path, monkeypatch):
    monkeypatch.setenv("PCBIAS_CACHE", str(tmp_path))
    monkeypatch.setattr(datasets.STL10, "_check_integrity", lambda _: True)
    x = np.random.default_rng(0).integers(256, size=(4, 3, 96, 96), dtype=np.uint8)
    (folder := tmp_path / datasets.STL10.base_folder).mkdir()
    (folder / "class_names.txt").write_text("airplane\nbird\n")
    for split in ("train", "test"):  # Its pixels run down the columns, and its labels start at 1.
        (folder / f"{split}_X.bin").write_bytes(x.swapaxes(2, 3).tobytes())
        (folder / f"{split}_y.bin").write_bytes(bytes([2, 1, 1, 2]))
    assert loading.at_hand("stl10")
    found = loading.load("stl10")
    assert np.array_equal(found.x_test, x) and found.classes[found.y_train[0]] == "bird"


def test_class_names_follow_their_labels(tmp_path):
    changes = {"y_train": TOY.y_train * 2, "y_test": TOY.y_test * 2, "classes": [*"abcde"]}
    assert loading.load(str(save(tmp_path / "a.npz", TOY, **changes))).classes == ("a", "c", "e")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": None}, "lacks y_test"),
        ({"x_train": np.where(np.arange(60)[:, None, None, None] == 7, np.nan, NHWC)}, "row 7"),
        ({"x_test": np.full((20, 4, 4, 3), np.inf)}, "row 0 of x_test is not finite"),
        ({"x_train": NHWC * 1e200}, "too large"),
        ({"x_test": np.zeros((20, 5, 5, 3))}, "one shape"),
        ({"x_test": np.zeros((0, 4, 4, 3))}, "at least one example"),
        ({"x_train": np.ones_like(NHWC)}, "is the same"),
        ({"x_train": NHWC.astype(str)}, "integers or floats"),
        ({"x_train": np.array([None] * 60)}, "pickled"),
        ({"y_train": TOY.y_train[:-1]}, "one label per example"),
        ({"y_train": TOY.y_train + 0.5}, "whole numbers"),
        ({"y_train": TOY.y_train * 0, "y_test": TOY.y_test * 0}, "single class"),
        ({"y_test": TOY.y_test + 1}, "has no training examples"),
        ({"classes": ["cat", "dog"]}, "2 names for 3 labels"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, changes, message):
    with pytest.raises(InputError, match=rf"bad\.npz: .*{message}"):
        loading.load(str(save(tmp_path / "bad.npz", TOY, **changes)))


def test_damage_anywhere_is_refused_or_harmless(tmp_path):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, **np.load(save(path, TOY)))
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    places = [*range(120), *rng.integers(len(whole), size=60), *range(len(whole) - 260, len(whole))]
    for i in places:
        for content in (whole[:i], whole[:i] + bytes([whole[i] ^ 0x5B]) + whole[i + 1 :]):
            path.write_bytes(content)
            try:
                assert loading.load(str(path)).id == TOY.id
            except InputError as error:
                assert "a.npz" in str(error)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A loopback server with small archives in CIFAR's format, which torchvision is pointed at."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    server = http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("PCBIAS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def publish(reader, names):
        labels = list(range(len(names))) * 2
        # The red plane holds the label, and the other two hold 200.
        pixels = np.array([[label] * 1024 + [200] * 2048 for label in labels], np.uint8)
        batch = pickle.dumps({"data": pixels, "labels": labels})
        meta = pickle.dumps({reader.meta["key"]: names})
        with tarfile.open(tmp_path / reader.filename, "w:gz") as archive:
            for name, content in (("a", batch), ("b", batch), (reader.meta["filename"], meta)):
                entry = tarfile.TarInfo(f"{reader.base_folder}/{name}")
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
        changes = {
            "url": f"http://127.0.0.1:{server.server_port}/{reader.filename}",
            "tgz_md5": hashlib.md5((tmp_path / reader.filename).read_bytes()).hexdigest(),
            "train_list": [["a", hashlib.md5(batch).hexdigest()]],
            "test_list": [["b", hashlib.md5(batch).hexdigest()]],
            "meta": reader.meta | {"md5": hashlib.md5(meta).hexdigest()},
        }
        for key, value in changes.items():
            monkeypatch.setattr(reader, key, value)

    publish(datasets.CIFAR10, ["bird", "cat", "deer", "dog"])
    publish(datasets.CIFAR100, ["apple", "hamster", "mouse", "rabbit", "rose", "shrew", "squirrel"])
    yield requests
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("cifar10", [0, 1, 2, 3]),
        ("cats-and-dogs", [1, 3]),
        ("cifar100", list(range(7))),
        ("small-mammals", [1, 2, 3, 5, 6]),
    ],
)
def test_cifar_is_downloaded_once_and_cut_to_its_classes(mirror, name, kept):
    dataset = loading.load(name)
    assert dataset.shape == (3, 32, 32) and len(dataset.classes) == len(kept)
    assert list(dataset.y_train) == list(range(len(kept))) * 2
    assert list(dataset.x_train[:, 0, 5, 9]) == kept * 2 and (dataset.x_test[:, 1:] == 200).all()
    mirror.clear()
    built_in._download.cache_clear()
    assert loading.at_hand(name)
    assert loading.load(name).id == dataset.id and not mirror


@pytest.mark.parametrize("file", ["a", "batches.meta"])
def test_a_damaged_download_is_unpacked_again(mirror, tmp_path, file):
    first = loading.load("cifar10")
    path = tmp_path / "cache" / datasets.CIFAR10.base_folder / file
    path.write_bytes(path.read_bytes()[:-9] + b"\xff" + path.read_bytes()[-8:])
    built_in._download.cache_clear()
    again = loading.load("cifar10")
    assert (again.id, again.classes) == (first.id, first.classes)


@pytest.mark.parametrize("fault", ["refused", "absent", "corrupt"])
def test_a_failed_download_names_the_cause_and_the_remedy(
    mirror, fault, tmp_path, monkeypatch, capsys
):
    archive = tmp_path / datasets.CIFAR10.filename
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        if fault == "refused":
            monkeypatch.setattr(
                datasets.CIFAR10, "url", f"http://127.0.0.1:{closed.getsockname()[1]}"
            )
        elif fault == "absent":
            archive.unlink()
        else:
            archive.write_bytes(b"<html>Sign in to this network</html>")
        status, _, errors = call(capsys, "run", "loc", "--preset", "cpu", "--store", tmp_path / "s")
    assert status == 1 and "Couldn't download cats-and-dogs" in errors and "PCBIAS_CACHE" in errors
    assert not (tmp_path / "s").exists()
