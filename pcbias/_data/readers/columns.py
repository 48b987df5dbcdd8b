"""Gives a table's columns their roles, so that CSV and Parquet files are read alike."""

import dataclasses
import enum
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data.readers.listing import some
from pcbias._data.readers.part import Numbers, Part, Pictures, Unlabelled
from pcbias._data.readers.splits import TEST, TRAIN, VALIDATION, split_of

# A later group counts only where no earlier one is found: `y` is often a coordinate.
_LABELS = (("label", "labels", "class", "target"), ("fine_label", "class_name", "category"), ("y",))
_OTHER_LABEL = re.compile(r"(.+_)?labels?(_.+)?|(class|target)(_(name|index|idx))?")
_BOOKKEEPING = re.compile(r"split|k?fold|is_(train|test|val|valid)")
_INDEX = re.compile(r"|#|unnamed_\d+|index(_level_\d+)?|idx|row(_number|_index)?")
# In the order in which they are tried as the examples' names.
_IDENTIFIERS = (
    re.compile(r"(.+_)?(file|filename|file_name|filepath|path|url)"),
    re.compile(r"(.+_)?(id|uid|uuid)|identifier|name"),
)


class Kind(enum.Enum):
    NUMBER = enum.auto()  # Or a list of numbers.
    COUNTER = enum.auto()  # Whole numbers that rise by one from row to row.
    IMAGE = enum.auto()
    OTHER = enum.auto()


@dataclass(frozen=True)
class Roles:
    """Positions of columns."""

    inputs: list[int]
    split: int | None
    identifiers: list[int]
    notes: tuple[str, ...]


def key(name: str) -> str:
    """`Sample ID`, `sampleId` and `sample_id` are one name."""
    spaced = re.sub(r"(?<=[a-z])(?=I[dD]$)", "_", name.strip())
    return re.sub(r"[\W_]+", "_", spaced.casefold()).strip("_")


def label_candidates(names: Sequence[str], asked: str | None) -> list[int]:
    if asked in names:
        return [index for index, name in enumerate(names) if name == asked]
    keys = list(map(key, names))
    groups = [(key(asked),)] if asked else _LABELS
    found = ([index for index, name in enumerate(keys) if name in group] for group in groups)
    return next(filter(None, found), [])


def find_label(path: Path, names: Sequence[str], asked: str | None) -> int:
    found = label_candidates(names, asked)
    if not found:
        shown = names if len(names) <= 12 else [*names[:3], names[-1], *names[3:-1]]
        raise Unlabelled(
            f"{path}: no column is named {repr(asked) if asked else 'label, class or target'}; "
            f"it has {some(shown, 12 if shown is names else 4) or 'none'}. The table needs a "
            "header, and --label-column NAME says which column holds the classes."
        )
    if len(found) > 1:
        raise InputError(
            f"{path}: any of {some([names[index] for index in found])} could be the label. "
            "Choose one with --label-column NAME, and give the others other names."
        )
    return found[0]


def counts_rows(values: np.ndarray) -> bool:
    return len(values) >= 10 and bool((np.diff(values) == 1).all())


def assign(path: Path, names: Sequence[str], kinds: Sequence[Kind], label: int) -> Roles:
    keys = {index: key(name) for index, name in enumerate(names) if index != label}
    split = next((index for index, name in keys.items() if name == "split"), None)
    identifiers = [i for rule in _IDENTIFIERS for i, name in keys.items() if rule.fullmatch(name)]
    rules = (*_IDENTIFIERS, _INDEX, _OTHER_LABEL, _BOOKKEEPING)
    inputs = [index for index in keys if kinds[index] is Kind.IMAGE][:1] or [
        index
        for index, name in keys.items()
        if kinds[index] is Kind.NUMBER and not any(rule.fullmatch(name) for rule in rules)
    ]
    if not inputs:
        raise InputError(
            f"{path}: it has no column of numbers or images to learn from, only {some(names, 8)}. "
            "Encode the features as numbers. If it lists image files, put those in a folder per "
            "class and give their parent folder."
        )
    if twice := [name for name, n in Counter(keys[index] for index in inputs).items() if n > 1]:
        same = [names[index].strip() for index in inputs if keys[index] == twice[0]]
        if len(set(same)) < len(same):
            raise InputError(f"{path}: two columns are named {same[0]!r}. Rename or drop one.")
    used = {*inputs, split}
    rest = [names[index] or f"column {index + 1}" for index in keys if index not in used]
    note = (
        "these columns aren't inputs, being identifiers, indices, other labels, text or empty: "
        f"{some(rest, 12)}."
    )
    return Roles(inputs, split, identifiers, (note,) if rest else ())


def table_part(
    path: Path,
    inputs: Numbers | Pictures,
    labels: np.ndarray,
    where: Callable[[int], str],
    roles: Roles,
    text: Callable[[int], list[str]],
) -> Part:
    """`text(column)` reads the split column or an identifier."""
    unique = (ids for ids in map(text, roles.identifiers) if len(set(ids) - {""}) == len(labels))
    ids = next(unique, None)
    part = Part(
        str(path),
        inputs,
        labels,
        test=np.zeros(len(labels), bool),
        name=ids.__getitem__ if ids else "row {}".format,
        where=where,
        notes=roles.notes,
        identified=bool(ids),
    )
    return part if roles.split is None else _split(part, text(roles.split))


def _split(part: Part, cells: list[str]) -> Part:
    known = {cell: split_of(cell) for cell in set(cells)}
    for row, cell in enumerate(cells):
        if not known[cell]:
            raise InputError(
                f"{part.where(row)} has the split {cell!r}. "
                "Write train, test or val there, or rename the column."
            )
    splits = np.array([known[cell] for cell in cells])
    if TRAIN not in splits:  # One split's own file.
        return part
    test = TEST if TEST in splits else VALIDATION
    part = dataclasses.replace(part, test=splits == test)
    if (used := part.test | (splits == TRAIN)).all():
        return part
    note = f"{(~used).sum():,} validation rows were left out, since there is a test split."
    return dataclasses.replace(part.only(np.flatnonzero(used)), notes=(*part.notes, note))
