"""Reads a torch Dataset of (input, label) items, and finds its classes through torch's wrappers."""

import bisect
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._conditions.user_code.calling import seeded
from pcbias._data.readers.files import printable
from pcbias._data.readers.formats.arrays import as_input, as_labels, row_names, shape_of, stacked
from pcbias._data.readers.labels import check_numbering, with_gaps
from pcbias._data.readers.part import Part

Places = list[tuple[Any, int]]  # For each item, the dataset that holds it and its row there.

_SEEDED = "its items are transformed at random, so one seeded draw of each is used throughout."
_UNSEEDED = (
    "its items change from draw to draw, by a generator that can't be seeded from outside, so each "
    "run may see other data and train afresh. Draw from torch's, numpy's or Python's global one."
)


def read_torch_dataset(origin: str, split: str | None, source: Any) -> Part:
    """`split` is None where the source has no splits."""
    if hasattr(source, "collate_fn") and not hasattr(source, "__getitem__"):
        raise InputError(
            "A sweep makes its own batches. In place of a DataLoader, give its dataset."
        )

    def where(row: int) -> str:
        return f"{origin}: {'test ' * (split == 'test')}item {row}"

    draws: list[Any] = []  # Every draw of the first item with seed 0. They should be equal.

    def item(row: int, seed: int = 0) -> tuple[Any, Any]:
        found = _fetch(source, int(row), seed, where(row))
        x = as_input(found[0], where(row))
        if row == seed == 0:
            draws.append(np.array(x))
        return x, found[1]

    places = _places(source)
    files = _files(places)
    if files and _keeps_labels(source):  # The labels are known without decoding an image.
        labels, shapes = [label for _, label in files], set()
        if any(base.transform for base, _ in places):
            rows = range(0, len(places), len(places) // 32 + 1)
            shapes = {shape_of(item(row)[0]) for row in rows}
    else:
        labels, shapes = [], set()
        for x, label in map(item, range(len(places))):
            labels.append(label)
            shapes.add(shape_of(x))
    inputs = stacked(origin, lambda row: item(row)[0], shapes or {None} if labels else set(), where)
    y = as_labels(origin, labels)
    if y.size != len(places):
        raise InputError(f"{where(0)} has a label of shape {y.shape[1:]}. Give one class per item.")
    y, gaps = with_gaps(y.reshape(-1), where)
    y, classes = _named(origin, places, y)
    single = len({id(base) for base, _ in places}) == 1

    def name(row: int) -> str:
        if files:
            return files[row][0]
        return row_names(split)(places[row][1] if single else row)

    part = Part(origin, inputs, y, np.zeros(len(y), bool), name, where, classes, gaps=gaps)
    if all(_same(item(0)[0], item(0, seed)[0]) for seed in range(1, 9)):
        return part
    repeats = all(_same(draws[0], x) for x in draws)
    return part.with_summary(_SEEDED) if repeats else part.with_notes(_UNSEEDED)


def _same(a: Any, b: Any) -> bool:
    return np.array_equal(a, b, equal_nan=True)


def _fetch(source: Any, row: int, seed: int, where: str) -> Any:
    """Random transforms get a fixed seed, or the data would have a new id in every run."""
    try:
        with seeded(seed * len(source) + row):
            found = source[row]
    except Exception as error:
        raise InputError(
            f"{where} raised {type(error).__name__} ({first_line(error)}). Repair or drop it."
        ) from error
    if not isinstance(found, tuple | list) or len(found) < 2:
        raise InputError(f"{where} is a {type(found).__name__}. Give (input, label) pairs.")
    return found


def _places(source: Any) -> Places:
    """Looks through `Subset` and `ConcatDataset`."""
    from torch.utils.data import ConcatDataset, Subset

    def place(base: Any, row: int) -> tuple[Any, int]:
        row += len(base) if row < 0 else 0
        if isinstance(base, Subset):
            return place(base.dataset, int(base.indices[row]))
        if isinstance(base, ConcatDataset) and row < len(base):
            starts = [0, *base.cumulative_sizes]
            which = bisect.bisect_right(starts, row) - 1
            return place(base.datasets[which], row - starts[which])
        return base, row

    return [place(source, row) for row in range(len(source))]


def _keeps_labels(source: Any) -> bool:
    """Whether its wrappers are torch's own. A subclass may change the labels."""
    from torch.utils.data import ConcatDataset, Subset

    if isinstance(source, Subset):
        return type(source) is Subset and _keeps_labels(source.dataset)
    if isinstance(source, ConcatDataset):
        return type(source) is ConcatDataset and all(map(_keeps_labels, source.datasets))
    return True


def _files(found: Places) -> list[tuple[str, int]]:
    """Each item's file and label, if they all come from plain `ImageFolder`s."""
    bases = _bases(found)
    if not bases or not all(map(_is_image_folder, bases)):
        return []
    if not all(0 <= row < len(base) for base, row in found):
        return []
    root = os.path.commonpath([os.path.abspath(base.root) for base in bases])
    samples = (base.samples[row] for base, row in found)
    return [(printable(os.path.relpath(path, root)), label) for path, label in samples]


def _named(origin: str, found: Places, y: np.ndarray) -> tuple[np.ndarray, dict[int, str] | None]:
    """The labels and their names. Datasets that number their classes differently join by name."""
    own = {id(base): _class_names(base) for base in _bases(found)}
    known = [names for names in own.values() if names]
    if not known or y.dtype.kind == "U":
        return y, None
    holder = np.array([id(base) for base, _ in found])
    check_numbering(origin, [(names, y[holder == base]) for base, names in own.items()])
    if all(names == known[0] for names in known):
        return y, known[0]
    pairs = zip(found, y.tolist(), strict=True)
    return np.array([own[id(base)].get(label, str(label)) for (base, _), label in pairs]), None


def _bases(found: Places) -> list[Any]:
    return list({id(base): base for base, _ in found}.values())


def _class_names(base: Any) -> dict[int, str]:
    """`class_to_idx` says which number a class has, and `classes` only lists them."""
    if getattr(base, "target_transform", None):
        return {}
    mapping, listed = getattr(base, "class_to_idx", None), getattr(base, "classes", None)
    if isinstance(mapping, Mapping) and all(hasattr(n, "__index__") for n in mapping.values()):
        names: dict[int, list[str]] = {}
        for name, number in mapping.items():
            names.setdefault(int(number), []).append(str(name))
        # `classes` may have been given readable names, in the mapping's own order.
        renamed = isinstance(listed, list | tuple) and not set(map(str, listed)) & set(mapping)
        if names and not (renamed and sorted(names) == list(range(len(listed or ())))):
            return {number: " + ".join(joined) for number, joined in names.items()}
    return dict(enumerate(map(str, listed))) if isinstance(listed, list | tuple) else {}


def _is_image_folder(source: Any) -> bool:
    """A subclass or a target transform may change the labels."""
    kind = type(source)
    known = (kind.__module__, kind.__name__) == ("torchvision.datasets.folder", "ImageFolder")
    return known and source.target_transform is None
