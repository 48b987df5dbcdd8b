"""Chooses examples: classes, a test split and a subsample."""

import unicodedata
from collections import Counter, defaultdict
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


def keep_together(labels: np.ndarray, test: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The mask `test`, changed as little as it takes for equal `inputs` to lie in one split.

    Each class keeps its number of test examples as far as its groups of copies allow, and at least
    one training example.
    """
    if not np.intersect1d(inputs[test], inputs[~test]).size:
        return test
    by_input = defaultdict(list)
    for row in np.argsort(labels, kind="stable").tolist():
        by_input[inputs[row]].append(row)
    found = list(by_input.values())
    groups = [found[index] for index in np.random.RandomState(_SPLIT_SEED).permutation(len(found))]
    groups.sort(key=lambda rows: not test[rows[0]])  # A group follows its first row, if it fits.
    sizes = np.bincount(labels)
    wanted, held = np.bincount(labels[test], minlength=len(sizes)), np.zeros_like(sizes)
    moved = np.zeros_like(test)

    def hold(rows: list[int], most: np.ndarray) -> None:
        own = Counter(labels[rows].tolist())
        if all(held[label] + n <= most[label] for label, n in own.items()):
            moved[rows] = True
            held[list(own)] += list(own.values())

    for rows in groups:
        hold(rows, wanted)
    most = sizes - 1
    for rows in sorted(groups, key=len):  # A class whose groups are all too large gives its least.
        if not held[labels[rows[0]]]:
            hold(rows, most)
    return moved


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
