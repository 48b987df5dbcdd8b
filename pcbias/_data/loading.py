"""Finds a dataset by its built-in name, its path or its place in memory."""

import os
from pathlib import Path

from pcbias._base.errors import InputError
from pcbias._conditions.data import TABLE_OPTIONS, Data, refuse_table_options
from pcbias._data import built_in
from pcbias._data.dataset import Dataset, Outline
from pcbias._data.encoders import files
from pcbias._data.readers import features
from pcbias._data.readers.assemble import assemble
from pcbias._data.readers.in_memory import label_column, read_in_memory, title
from pcbias._data.readers.listing import printable
from pcbias._data.readers.part import Part
from pcbias._data.readers.paths import read_path

BUILT_IN = built_in.NAMES


def load(data: Data | str, as_given: bool = False) -> Dataset:
    """With `as_given`, data in memory keep every row, label and column, as a user's loop does."""
    data = _described(data)
    if _is_built_in(data):
        return built_in.load(data)
    parts = _read(data.source, data, None if data.test is None else "train", as_given)
    if data.test is not None:
        tests = _read(data.test, data, "test", as_given)
        own = parts + tests if isinstance(data.test, str) else parts
        if split := [part for part in own if part.test.any()]:
            raise InputError(
                f"{split[0].origin} has a test split of its own. Leave `test` out, "
                "or give a source and a test that hold one split each."
            )
        parts += [part.as_test() for part in tests]
    return assemble(data.name or _name(data.source), parts, data, as_given)


def outline(data: Data | str) -> Outline:
    """A dataset's sizes. A built-in's need no download, but a user's data is read for them."""
    data = _described(data)
    return built_in.outline(data) if _is_built_in(data) else load(data).outline


def at_hand(data: Data | str) -> bool:
    """Whether it can be loaded without a download."""
    data = _described(data)
    return not _is_built_in(data) or built_in.at_hand(data.source)


def encoder_at_hand(data: Data) -> bool:
    return not data.encoder or files.at_hand(str(data.encoder))


def missing(data: Data | str) -> str | None:
    """Why it can't be had even by a download, with the remedy."""
    data = _described(data)
    return built_in.missing(data.source) if _is_built_in(data) else None


def _described(data: Data | str) -> Data:
    return data if isinstance(data, Data) else Data(data)


def _is_built_in(data: Data) -> bool:
    return isinstance(data.source, str) and data.source in BUILT_IN


def _name(source: object) -> str:
    if not isinstance(source, str):
        return title(source)
    path = Path(os.path.abspath(os.path.expanduser(source)))
    return printable(path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem)


def _read(source: object, data: Data, split: str | None, as_given: bool) -> list[Part]:
    if not isinstance(source, str):
        part = read_in_memory(source, split)
        if as_given:
            refuse_table_options(part.origin, data, TABLE_OPTIONS)
            return [part]
        part = features.choose(part, data, check=split != "test")
        return [part if data.columns else features.without_named(part, label_column(source))]
    path = Path(os.path.expanduser(source))
    if not os.path.exists(path):
        raise InputError(
            f"Dataset {source!r} is neither a file nor a built-in name. Give the path of a folder, "
            f"a table or an .npz file, or one of: {', '.join(BUILT_IN)}."
        )
    return read_path(path, data, split)
