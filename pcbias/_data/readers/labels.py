"""Checks labels, finds those that mean "no label" or are misspelled, and numbers the classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data.readers.files import some
from pcbias._data.readers.numerals import FAILED, MISSING
from pcbias._data.readers.part import Gaps, Part

_NO_LABEL = MISSING | FAILED | {"??", "???", "--", "---", "–", "—"}
_UNLABELLED = re.compile(r"_?(un_?label+ed|no[ _]label)", re.I)
_NEGATIVE = {"-9", "-99", "-100", "-999", "-9999"}
_LARGE = {"99", "255", "999", "9999"}
# A spelling is a typo if another is 50 times as common, or 4 times if it occurs at most twice.
_STRAY, _FEW, _STRAY_IF_FEW = 50, 2, 4
_ALPHABET = 10  # With this many letters in both cases, the cases are classes.


def check_labels(y: np.ndarray, where: Callable[[int], str]) -> np.ndarray:
    """Labels as whole numbers or strings. `where` names a row, for a message."""
    if y.dtype.kind in "USb":  # Booleans are named False and True, as in a CSV file.
        y = as_text(y)
        if len(empty := np.flatnonzero(np.strings.strip(y) == "")):
            raise InputError(f"{where(empty[0])} has an empty label. Fill it in, or drop the row.")
        return y
    if y.dtype.kind not in "iuf" and len(y):
        raise InputError(f"{where(0)} holds {y.dtype}. Labels must be whole numbers or strings.")
    exact = y.astype(float)
    if len(bad := np.flatnonzero(~(np.abs(exact) < 2**63) | (exact != np.round(exact)))):
        raise InputError(
            f"{where(bad[0])} has the label {y[bad[0]]}. Labels must be whole numbers or strings."
        )
    return y.astype(np.int64)


def with_gaps(y: np.ndarray, where: Callable[[int], str]) -> tuple[np.ndarray, Gaps]:
    """Checked labels, and the rows whose label is empty, NaN or masked. Those hold a filler."""
    missing, y = np.ma.getmaskarray(y), np.ma.getdata(y)
    missing = missing | (np.strings.strip(as_text(y)) == "" if y.dtype.kind in "US" else y != y)
    rows = np.flatnonzero(~missing)
    return with_fillers(check_labels(y[rows], lambda index: where(rows[index])), missing)


def with_fillers(labels: np.ndarray, missing: np.ndarray) -> tuple[np.ndarray, Gaps]:
    """A label for every row, with a filler where one is `missing`, and those rows as gaps."""
    every = np.zeros(len(missing), labels.dtype)
    every[~missing] = labels
    return every, dict.fromkeys(np.flatnonzero(missing).tolist(), "has an empty label")


def as_text(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8", "backslashreplace")
    return array.astype(str)


def number_classes(parts: Sequence[Part]) -> tuple[np.ndarray, list[str]]:
    """The labels of all the parts, end to end, and the names that they index."""
    numbered = [part for part in parts if part.labels.dtype.kind != "U"]
    check_numbering(parts[0].origin, [(part.classes or {}, part.labels) for part in numbered])
    names = parts[0].classes
    if len(numbered) == len(parts) and _agree([part.classes or {} for part in parts]):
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


def check_numbering(origin: str, sources: Sequence[tuple[Mapping[int, str], np.ndarray]]) -> None:
    """Refuses labels without names whose numbers may not mean what the named ones do.

    Each source is its numbers' names, if it has any, and its labels. A source that lacks a class
    may have renumbered the rest from 0. One that skips a number can't have done so.
    """
    named = [(names, labels) for names, labels in sources if names]
    unnamed = [labels for names, labels in sources if not names]
    if not named or not unnamed:
        return
    known, used = set(named[0][0]), set(np.concatenate([own for _, own in named]).tolist())
    own = set(np.concatenate(unnamed).tolist())
    own -= set(map(int, no_labels(list(map(str, own))))) - known
    skips = own != set(range(len(own)))
    if not _agree([names for names, _ in named]) or not (
        own in (known, used) or (own < known and skips)
    ):
        raise InputError(
            f"{origin}: one part of the data names its classes, {some(list(named[0][0].values()))}"
            f", and one has no names, only the numbers {some(sorted(own))}, so they may be "
            "numbered differently. Give each part a `classes` list, or names as its labels."
        )


def no_labels(classes: Collection[str]) -> list[str]:
    """The names that mark a row as unlabelled, such as `?` and torch's -100."""
    names = set(classes)
    marks = {name for name in names if name in _NO_LABEL or _UNLABELLED.fullmatch(name)}
    rest = names - marks - _NEGATIVE - _LARGE - {"-1"}
    numbers = [int(name) for name in rest if re.fullmatch(r"-?[0-9]{1,18}", name)]
    if min(numbers, default=0) >= 0:  # In a scale from -10 to 10, no negative number stands out.
        marks |= _NEGATIVE | ({"-1"} if len(rest) > 1 else set())  # -1 and 1 are two classes.
    if numbers and len(numbers) == len(rest) and len(names - marks - _LARGE) > 1:
        marks |= {name for name in _LARGE if int(name) > 2 * max(numbers)}
    # Beside + or as one of two classes, - is the negative one. Among other signs, ? is a sign too.
    signs = {name for name in rest if len(name) == 1 and not name.isalnum()}
    if signs or len(names - marks) == 1:
        marks -= {"-", "?"} if signs - {"+"} else {"-"}
    return [name for name in classes if name in marks]


def misspellings(
    classes: Sequence[str], sizes: np.ndarray
) -> tuple[dict[int, int], list[list[str]]]:
    """Classes whose names differ only in case or punctuation. `sizes` counts training examples.

    Returns each rare one with the class that it should join, and the groups that are all common.
    """
    groups = defaultdict(list)
    for label, name in enumerate(classes):
        groups[_folded(name)].append(label)
    rare: dict[int, int] = {}
    common = []
    doubled = [group for group in groups.values() if len({classes[own] for own in group}) > 1]
    letters = [group for group in doubled if all(len(classes[own]) == 1 for own in group)]
    for group in doubled:
        if group in letters and len(letters) >= _ALPHABET:
            continue
        usual, *others = sorted(group, key=lambda label: -sizes[label])
        most = max(sizes[usual] / _STRAY, min(_FEW, sizes[usual] / _STRAY_IF_FEW))
        if (sizes[others] <= most).all():
            rare |= dict.fromkeys(others, usual)
        else:
            common.append([classes[label] for label in group])
    return rare, common


def _agree(names: Sequence[Mapping[int, str]]) -> bool:
    given = list(filter(None, names))
    return all(own == given[0] for own in given)


def _names(part: Part) -> list[str]:
    names = part.classes or {}
    return [_tidy(names.get(value, str(value))) for value in part.labels.tolist()]


def _tidy(name: str) -> str:
    """macOS spells an accented letter as two characters, and keyboards spell it as one."""
    return unicodedata.normalize("NFC", name.strip())


def _folded(name: str) -> str:
    """Without letter case, width, invisible characters, quotes, a last stop or kinds of space."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    plain = "".join(letter for letter in plain if unicodedata.category(letter) != "Cf")
    plain = re.sub(r"\s+|(?<=[^\W\d_])[-_](?=[^\W\d_])", " ", plain)
    return plain.rstrip(' .,;:。"“”').lstrip(' "“”') or name
