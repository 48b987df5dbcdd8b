"""Finds a dataset by its built-in name or its path."""

import contextlib
import os
import socket
import tarfile
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path

import numpy as np

from pcbias._cache import cache_folder
from pcbias._data.dataset import Dataset
from pcbias._data.npz import read_npz
from pcbias._errors import Error, InputError, first_line

# A name's torchvision class, and the classes that it keeps: all of them if none is listed.
_CIFAR: dict[str, tuple[str, tuple[str, ...]]] = {
    "cifar10": ("CIFAR10", ()),
    "cifar100": ("CIFAR100", ()),
    "cats-and-dogs": ("CIFAR10", ("cat", "dog")),
    "small-mammals": ("CIFAR100", ("hamster", "mouse", "rabbit", "shrew", "squirrel")),
}
BUILT_IN = ("digits", *_CIFAR)


def load(source: str) -> Dataset:
    if source == "digits":
        return _digits()
    if source in _CIFAR:
        return _cifar(source)
    path = Path(source).expanduser()
    if not os.path.exists(path):
        raise InputError(
            f"Dataset {source!r} is neither a file nor a built-in name. "
            f"Give the path of an .npz file, or one of: {', '.join(BUILT_IN)}."
        )
    return read_npz(path)


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    x, y = digits.images[:, None].astype(np.uint8), digits.target.astype(np.int64)
    test = np.arange(len(x)) % 5 == 4
    return Dataset("digits", x[~test], y[~test], x[test], y[test], tuple("0123456789"))


def _cifar(name: str) -> Dataset:
    from filelock import FileLock
    from torchvision import datasets

    source, kept = _CIFAR[name]
    reader = getattr(datasets, source)
    cache = cache_folder()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / f".{source}.lock"), _socket_timeout(30):
            train, test = (reader(cache, train=t, download=True) for t in (True, False))
    except (OSError, RuntimeError, EOFError, HTTPException, tarfile.TarError) as error:
        raise Error(
            f"Couldn't download {name} into {cache}: {first_line(error)}. Check the network, "
            f"or fetch {reader.url} yourself and put it in that folder. "
            "$PCBIAS_CACHE names another folder, and --preset quick needs no download."
        ) from error

    classes = kept or tuple(train.classes)
    relabel = np.array([classes.index(c) if c in classes else -1 for c in train.classes])
    y_train, y_test = relabel[train.targets], relabel[test.targets]
    x_train = train.data[y_train >= 0].transpose(0, 3, 1, 2)
    x_test = test.data[y_test >= 0].transpose(0, 3, 1, 2)
    return Dataset(name, x_train, y_train[y_train >= 0], x_test, y_test[y_test >= 0], classes)


@contextlib.contextmanager
def _socket_timeout(seconds: float) -> Iterator[None]:
    """torchvision sets no timeout, so a dead connection would hang for ever."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(seconds)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
