"""Whether the test split is like the training split, as the networks will get them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.condition import Condition
from pcbias._data.dataset import Dataset, ranges

SAMPLE = 200  # Rows of each split that give their spreads.
_FEWEST = 10
_MOST_APART = 4  # As a ratio of variances.
_FAR = 1000  # Times the range of the training values.
_ENOUGH = 30  # Training values apart from the usual one, which give that range.
_FILL = 1e30  # From here up, files' marks of missing data. No measurement is that large.


def refuse_stray_values(dataset: Dataset) -> None:
    """One value that dwarfs the others would decide the whole of its split's loss."""
    if dataset.one_scale:  # Embeddings, which may not have been computed yet.
        return
    train, test = dataset.x_train, dataset.x_test
    low, high = ranges(train)
    with np.errstate(over="ignore"):
        least, most = low - _FAR * (high - low), high + _FAR * (high - low)
    for split, x in (("train", train), ("test", test))[: 2 if len(test) else 1]:
        lowest, highest = (low, high) if split == "train" else ranges(x)
        doubtful = (lowest < least) | (highest > most) | (np.maximum(-lowest, highest) >= _FILL)
        for channel in np.flatnonzero(doubtful).tolist():
            values, usual = x[:, channel].astype(np.float64), np.median(train[:, channel])
            stray = (np.abs(values) >= _FILL) & (abs(float(usual)) < _FILL / 1e10)
            # The few values of a sparse feature say little of its range.
            if np.count_nonzero(train[:, channel] != usual) >= min(_ENOUGH, len(train) / 4):
                stray |= (values < least[channel]) | (values > most[channel])
            if stray.any():
                _refuse(dataset, split, channel, stray)


def _refuse(dataset: Dataset, split: str, channel: int, stray: np.ndarray) -> None:
    row, *place = np.argwhere(stray)[0]
    value = (dataset.x_train if split == "train" else dataset.x_test)[row, channel, *place]
    rows = int(stray.any(axis=(1, 2)).sum())
    more = f", and {rows - 1:,} more of that split have such values" * (rows > 1)
    raise InputError(
        f"The {split} example {dataset.example_names(split)[row]!r} of {dataset.name} has "
        f"{value:g} in {'channel' if dataset.is_image else 'feature'} {channel + 1}, which dwarfs "
        f"the training split's values there{more}. If it marks missing data, fill it in or remove "
        "the example. Otherwise put both splits in one unit."
    )


def relative_spread(train: np.ndarray, test: np.ndarray) -> float | None:
    """The test rows' squared distance from the centre, over the training rows'.

    The centre is the training split's, unless the test rows are packed far closer round their own.
    A few rows can move a mean, and discrete features a median, so the ratio nearer to 1 counts.
    """

    def spread(rows: np.ndarray, centre: np.ndarray) -> np.ndarray:
        distances = ((rows - centre.mean(axis=0)) ** 2).sum(axis=1)
        return np.array([distances.mean(), np.median(distances)])

    if min(len(train), len(test)) < _FEWEST or not (usual := spread(train, train)).all():
        return None
    own, across = (np.median([*spread(test, centre) / usual, 1]) for centre in (test, train))
    return float(own if own < 1 / _MOST_APART else across)


def unlike_splits(
    conditions: Mapping[str, Condition], rows: Mapping[str, Mapping[str, Any]]
) -> tuple[list[str], str]:
    """The ids of the conditions whose splits are unlike, raw ones first, and the first's cause.

    `rows` are those of the table `conditions`.
    """
    ids = [id for id in conditions if unlike(rows[id].get("test_spread"))]
    ids.sort(key=lambda id: conditions[id].whitened)
    if not ids:
        return [], ""
    return ids, spread_in_words(rows[ids[0]]["test_spread"], conditions[ids[0]].whitened)


def unlike(spread: float | None) -> bool:
    return spread is not None and not 1 / _MOST_APART <= spread <= _MOST_APART


def spread_in_words(spread: float, whitened: bool) -> str:
    remedy = (
        "Whitening does that when the examples are few for their features, and a lower whiten_rank "
        "avoids it"
        if whitened
        else "See that both splits are in one unit, and that no rare feature dwarfs the others"
    )
    return (
        f"As prepared, the test split has {spread:.2g} times the variance of the training split, "
        f"which is not what the networks trained on. {remedy}."
    )


def copies_in_words(copies: int, test: int) -> str:
    return (
        f"{copies:,} of the {test:,} test examples {'is a copy' if copies == 1 else 'are copies'} "
        "of training examples, which the networks have seen."
    )
