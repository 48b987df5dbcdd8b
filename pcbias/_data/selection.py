"""Chooses examples: classes, a test split and a subsample."""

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


def keep_together(labels: np.ndarray, test: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The mask `test`, changed as little as it takes for equal `inputs` to lie in one split.

    Each class keeps its number of test examples as far as its groups of copies allow, and at least
    one training example.
    """
    if not np.isin(inputs[test], inputs[~test]).any():
        return test
    # Groups of copies are numbered as they first come in class order, and then shuffled.
    by_class = np.argsort(labels, kind="stable")
    _, starts, group = np.unique(inputs[by_class], return_index=True, return_inverse=True)
    first_rows = by_class[starts]
    order = np.argsort(starts)[np.random.RandomState(_SPLIT_SEED).permutation(len(starts))]
    order = order[np.argsort(~test[first_rows[order]], kind="stable")]  # Test rows' groups lead.

    # Group g has `counts[i]` rows of class `classes[i]`, for i from `ends[g]` to `ends[g + 1]`.
    sizes = np.bincount(labels)
    pairs, pair_sizes = np.unique(group * len(sizes) + labels[by_class], return_counts=True)
    ends = np.searchsorted(pairs, np.arange(len(starts) + 1) * len(sizes)).tolist()
    classes, counts = (pairs % len(sizes)).tolist(), pair_sizes.tolist()
    held, chosen = [0] * len(sizes), np.zeros(len(starts), bool)

    def hold_if_it_fits(g: int, most: list[int]) -> None:
        own = range(ends[g], ends[g + 1])
        for i in own:
            if held[classes[i]] + counts[i] > most[classes[i]]:
                return
        chosen[g] = True
        for i in own:
            held[classes[i]] += counts[i]

    wanted = np.bincount(labels[test], minlength=len(sizes)).tolist()
    for g in order.tolist():
        hold_if_it_fits(g, wanted)
    # A class whose groups were all too large holds out its smallest.
    order, most = order[np.array(held)[labels[first_rows[order]]] == 0], (sizes - 1).tolist()
    for g in order[np.argsort(np.bincount(group)[order], kind="stable")].tolist():
        if not held[classes[ends[g]]]:
            hold_if_it_fits(g, most)
    moved = np.empty_like(test)
    moved[by_class] = chosen[group]
    return moved


def check_subsample(size: int, classes: int) -> None:
    if size < classes:
        raise InputError(
            f"A subsample of {size} can't hold all {classes} classes. "
            "Raise --subsample, or choose fewer with --classes A,B."
        )


def subsample(labels: np.ndarray, size: int, seed: int = 0) -> np.ndarray:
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
    return _draw(labels, counts, _SUBSAMPLE_SEED + seed)


def _draw(labels: np.ndarray, counts: np.ndarray, seed: int) -> np.ndarray:
    """Draws by position within a class, so that a folder per class and a table agree.

    Datasets' ids depend on the draw, and only `RandomState` keeps its stream in every numpy.
    """
    chosen = np.zeros(len(labels), bool)
    by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    for rows, count in zip(by_class, counts, strict=True):
        chosen[np.random.RandomState(seed).permutation(rows)[:count]] = True
    return chosen
