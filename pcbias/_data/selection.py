"""Chooses examples by their labels alone: classes, a test split and a subsample."""

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from pcbias._base.errors import InputError, unknown

TEST_SHARE = 0.2
_SPLIT_SEED, _SUBSAMPLE_SEED = 0, 1


def find_classes(wanted: Iterable[str | int], names: Sequence[str]) -> list[int]:
    """The positions in `names` of the wanted classes."""
    wanted = [unicodedata.normalize("NFC", str(name)) for name in wanted]
    for name in wanted:
        if name not in names:
            raise unknown("class", name, names)
    return [position for position, name in enumerate(names) if name in wanted]


def hold_out(labels: np.ndarray) -> np.ndarray:
    """A mask of the test examples: a share of each class, and one of any class with two."""
    sizes = np.bincount(labels)
    counts = np.maximum(np.round(sizes * TEST_SHARE).astype(int), sizes > 1)
    return _draw(labels, counts, _SPLIT_SEED)


def check_subsample(size: int, classes: int) -> None:
    if size < classes:
        raise InputError(
            f"A subsample of {size} can't hold all {classes} classes. "
            "Raise --subsample, or choose fewer with --classes A,B."
        )


def subsample(labels: np.ndarray, size: int) -> np.ndarray:
    """A mask of `size` examples, with the classes in proportion and none of them lost."""
    if size >= len(labels):
        return np.ones(len(labels), bool)
    sizes = np.bincount(labels)
    shares = sizes * size / len(labels)
    least = np.minimum(sizes, 1)
    counts = np.maximum(np.floor(shares).astype(int), least)
    while counts.sum() < size:
        counts[np.argmax(shares - counts)] += 1
    while counts.sum() > size:
        counts[np.argmax(np.where(counts > 1, counts - shares, -np.inf))] -= 1
    return _draw(labels, counts, _SUBSAMPLE_SEED)


def _draw(labels: np.ndarray, counts: np.ndarray, seed: int) -> np.ndarray:
    """Draws by position within a class, so that a folder per class and a table agree.

    Datasets' ids rest on the draw, and only `RandomState` keeps its stream in every numpy.
    """
    chosen = np.zeros(len(labels), bool)
    by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    for rows, count in zip(by_class, counts, strict=True):
        chosen[np.random.RandomState(seed).permutation(rows)[:count]] = True
    return chosen
