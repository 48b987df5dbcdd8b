"""Makes a dataset from what a reader found. Examples are chosen first, and only those are read."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data import selection
from pcbias._data.dataset import Dataset
from pcbias._data.encoders.dataset import EncodedDataset
from pcbias._data.encoders.originals import read_originals
from pcbias._data.readers.classes import number_classes
from pcbias._data.readers.gather import Chosen, gather
from pcbias._data.readers.listing import some
from pcbias._data.readers.part import Part
from pcbias._spec.data import Data

_MARKERS = ("-1", "-9", "-99", "-100", "-999", "-9999", "99", "255", "999", "9999")


def assemble(name: str, parts: Sequence[Part], data: Data) -> Dataset:
    origin = parts[0].origin
    notes = [note for part in parts for note in part.notes]
    labels, classes = number_classes(parts)
    test = np.concatenate([part.test for part in parts])
    kept = selection.find_classes(_wanted(data, parts, classes), classes)
    rows = np.flatnonzero(np.isin(labels, kept))
    if len(kept) < 2:
        raise InputError(
            f"{origin}: it has a single class, {classes[kept[0]]!r}. "
            "Classification needs two or more."
        )
    if not test[rows].any():
        test[rows] = selection.hold_out(labels[rows])
        notes.append(
            f"no test split was found, so a seeded stratified {selection.TEST_SHARE:.0%} "
            "was held out."
        )
    splits = [rows[~test[rows]], rows[test[rows]]]
    _check_splits(parts, labels, classes, *splits)
    notes += _unnamed(parts)
    notes += _doubts([classes[label] for label in kept], np.bincount(labels)[kept])
    if data.subsample:
        selection.check_subsample(data.subsample, len(kept))
        splits = [split[selection.subsample(labels[split], data.subsample)] for split in splits]

    chosen = [_by_part(parts, split) for split in splits]
    y_train, y_test = (np.searchsorted(kept, labels[split]) for split in splits)
    names: dict[str, Sequence[str]] = {
        split: [part.name(row) for part, own in found for row in own.tolist()]
        for split, found in zip(("train", "test"), chosen, strict=True)
    }
    summary = tuple(f"{name}: {part.summary}" for part in parts[:1] if part.summary)
    kept_names = tuple(classes[label] for label in kept)

    def told() -> tuple[str, ...]:
        return tuple(f"{name}: {note}" for note in dict.fromkeys(notes))

    if data.encoder or data.text_column:
        originals = read_originals(chosen[0], chosen[1], data, notes)
        return EncodedDataset(name, originals, y_train, y_test, kept_names, names, told(), summary)
    x_train, x_test = gather(chosen[0], chosen[1], data.image_size, notes)
    if (x_train.min(axis=0) == x_train.max(axis=0)).all():
        raise InputError(f"{origin}: every training example is the same. Check how it was saved.")
    return Dataset(name, x_train, y_train, x_test, y_test, kept_names, names, told(), summary)


def _wanted(data: Data, parts: Sequence[Part], classes: list[str]) -> Sequence[str | int]:
    """A class that has a name can be chosen by its number too."""
    names = {str(number): name for number, name in (parts[0].classes or {}).items()}
    return [own if own in classes else names.get(str(own), own) for own in data.classes] or classes


def _unnamed(parts: Sequence[Part]) -> list[str]:
    """Parts match by number if one has no names, and numbers shift where a class is absent."""
    numbered = [part for part in parts if part.labels.dtype.kind != "U"]
    mixed = len({part.classes is None for part in numbered}) > 1
    if not mixed or len({np.unique(part.labels).tobytes() for part in numbered}) == 1:
        return []
    return [
        "only some of the data names its classes, so labels are matched by number. "
        "Check that both splits number the classes alike."
    ]


def _doubts(classes: list[str], sizes: np.ndarray) -> list[str]:
    """Signs of a slip in the labels, such as a row of totals."""
    spellings = Counter(name.casefold() for name in set(classes))
    found = {
        "have a single example": [name for name, n in zip(classes, sizes, strict=True) if n == 1],
        "differ only in letter case": [name for name in classes if spellings[name.casefold()] > 1],
        "look like lists of labels": [name for name in classes if name[:1] + name[-1:] == "[]"],
        "usually mark unlabelled rows, which --classes A,B leaves out": _markers(classes),
    }
    return [
        f"check the classes that {why}: {some(names)}." for why, names in found.items() if names
    ]


def _markers(classes: list[str]) -> list[str]:
    """Such as torch's -100, far from the other numbers. -1 and 1 are two classes."""
    rest = [name for name in classes if name not in _MARKERS]
    if len(rest) < 2 or not all(name.isdecimal() and len(name) < 19 for name in rest):
        return []
    top = max(map(int, rest))
    return [name for name in classes if name in _MARKERS and not 0 <= int(name) <= 2 * top]


def _check_splits(
    parts: Sequence[Part],
    labels: np.ndarray,
    classes: list[str],
    train: np.ndarray,
    test: np.ndarray,
) -> None:
    if not len(test):
        raise InputError(
            f"{parts[0].origin}: every class has one example, so none can be held out. "
            "Check that the labels are classes, and not names or measurements."
        )
    if len(unseen := test[~np.isin(labels[test], labels[train])]):
        part, rows = _by_part(parts, unseen)[0]
        raise InputError(
            f"{part.where(rows[0])} is a test example of class {classes[labels[unseen[0]]]!r}, "
            "which has no training examples. Give it some, or choose classes with --classes A,B."
        )


def _by_part(parts: Sequence[Part], rows: np.ndarray) -> Chosen:
    """Rows of all the parts end to end, as each part's own rows."""
    starts = np.cumsum([0, *map(len, parts)])[:-1]
    pieces = np.split(rows, np.searchsorted(rows, starts[1:]))
    return [
        (part, own - start)
        for part, start, own in zip(parts, starts, pieces, strict=True)
        if len(own)
    ]
