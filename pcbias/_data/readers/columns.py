"""Gives a table's columns their roles, so that every format is read alike."""

import abc
import enum
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.data import Data
from pcbias._data.readers.files import some
from pcbias._data.readers.numerals import looks_numeric
from pcbias._data.readers.part import Numbers, Pictures, Unlabelled

# A later group counts only where no earlier one is found: `y` is often a coordinate.
_LABELS = (("label", "labels", "class", "target"), ("fine_label", "class_name", "category"), ("y",))
_OTHER_LABEL = re.compile(r"(.+_)?labels?(_.+)?|(class|target)(_(name|index|idx))?")
_BOOKKEEPING = re.compile(r"split|k?fold|is_(train|test|val|valid)")
_INDEX = re.compile(r"|unnamed(_\d+)+(_level_\d+)?|index(_level_\d+)?|idx|row(_number|_index)?")
# What R and pandas call an index that was saved and read back. A feature may have such a name too.
_REREAD_INDEX = re.compile(r"X(\.\d+)?|V1|\.\.\.\d+|rn|level_\d+")
_DATE = re.compile(r"(.+_)?(date|day|datum|dob|created|updated)(_.+)?")
_SERIAL_DATES = 25569, 73050  # Spreadsheets count days, and these are 1970 and 2099.
# In the order in which they are tried as the examples' names.
_IDENTIFIERS = (
    re.compile(r"(.+_)?(file|filename|file_name|filepath|path|url)"),
    re.compile(r"(.+_)?(id|uid|uuid)|identifier|name"),
    re.compile(r"row_?(names?|id)"),
)
_MAYBE_A_COUNT = re.compile(r".+_(path|url)")  # Such as `shortest_path` and `has_url`.


class Kind(enum.Enum):
    NUMBER = enum.auto()  # Or a list of numbers.
    INDEX = enum.auto()  # The file records that it is pandas' index.
    IMAGE = enum.auto()
    OTHER = enum.auto()


@dataclass(frozen=True)
class Labels:
    values: np.ndarray  # Whole numbers or strings, for the rows that have a label.
    missing: np.ndarray  # Whether each row lacks one.


class Table(abc.ABC):
    """A table of any format. Columns are given by position, and rows count from 0."""

    path: Path
    names: list[str]
    kinds: list[Kind]
    classes: Mapping[int, Mapping[int, str]] = {}  # By column, the names of its numbers.
    notes: tuple[str, ...] = ()
    summary: tuple[str, ...] = ()

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def place(self, row: int) -> str:
        """Where the user will find a row, such as "line 17"."""

    @abc.abstractmethod
    def text(self, column: int) -> list[str]:
        """Every cell, with an empty string for none."""

    @abc.abstractmethod
    def whole_numbers(self, column: int) -> np.ndarray | None:
        """The first rows' cells, if they are all whole numbers."""

    @abc.abstractmethod
    def has_fractions(self, column: int) -> bool:
        """Whether some of its numbers aren't whole."""

    @abc.abstractmethod
    def labels(self, column: int, inputs: list[int]) -> Labels:
        """`inputs` are the columns of features, which show how the file writes numbers."""

    @abc.abstractmethod
    def inputs(self, columns: list[int], label: int) -> Numbers | Pictures:
        """NaN stands for a missing number."""

    def image_names(self, column: int) -> list[str]:
        """The names of the files that a column of images was made from, if they are recorded."""
        return []

    def where(self, row: int) -> str:
        return f"{self.path}: {self.place(row)}"

    def title(self, column: int) -> str:
        return self.names[column] or f"column {column + 1}"


@dataclass(frozen=True)
class Roles:
    """The position of each column that has a role."""

    label: int | None
    inputs: list[int]  # Columns of numbers, or one column of images or texts.
    others: list[int]  # Those that go unused, though the user didn't leave them out.
    split: int | None
    identifiers: list[int]  # Those that may name the examples, the likeliest first.


def key(name: str) -> str:
    """`Sample ID`, `sampleId` and `sample_id` are one name."""
    spaced = re.sub(r"(?<=[a-z])(?=I[dD]$)", "_", name.strip())
    return re.sub(r"[\W_]+", "_", spaced.casefold()).strip("_")


def positions(count: int) -> list[str]:
    """The names of columns that have no header."""
    return [f"column{number + 1}" for number in range(count)]


def label_candidates(names: Sequence[str], asked: str | None) -> list[int]:
    """The columns that could be the label. `asked` is the user's name for it, if any."""
    if asked:
        return _matches(names, asked)
    keys = list(map(key, names))
    found = ([index for index, name in enumerate(keys) if name in group] for group in _LABELS)
    return next(filter(None, found), [])


def is_bookkeeping_name(name: str) -> bool:
    """Whether it is the name of an id, an index, a label or a fold."""
    rules = (*_IDENTIFIERS[1:], _INDEX, _OTHER_LABEL, _BOOKKEEPING)
    return any(rule.fullmatch(key(name)) for rule in rules)


def assign_roles(table: Table, data: Data) -> Roles:
    """The roles by name and content, unless `data` gives them."""
    if not len(table):
        raise InputError(f"{table.path}: has no rows under its header. Give a row per example.")
    left_out = named(table.names, data.leave_out) | {group_column(table.names, data)}
    free = [column for column in range(len(table.names)) if column not in left_out]
    chosen = named(table.names, [data.text_column] if data.text_column else data.columns)
    label = _find_label(table, data.label_column, [c for c in free if c not in chosen])
    keys = {column: key(table.names[column]) for column in free if column != label}
    split = next((column for column, name in keys.items() if name == "split"), None)
    named_as_ids = [c for rule in _IDENTIFIERS for c, name in keys.items() if rule.fullmatch(name)]
    identifiers = [column for column in named_as_ids if not _is_measurement(table, column)]
    offered = [column for column in keys if column in chosen or not data.columns]
    inputs = [column for column in offered if table.kinds[column] is Kind.IMAGE][:1] or [
        column
        for column in offered
        if table.kinds[column] is Kind.NUMBER
        and (data.columns or (column not in identifiers and _is_feature(table, column)))
    ]
    if label is not None and not data.columns:
        inputs = [column for column in inputs if not _is_other_label(table, column, label)]
    if data.text_column:
        return Roles(
            label, sorted(chosen)[:1], [], split, [c for c in identifiers if c not in chosen]
        )
    used = {*inputs, split}
    return Roles(label, inputs, [c for c in offered if c not in used], split, identifiers)


def group_column(names: Sequence[str], data: Data) -> int | None:
    return next(iter(_matches(names, data.group_column)), None) if data.group_column else None


def named(names: Sequence[str], asked: Sequence[str]) -> set[int]:
    """The columns that the user's names stand for. A `*` in one stands for anything."""
    found: set[int] = set()
    for name in asked:
        if name in names or "*" not in name:
            found.update(_matches(names, name))
        else:
            like = re.compile(".*".join(map(re.escape, name.split("*"))), re.I)
            found.update(column for column, own in enumerate(names) if like.fullmatch(own))
    return found


def check_names(origin: object, names: Sequence[str], data: Data) -> None:
    """Refuses an option that names a column which isn't there."""
    given = {"--columns": data.columns, "--leave-out": data.leave_out}
    given["--text-column"] = [data.text_column] if data.text_column else []
    given["--group-column"] = [data.group_column] if data.group_column else []
    for option, asked in given.items():
        if lacking := [name for name in asked if not named(names, [name])]:
            raise InputError(
                f"{origin}: no column is named {some(lacking)}; it has {_listed(names)}. "
                f"Correct {option}."
            )


def no_label(table: Table, asked: str | None) -> Unlabelled:
    remedy = "--label-column NAME says which column holds the classes."
    if any(map(looks_numeric, table.names)):
        remedy += f" If there is no header, the names are column1 to column{len(table.names)}."
    return Unlabelled(
        f"{table.path}: no column is named {repr(asked) if asked else 'label, class or target'}; "
        f"it has {_listed(table.names)}. {remedy}"
    )


def check_same_label(table: Table, roles: Roles, training: Table, trained: Roles) -> None:
    """A test table with no labels may have a column, such as `y`, that would pass for them."""
    if trained.label is None:
        return
    others = {key(name) for column, name in enumerate(training.names) if column != trained.label}
    if roles.label is None or key(table.names[roles.label]) in others:
        raise no_label(table, training.names[trained.label])


def check_label(table: Table, roles: Roles, data: Data) -> None:
    """Refuses `y` beside `category`, since either may be the label. Beside `x`, `y` is an input."""
    assert roles.label is not None
    keys = list(map(key, table.names))
    if data.label_column or data.columns or keys[roles.label] not in _LABELS[1] or "x" in keys:
        return
    for column in (*roles.inputs, *roles.others):
        if keys[column] == "y" and not _same_classes(table, column, roles.label):
            raise _two_labels(table, [roles.label, column])


def check_inputs(table: Table, roles: Roles, data: Data) -> None:
    if data.columns and roles.others:
        raise InputError(
            f"{table.path}: column {table.title(roles.others[0])!r} doesn't hold numbers. "
            "Encode it as numbers, or take it out of --columns."
        )
    if not roles.inputs:
        raise InputError(
            f"{table.path}: it has no column of numbers or images to learn from, only "
            f"{some(table.names, 8)}. Encode the features as numbers, or choose them with "
            "--columns A,B. If it lists images, give the folder that holds them and the table. "
            "For texts, use --text-column NAME with --encoder."
        )
    names = Counter(table.names[column].strip() for column in roles.inputs)
    if twice := [name for name, n in names.items() if n > 1]:
        raise InputError(f"{table.path}: two columns are named {twice[0]!r}. Rename or drop one.")


def holds_images(table: Table, roles: Roles) -> bool:
    """Whether its inputs are images that are embedded in its cells."""
    return any(table.kinds[column] is Kind.IMAGE for column in roles.inputs)


def is_bookkeeping(table: Table, column: int) -> bool:
    """Whether it is so plainly no input that leaving it out needs no warning."""
    return table.kinds[column] is Kind.INDEX or is_bookkeeping_name(table.names[column])


def not_inputs(names: Sequence[str]) -> str:
    return (
        "these columns aren't inputs, being identifiers, row numbers, dates, other labels, text or "
        f"empty: {some(names, 12)}. --columns A,B chooses the inputs."
    )


def _matches(names: Sequence[str], asked: str) -> list[int]:
    exact = [column for column, name in enumerate(names) if name == asked]
    wanted = re.sub(r"^column_(?=\d)", "column", key(asked))
    return exact or [c for c, name in enumerate(names) if key(name) in (key(asked), wanted)]


def _listed(names: Sequence[str]) -> str:
    return some(names, 12) if len(names) <= 12 else some([*names[:3], names[-1], *names[3:-1]])


def _find_label(table: Table, asked: str | None, free: list[int]) -> int | None:
    among = range(len(table.names)) if asked else free
    found = [among[i] for i in label_candidates([table.names[c] for c in among], asked)]
    if not found and not asked:
        found = [column for column in free if column in table.classes]
    if len(found) > 1:
        raise _two_labels(table, found)
    return found[0] if found else None


def _two_labels(table: Table, found: list[int]) -> InputError:
    return InputError(
        f"{table.path}: any of {some([table.names[column] for column in found])} could be the "
        "label. Choose one with --label-column NAME."
    )


def _is_other_label(table: Table, column: int, label: int) -> bool:
    """Whether it repeats the label, as `y` may number the classes that `category` names."""
    rival = any(key(table.names[column]) in group for group in _LABELS)
    return rival and _same_classes(table, column, label)


def _same_classes(table: Table, one: int, other: int) -> bool:
    pairs = set(zip(table.text(one), table.text(other), strict=True))
    firsts, seconds = ({pair[side] for pair in pairs} for side in (0, 1))
    return 1 < len(pairs) == len(firsts) == len(seconds) < len(table)


def _is_measurement(table: Table, column: int) -> bool:
    """Whether the values of a column that is named like an identifier show that it is none."""
    name = key(table.names[column])
    # R names the copies of a row 1.1, 1.2 and so on.
    if table.kinds[column] is not Kind.NUMBER or _IDENTIFIERS[2].fullmatch(name):
        return False
    if table.has_fractions(column):
        return True
    if not _MAYBE_A_COUNT.fullmatch(name):
        return False
    values = table.whole_numbers(column)
    return values is None or 2 * len(np.unique(values)) <= len(values)


def _is_feature(table: Table, column: int) -> bool:
    """Whether a column of numbers is an input, and not an index, a date, a fold or a label."""
    name = table.names[column]
    if any(rule.fullmatch(key(name)) for rule in (_INDEX, _OTHER_LABEL, _BOOKKEEPING)):
        return False
    if (values := table.whole_numbers(column)) is None:
        return True
    if len(values) >= 10 and (np.diff(values) == 1).all():
        return False
    if _DATE.fullmatch(key(name)):
        return not _SERIAL_DATES[0] <= values.min() <= values.max() <= _SERIAL_DATES[1]
    # The first of a series, such as X and Y or V1 and V2, is a feature.
    if not _REREAD_INDEX.fullmatch(name) or {"X": "Y", "V1": "V2"}.get(name) in table.names:
        return True
    leads = all(_REREAD_INDEX.fullmatch(own) or not own for own in table.names[:column])
    return not (leads and len(np.unique(values)) == len(values))
