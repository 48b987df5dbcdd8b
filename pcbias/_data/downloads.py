"""The built-in datasets that torchvision fetches, or their stand-ins in the cache."""

import contextlib
import dataclasses
import functools
import socket
import tarfile
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path

import numpy as np

from pcbias._base.defaults import cache_folder
from pcbias._base.errors import Error, first_line
from pcbias._data.readers.arrays import array_part
from pcbias._data.readers.npz import read_npz
from pcbias._data.readers.part import Numbers, Part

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


def at_hand(name: str) -> bool:
    return any((cache_folder() / file).exists() for file in (f"{name}.npz", *_FILES[name]))


def parts(name: str, wanted: str) -> list[Part]:
    """All of `name`. It stays in memory, since a sweep may take subsets besides `wanted`."""
    cache = cache_folder()
    if (path := cache / f"{name}.npz").exists():
        return list(_stand_in(path, path.stat().st_mtime_ns))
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
def _stand_in(path: Path, modified: int) -> list[Part]:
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
