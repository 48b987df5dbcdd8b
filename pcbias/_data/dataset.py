"""A labelled dataset as it came from its source."""

import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pcbias._data.spectrum import sample_rows

# From an encoder's files, the kind of input, batches and their number: each batch's embeddings.
Embed = Callable[[Any, str, Iterable[Sequence[Any]], int], Iterable[np.ndarray]]

# An input repeats by nature if it is over this share of the rows, and more than a few of them.
_LARGE_SHARE, _FEW_COPIES = 0.05, 10
_CHANCE = 0.01  # Or if chance alone would give it this share of its copies.
_SHORT = 64  # Rows of up to this many bytes are compared as they are, and longer ones by a hash.


def is_image(shape: tuple[int, ...]) -> bool:
    return shape[1:] != (1, 1)


def example_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """As users' code sees an example: [channels, height, width], or [features]."""
    return shape if is_image(shape) else shape[:1]


def ranges(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's least and greatest value, in float64."""
    return x.min(axis=(0, 2, 3)).astype(np.float64), x.max(axis=(0, 2, 3)).astype(np.float64)


def first_copies(*arrays: np.ndarray) -> np.ndarray:
    """For each row of the arrays in turn, the index of the first row with the same values."""
    kind = np.result_type(*arrays)

    def keys(x: np.ndarray) -> list[bytes]:
        x = np.add(x, kind.type(0), order="C").reshape(len(x), -1)  # -0.0 becomes 0.0.
        rows = x.view(f"V{x[0].nbytes}").ravel().tolist()
        return rows if x[0].nbytes <= _SHORT else [hashlib.sha256(row).digest() for row in rows]

    blocks = (x[start : start + 1024] for x in arrays for start in range(0, len(x), 1024))
    return first_indices(itertools.chain.from_iterable(map(keys, blocks)))


def first_indices(keys: Iterable[bytes]) -> np.ndarray:
    """For each key, the index at which it first comes."""
    first: dict[bytes, int] = {}
    return np.fromiter(map(first.setdefault, keys, itertools.count()), np.int64)


@dataclass(frozen=True)
class Outline:
    """A dataset's sizes, which are enough to plan a sweep."""

    name: str
    shape: tuple[int, ...]
    classes: int
    train: int
    test: int

    @property
    def is_image(self) -> bool:
        return is_image(self.shape)


# The large built-in datasets, so that a sweep can be planned without downloading them. The classes
# of each are all of one size. ImageNet's have at most this many training images.
OUTLINES = {
    outline.name: outline
    for outline in (
        Outline("cifar10", (3, 32, 32), 10, 50_000, 10_000),
        Outline("cifar100", (3, 32, 32), 100, 50_000, 10_000),
        Outline("cats-and-dogs", (3, 32, 32), 2, 10_000, 2_000),
        Outline("small-mammals", (3, 32, 32), 5, 2_500, 500),
        Outline("stl10", (3, 96, 96), 10, 5_000, 8_000),
        Outline("imagenet20", (3, 64, 64), 20, 26_000, 1_000),
    )
}


class Draw(NamedTuple):
    """Which subsample a dataset is."""

    pool: str  # A hash that the subsamples of one source and size share.
    seed: int


@dataclass(frozen=True, eq=False)
class Dataset:
    """Inputs are [n, channels, height, width], and labels index `classes`.

    Rows of plain features are [n, features, 1, 1]: each feature is a channel of its own.
    """

    name: str
    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    classes: tuple[str, ...]
    # For each split, where its examples came from.
    names: Mapping[str, Sequence[str]] | None = None
    notes: tuple[str, ...] = ()  # Warnings for the user.
    summary: tuple[str, ...] = ()  # What was read, such as which columns became the inputs.
    # Neither of these is part of its id. Each example's group, with the training split first:
    groups: Sequence[str | None] | None = None
    draw: Draw | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x_train.shape[1:]

    @property
    def is_image(self) -> bool:
        return self.outline.is_image

    @property
    def outline(self) -> Outline:
        sizes = len(self.classes), len(self.y_train), len(self.y_test)
        return Outline(self.name, self.shape, *sizes)

    @property
    def one_scale(self) -> bool:
        """Whether its features are in one unit, which standardising must keep."""
        return False

    @property
    def pictures(self) -> tuple[np.ndarray, np.ndarray] | None:
        """What a gallery shows of each split."""
        return (self.x_train, self.x_test) if self.is_image else None

    @property
    def texts(self) -> Sequence[str] | None:
        """What a gallery shows in place of pictures, with the training split first."""
        return None

    @functools.cached_property
    def first_rows(self) -> np.ndarray:
        """`first_copies` of the inputs, training split first."""
        return first_copies(self.x_train, self.x_test)

    @functools.cached_property
    def originals(self) -> np.ndarray:
        """`first_rows`, except that an input which repeats by nature is a new example each time.

        In a table of categories, many different examples have the same combination. Keeping them
        in one split would give the splits different distributions.
        """
        first = self.first_rows
        sizes = np.bincount(first, minlength=len(first))
        natural = sizes > max(_FEW_COPIES, _LARGE_SHARE * len(first))
        if not (self.one_scale or self.is_image):
            rows = np.flatnonzero(sizes > 1)
            expected = np.full(len(rows), float(len(first)))  # If the features were independent.
            for feature in range(self.shape[0]):
                if not len(rows):
                    break
                column = np.r_[self.x_train[:, feature, 0, 0], self.x_test[:, feature, 0, 0]]
                levels, value, counts = np.unique(column, return_inverse=True, return_counts=True)
                # A measurement's value is common only if other inputs have it too.
                discrete = len(levels) <= _FEW_COPIES or (levels == levels.round()).all()
                alike = counts[value[rows]] - (0 if discrete else sizes[rows])
                expected = expected * alike / len(first)
                likely = expected > _CHANCE * sizes[rows]
                rows, expected = rows[likely], expected[likely]
            natural[rows] = True
        return np.where(natural[first], np.arange(len(first)), first)

    @functools.cached_property
    def copies(self) -> np.ndarray | None:
        """For each training row, the first that has its input. None if they all differ."""
        first = self.originals[: len(self.y_train)]
        return first if (first != np.arange(len(first))).any() else None

    @functools.cached_property
    def test_copies(self) -> np.ndarray | None:
        """For each test row, the first training row with its input, or -1. None if none has one."""
        first = self.originals[(n := len(self.y_train)) :]
        return np.where(first < n, first, -1) if (first < n).any() else None

    @property
    def shared_examples(self) -> int:
        """How many of the test examples are training examples too."""
        return 0 if self.test_copies is None else int((self.test_copies >= 0).sum())

    def sample(self, most: int) -> "Dataset":
        """Some of the training examples, and no test split."""
        rows = sample_rows(len(self.y_train), most)
        x, y = self.x_train[rows], self.y_train[rows]
        return Dataset(self.name, x, y, x[:0], y[:0], self.classes)

    def complete(self, say: Callable[[str], object], elsewhere: Embed | None = None) -> None:
        """Computes inputs that were put off, such as embeddings. `say` reports the progress."""

    def example_names(self, split: str) -> list[str]:
        """Each example's file or row in the source."""
        if self.names is not None:
            return list(self.names[split])
        labels = {"train": self.y_train, "test": self.y_test}[split]
        return [f"{split}/{row}" for row in range(len(labels))]

    @functools.cached_property
    def id(self) -> str:
        """A fingerprint of the values, whatever their name, path, type or layout in memory."""
        digest = hashlib.sha256()
        for array in (self.x_train, self.y_train, self.x_test, self.y_test):
            digest.update(repr(array.shape).encode())
            for start in range(0, len(array), 1024):
                digest.update(np.ascontiguousarray(array[start : start + 1024], "<f8").data)
        return digest.hexdigest()[:16]
