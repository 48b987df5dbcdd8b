"""The built-in datasets. torchvision downloads the large ones, unless the cache has them."""

import contextlib
import dataclasses
import functools
import os
import socket
import tarfile
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path

import numpy as np

from pcbias._base.environment import cache_folder
from pcbias._base.errors import Error, InputError, first_line
from pcbias._conditions.data import TABLE_OPTIONS, Data
from pcbias._data.assemble import assemble
from pcbias._data.dataset import OUTLINES, Dataset, Outline
from pcbias._data.flower import flower
from pcbias._data.readers.files import entries
from pcbias._data.readers.formats.arrays import array_part
from pcbias._data.readers.formats.npz import read_npz
from pcbias._data.readers.image_folders import read_classes
from pcbias._data.readers.part import Numbers, Part
from pcbias._data.selection import check_subsample, find_classes

# For each name, the dataset to download and the classes to keep. An empty list keeps them all.
_DOWNLOADED: dict[str, tuple[str, tuple[str, ...]]] = {
    "cifar10": ("cifar10", ()),
    "cifar100": ("cifar100", ()),
    "cats-and-dogs": ("cifar10", ("cat", "dog")),
    "small-mammals": ("cifar100", ("hamster", "mouse", "rabbit", "shrew", "squirrel")),
    "stl10": ("stl10", ()),
}
# What torchvision leaves in the cache. They are named here because importing it takes seconds.
_FILES = {
    "cifar10": ("cifar-10-batches-py", "cifar-10-python.tar.gz"),
    "cifar100": ("cifar-100-python", "cifar-100-python.tar.gz"),
    "stl10": ("stl10_binary", "stl10_binary.tar.gz"),
}
# torchvision has no checksum for the file that lists these.
_STL10_CLASSES = (
    "airplane",
    "bird",
    "car",
    "cat",
    "deer",
    "dog",
    "horse",
    "monkey",
    "ship",
    "truck",
)
NAMES = ("digits", *OUTLINES, "flower")


def load(data: Data) -> Dataset:
    _check_options(data)
    name = data.name or data.source
    if data.source == "flower":
        return dataclasses.replace(flower(), name=name)
    if data.source == "digits":
        return assemble(name, _digits(), data)
    if data.source == "imagenet20":
        if not (data.image_size or data.encoder):  # An encoder resizes the originals itself.
            data = dataclasses.replace(data, image_size=OUTLINES["imagenet20"].shape[1])
        return assemble(name, _imagenet20(), data)
    parent, kept = _DOWNLOADED[data.source]
    chosen = dataclasses.replace(data, classes=data.classes or kept)
    return assemble(name, _downloaded(parent, data.source), chosen)


def outline(data: Data) -> Outline:
    if data.source not in OUTLINES:
        return load(data).outline
    _check_options(data)
    whole = OUTLINES[data.source]
    classes = len(data.classes) or whole.classes
    train, test = (n // whole.classes * classes for n in (whole.train, whole.test))
    if data.subsample:
        check_subsample(data.subsample, classes)
        train, test = min(train, data.subsample), min(test, data.subsample)
    shape = (whole.shape[0], data.image_size, data.image_size) if data.image_size else whole.shape
    return Outline(data.name or whole.name, shape, classes, train, test)


def at_hand(name: str) -> bool:
    if name not in _DOWNLOADED:
        return not missing(name)
    whole = _DOWNLOADED[name][0]
    return any((cache_folder() / file).exists() for file in (f"{whole}.npz", *_FILES[whole]))


def missing(name: str) -> str | None:
    if name != "imagenet20":
        return None
    root = _imagenet_folder()
    if root and all(os.path.isdir(root / split) for split in ("train", "val")):
        return None
    return (
        "imagenet20 is read from your own copy of ImageNet, which can't be downloaded. Set "
        "$PCBIAS_IMAGENET to the folder whose train/ and val/ hold a folder per class"
        + (f"; {root} lacks them." if root else ".")
    )


def _check_options(data: Data) -> None:
    refused = ["test", *TABLE_OPTIONS]
    if data.source == "flower":
        refused += ["classes", "subsample", "subsample_seed", "image_size", "encoder", "relabel"]
    for option in refused:
        if getattr(data, option) not in (None, (), False):
            raise InputError(f"{option} doesn't apply to {data.source}. Leave it out.")
    if data.source in _DOWNLOADED and (kept := _DOWNLOADED[data.source][1]):
        find_classes(data.classes, kept)


def _digits() -> list[Part]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    x, y = digits.images.astype(np.uint8), digits.target
    test = np.arange(len(x)) % 5 == 4
    return [
        array_part("digits", "train", x[~test], y[~test]),
        array_part("digits", "test", x[test], y[test]),
    ]


def _imagenet_folder() -> Path | None:
    folder = os.environ.get("PCBIAS_IMAGENET")
    return Path(os.path.expanduser(folder)) if folder else None


def _imagenet20() -> list[Part]:
    """Twenty classes, evenly spaced through the sorted folders: every 50th of the full set."""
    root = _imagenet_folder()
    if (cause := missing("imagenet20")) or root is None:
        raise InputError(cause)
    names = sorted(folder.name for folder in entries(root / "train")[0])
    if len(names) < 20:
        raise InputError(
            f"{root / 'train'} has {len(names)} class folders, and imagenet20 needs 20 or more. "
            "Unpack each class's archive into a folder of its own."
        )
    kept = names[:: len(names) // 20][:20]
    train, test = (read_classes(root, root / split, kept) for split in ("train", "val"))
    return [train, test.as_test()]


def _downloaded(name: str, wanted: str) -> list[Part]:
    """All of `name`, which stays in memory for other subsets. Errors call it `wanted`."""
    cache = cache_folder()
    if (path := cache / f"{name}.npz").exists():
        return list(_cached_npz(path, path.stat().st_mtime_ns))
    try:
        return list(_download(name, cache))
    except (OSError, RuntimeError, EOFError, HTTPException, tarfile.TarError) as error:
        from torchvision import datasets

        raise Error(
            f"Couldn't download {wanted} into {cache}: {first_line(error)}. Check the network, "
            f"or fetch {getattr(datasets, name.upper()).url} yourself and put it in that folder. "
            "$PCBIAS_CACHE names another folder, and --preset quick needs no download."
        ) from error


@functools.lru_cache(maxsize=2)
def _cached_npz(path: Path, modified: int) -> list[Part]:
    return [_in_memory(part) for part in read_npz(path)]


def _in_memory(part: Part) -> Part:
    assert isinstance(part.inputs, Numbers)
    return dataclasses.replace(part, inputs=Numbers.of(part.inputs.take(np.arange(len(part)))))


@functools.lru_cache(maxsize=2)
def _download(name: str, cache: Path) -> list[Part]:
    from filelock import FileLock
    from torchvision import datasets

    reader, found = getattr(datasets, name.upper()), []
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / f".{name.upper()}.lock"), _socket_timeout(30):
        # torchvision fetches CIFAR again if its images are damaged, but not if its class names are.
        if name != "stl10" and not datasets.utils.check_integrity(
            cache / reader.base_folder / reader.meta["filename"], reader.meta["md5"]
        ):
            datasets.utils.download_and_extract_archive(
                reader.url, cache, filename=reader.filename, md5=reader.tgz_md5
            )
        for split in ("train", "test"):
            read = reader(cache, split if name == "stl10" else split == "train", download=True)
            labels, classes = (
                (read.labels, _STL10_CLASSES) if name == "stl10" else (read.targets, read.classes)
            )
            part = array_part(name, split, read.data, np.asarray(labels))
            found.append(dataclasses.replace(part, classes=dict(enumerate(classes))))
    return found


@contextlib.contextmanager
def _socket_timeout(seconds: float) -> Iterator[None]:
    """torchvision sets no timeout, so a dead connection would hang for ever."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(seconds)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
