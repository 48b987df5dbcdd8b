"""The datasets that have a name."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.data import TABLE_OPTIONS, Data
from pcbias._data import downloads
from pcbias._data.dataset import Dataset, Outline
from pcbias._data.flower import flower
from pcbias._data.outlines import OUTLINES
from pcbias._data.readers.arrays import array_part
from pcbias._data.readers.assemble import assemble
from pcbias._data.readers.image_folder import read_classes
from pcbias._data.readers.listing import entries
from pcbias._data.readers.part import Part
from pcbias._data.selection import check_subsample, find_classes

# A name's download, and the classes that it keeps: all of them if none is listed.
_DOWNLOADED: dict[str, tuple[str, tuple[str, ...]]] = {
    "cifar10": ("cifar10", ()),
    "cifar100": ("cifar100", ()),
    "cats-and-dogs": ("cifar10", ("cat", "dog")),
    "small-mammals": ("cifar100", ("hamster", "mouse", "rabbit", "shrew", "squirrel")),
    "stl10": ("stl10", ()),
}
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
    return assemble(name, downloads.parts(parent, data.source), chosen)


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
    return downloads.at_hand(_DOWNLOADED[name][0]) if name in _DOWNLOADED else not missing(name)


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
        refused += ["classes", "subsample", "image_size", "encoder"]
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
