"""Says which data to use, and loads none of it."""

import codecs
import numbers
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from pcbias._base.errors import InputError
from pcbias._conditions.rules import Rule

NAMED_COLUMNS = ("label_column", "text_column", "group_column", "encoding")  # Only for a table.
ANY_COLUMNS = (*NAMED_COLUMNS, "columns", "leave_out")  # With those that rows of features take.
TABLE_OPTIONS = (*ANY_COLUMNS, "drop_incomplete")


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """A dataset, and the part of it to use.

    `source` is a built-in name, a path, an `(inputs, labels)` pair of arrays or tensors, a torch
    `Dataset` of (image, label) items, or a Hugging Face `Dataset` or `DatasetDict`. Data in memory
    is compared by identity.
    """

    source: Any
    _: KW_ONLY
    test: Any = None  # A test split, given as `source` is.
    groups: Any = None  # For data in memory: each example's group, or a pair of those by split.
    name: str | None = None  # What tables and figures call it.
    classes: Sequence[str | int] = ()  # The classes to keep, by name. Empty keeps all.
    subsample: int | None = None  # Training examples to keep, and the most test examples.
    subsample_seed: int = 0  # Another value draws another subsample.
    image_size: int | None = None  # The side of the square that images are cut and resized to.
    label_column: str | None = None  # The column of a table that holds the classes.
    group_column: str | None = None  # A column that describes the examples, and is no input.
    columns: Sequence[str] = ()  # The columns to use as inputs. Empty chooses by rule.
    leave_out: Sequence[str] = ()  # The columns to ignore.
    drop_incomplete: bool = False  # Whether to drop rows that lack a value, a label or an image.
    encoder: str | os.PathLike[str] | None = None  # A frozen model whose embeddings are the inputs.
    text_column: str | None = None  # The table's column of texts, for the encoder.
    encoding: str | None = None  # That of a table's text, where it isn't UTF-8.
    relabel: str | os.PathLike[str] | None = None  # A table of examples' names and new labels.

    def __post_init__(self) -> None:
        checked = {
            "source": _source("source", self.source),
            "test": None if self.test is None else _source("test", self.test),
            "name": _text("name", self.name),
            "classes": _classes(self.classes),
            "subsample": _count("subsample", self.subsample),
            "subsample_seed": _seed(self.subsample_seed),
            "group_column": _text("group_column", self.group_column),
            "image_size": _count("image_size", self.image_size),
            "label_column": _text("label_column", self.label_column),
            "columns": _names("columns", self.columns),
            "leave_out": _names("leave_out", self.leave_out),
            "drop_incomplete": _switch("drop_incomplete", self.drop_incomplete),
            "encoder": _text("encoder", _spelled(self.encoder)),
            "text_column": _text("text_column", self.text_column),
            "encoding": _encoding(self.encoding),
            "relabel": _text("relabel", _spelled(self.relabel)),
        }
        for key, value in checked.items():
            object.__setattr__(self, key, value)
        if self.groups is not None and (isinstance(self.source, str) or self.group_column):
            raise InputError("groups is for arrays and torch datasets. A table takes group_column.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Data) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        shown = [_show(self.source)] + ([] if self.test is None else [f"test={_show(self.test)}"])
        return f"Data({', '.join(shown + [f'{k}={v!r}' for k, v in self._options() if v])})"

    def arguments(self) -> dict[str, object]:
        """Those that were given. Data in memory is named by its kind, such as `<arrays>`."""
        given = {"source": self.source} | ({} if self.test is None else {"test": self.test})
        sources = {k: v if isinstance(v, str) else _show(v) for k, v in given.items()}
        return sources | {key: value for key, value in self._options() if value}

    def _options(self) -> list[tuple[str, object]]:
        return [(field.name, getattr(self, field.name)) for field in fields(self)[3:]]

    def _key(self) -> tuple[object, ...]:
        return _identity(self.source), _identity(self.test), id(self.groups), *self._options()


# The fields that a run may change in all of a sweep's datasets.
OPTIONS = tuple(
    field.name for field in fields(Data) if field.name not in ("source", "test", "groups", "name")
)


def refuse_table_options(origin: str, data: Data, keys: Sequence[str] = ANY_COLUMNS) -> None:
    for key in keys:
        if getattr(data, key):
            raise InputError(f"{origin} is not a table, so leave --{key.replace('_', '-')} out.")


def is_hugging_face(source: object) -> bool:
    """Whether it is a `Dataset` or a `DatasetDict`. Their library is never imported here."""
    modules = ("datasets.arrow_dataset", "datasets.dataset_dict")
    return any(kind.__module__ in modules for kind in type(source).__mro__)


def _identity(source: object) -> object:
    if isinstance(source, tuple):
        return tuple(map(id, source))
    return source if isinstance(source, str) else id(source)


def _show(source: object) -> str:
    if isinstance(source, str):
        return repr(source)
    return "<arrays>" if isinstance(source, tuple) else f"<{type(source).__name__}>"


def _source(key: str, value: Any) -> object:
    if type(value).__name__.startswith("Iterable") and type(value).__module__.startswith(
        "datasets."
    ):
        raise InputError(
            f"A dataset's {key} can't be streamed. Load it without streaming=True, or keep some of "
            "its rows with datasets.Dataset.from_list(list(stream.take(N)))."
        )
    if is_hugging_face(value):
        return value
    if isinstance(value, str | os.PathLike):
        if path := os.fsdecode(value):
            return path
    elif isinstance(value, tuple | list):
        if len(value) == 2 and all(_indexed(v) and not isinstance(v, str) for v in value):
            return tuple(value)
    elif (
        _indexed(value) and not hasattr(value, "__array__") and not hasattr(value, "keys")
    ) or hasattr(value, "collate_fn"):
        return value
    given = repr(value) if isinstance(value, str) else f"this {type(value).__name__}"
    raise InputError(
        f"A dataset's {key} can't be {given}. Give a built-in name, a path, an (inputs, labels) "
        "pair, a torch Dataset that has a length, or a Hugging Face Dataset."
    )


def _spelled(value: object) -> object:
    return os.fsdecode(value) if isinstance(value, os.PathLike) else value


def _indexed(value: object) -> bool:
    return hasattr(value, "__len__") and hasattr(value, "__getitem__")


def _text(key: str, value: object) -> str | None:
    if value is None or (isinstance(value, str) and value.strip()):
        return value
    raise InputError(f"{key} must be some text, not {value!r}.")


def _encoding(value: object) -> str | None:
    """Python's own name for it."""
    if (name := _text("encoding", value)) is None:
        return None
    try:
        "a".encode(name)
    except (LookupError, ValueError) as error:
        raise InputError(
            f"encoding (--encoding) must be one such as cp1251 or shift_jis, not {name!r}."
        ) from error
    return codecs.lookup(name).name


def _names(key: str, value: Any) -> tuple[str, ...]:
    """Sorted, because the columns keep their table's order whatever order they are named in."""
    given = [value] if isinstance(value, str) or not hasattr(value, "__iter__") else list(value)
    if all(isinstance(name, str) and name.strip() for name in given):
        return tuple(sorted({name.strip() for name in given}))
    raise InputError(
        f"{key} (--{key.replace('_', '-')} A,B) must list the names of columns, not {value!r}."
    )


def _switch(key: str, value: object) -> bool:
    if isinstance(value, bool):
        return value
    raise InputError(f"{key} must be True or False, not {value!r}.")


def _count(key: str, value: object) -> int | None:
    if value is None:
        return None
    if isinstance(value, numbers.Integral) and int(value) >= 2:
        return int(value)
    raise InputError(
        f"{key} (--{key.replace('_', '-')}) must be a whole number of 2 or more, not {value!r}."
    )


def _seed(value: object) -> int:
    rule = Rule(int, "a whole number from 0 to a billion", lambda v: 0 <= v <= 10**9)
    return int(rule.parse("subsample_seed (--subsample-seed)", value))


def _classes(value: Any) -> tuple[str, ...]:
    """Sorted, because the classes keep their source's order whatever order they are named in."""
    if hasattr(value, "__iter__") and not isinstance(value, str | bytes):
        given = list(value)
        if all(isinstance(name, str | numbers.Integral) for name in given):
            names = sorted({str(name).strip() for name in given})
            if len(names) != 1 and all(names):
                return tuple(names)
    raise InputError(f"classes (--classes A,B) must list two or more names, not {value!r}.")
