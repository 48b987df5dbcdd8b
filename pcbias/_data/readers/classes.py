"""Numbers the classes from 0, however the source spelled its labels."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data.readers.part import Part


def number_classes(parts: Sequence[Part]) -> tuple[np.ndarray, list[str]]:
    """The labels of all the parts, end to end, and the names that they index."""
    names = parts[0].classes
    agree = names is None or all(part.classes in (names, None) for part in parts)
    if agree and all(part.labels.dtype.kind != "U" for part in parts):
        values, labels = np.unique(np.concatenate([p.labels for p in parts]), return_inverse=True)
        return labels, [_tidy((names or {}).get(value, str(value))) for value in values.tolist()]

    # Where a class is absent from one part its numbers shift, so the parts are matched by name.
    spelled = [_names(part) for part in parts]
    for part, own in zip(parts, spelled, strict=True):
        kinds = {p.labels.dtype.kind == "U" for p in (part, parts[0])}
        if len(kinds) == 2 and not set(own) & set(spelled[0]):
            raise InputError(
                f"{part.where(0)} has the label {own[0]!r}, but {parts[0].where(0)} has "
                f"{spelled[0][0]!r}. Write both as numbers, or both as names."
            )
    found = sorted({name for own in spelled for name in own})
    if all(re.fullmatch(r"-?[0-9]+", name) for name in found):
        found.sort(key=int)
    position = {name: index for index, name in enumerate(found)}
    return np.array([position[name] for own in spelled for name in own], np.int64), found


def _names(part: Part) -> list[str]:
    names = part.classes or {}
    return [_tidy(names.get(value, str(value))) for value in part.labels.tolist()]


def _tidy(name: str) -> str:
    """macOS spells an accented letter as two characters, and keyboards spell it as one."""
    return unicodedata.normalize("NFC", name.strip())
