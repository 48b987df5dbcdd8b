"""Chooses the splits by the names that people give them, in files, folders and columns."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data.readers.files import some
from pcbias._data.readers.labels import no_labels
from pcbias._data.readers.part import Part, Unlabelled

TRAIN, TEST, VALIDATION = "train", "test", "validation"
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("test", "testing"), TEST),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), VALIDATION),
}


def split_of(name: str) -> str | None:
    """The one split that a name such as `Train`, `seg_test` or `val-00001-of-00004` mentions."""
    found = {SPLIT_WORDS.get(word) for word in re.findall(r"[a-z]+", name.lower())} - {None}
    return found.pop() if len(found) == 1 else None


def split_in_name(name: str) -> str | None:
    """As `split_of`, and also for words that are run together, as in `trainLabels.csv`."""
    return split_of(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))


def numbered_splits(cells: Sequence[str]) -> dict[str, str]:
    """The splits that 0, 1 and 2, or 1, 2 and 3, stand for, as in CelebA. Otherwise it is empty.

    Three groups of about one size may be folds, and 0 and 1 alone may be in either order.
    """
    sizes = Counter(cells)
    numbers = sorted(sizes)
    spelled = [cell.removesuffix(".0") for cell in numbers]
    if spelled not in (["0", "1", "2"], ["1", "2", "3"]):
        return {}
    if max(sizes.values()) <= 1 + 1.1 * min(sizes.values()):
        return {}
    return dict(zip(numbers, (TRAIN, VALIDATION, TEST), strict=True))


def split_by_row(part: Part, splits: Sequence[str | None]) -> Part:
    """Marks the test rows, given each row's split. Validation rows serve if there are none."""
    found = np.array(splits)
    if TRAIN not in found:  # The file holds a single split.
        return part
    part = dataclasses.replace(part, test=found == (TEST if TEST in found else VALIDATION))
    if (used := part.test | (found == TRAIN)).all():
        return part
    line = f"{(~used).sum():,} validation rows were left out, since there is a test split."
    return part.only(np.flatnonzero(used)).with_summary(line)


def _with_labels(part: Part, training: Part) -> Part:
    """Raises `Unlabelled` for a test split whose labels are hidden behind one mark, such as -1."""
    if not part.classes and len(own := np.unique(part.labels)) == 1:
        known = set(map(str, np.unique(training.labels)))
        if (mark := str(own[0])) not in known and mark in no_labels({mark, *known}):
            raise Unlabelled(f"{part.origin}: it has no labels.")
    return part


def read_splits(
    root: Path, splits: dict[Path, str | None], read: Callable[[Path], Part]
) -> list[Part]:
    """The training split, and the first of the test and validation splits that has labels."""
    used = [path for path, split in splits.items() if split == TRAIN]
    if not used:
        raise InputError(
            f"{root}: it has {some([path.name for path in splits])}, but no training split. "
            "Add one named train, or give the path of the split to use."
        )
    parts, notes, summary = list(map(read, used)), [], []
    if len(used) > 1:
        summary.append(f"{some([path.name for path in used])} were joined for training.")
    for wanted in (TEST, VALIDATION):
        paths = [path for path, split in splits.items() if split == wanted]
        try:
            parts += [_with_labels(read(path), parts[0]).as_test() for path in paths]
        except Unlabelled:
            notes.append(f"{some([path.name for path in paths])} has no labels, so was left out.")
        used += paths
        if any(part.test.any() for part in parts):
            break
    if others := [path.relative_to(root) for path in splits if path not in used]:
        summary.append(f"only one training and one test split are used. Left out: {some(others)}.")
    return [parts[0].with_notes(*notes).with_summary(*summary), *parts[1:]]
