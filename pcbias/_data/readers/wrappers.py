"""Looks through torch's `Subset` and `ConcatDataset`, to the datasets that name the classes."""

import bisect
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from pcbias._data.readers.classes import check_numbering
from pcbias._data.readers.listing import printable

Places = list[tuple[Any, int]]  # For each item, the dataset that holds it and its row there.


def places(source: Any) -> Places:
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


def keeps_labels(source: Any) -> bool:
    """Whether its wrappers are torch's own. A subclass may change the labels."""
    from torch.utils.data import ConcatDataset, Subset

    if isinstance(source, Subset):
        return type(source) is Subset and keeps_labels(source.dataset)
    if isinstance(source, ConcatDataset):
        return type(source) is ConcatDataset and all(map(keeps_labels, source.datasets))
    return True


def files(found: Places) -> list[tuple[str, int]]:
    """Each item's file and label, if they all come from plain `ImageFolder`s."""
    bases = _bases(found)
    if not bases or not all(map(_is_image_folder, bases)):
        return []
    if not all(0 <= row < len(base) for base, row in found):
        return []
    root = os.path.commonpath([os.path.abspath(base.root) for base in bases])
    samples = (base.samples[row] for base, row in found)
    return [(printable(os.path.relpath(path, root)), label) for path, label in samples]


def named(origin: str, found: Places, y: np.ndarray) -> tuple[np.ndarray, dict[int, str] | None]:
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
