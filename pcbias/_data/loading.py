"""Loads the dataset that a `Data` describes: a built-in name, a path or a source in memory."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from pcbias._base.errors import InputError
from pcbias._conditions.data import TABLE_OPTIONS, Data, is_hugging_face, refuse_table_options
from pcbias._data import built_in
from pcbias._data.assemble import assemble
from pcbias._data.dataset import Dataset, Outline
from pcbias._data.encoders import files
from pcbias._data.readers import features, groups
from pcbias._data.readers.files import printable
from pcbias._data.readers.formats.arrays import label_column, read_pair
from pcbias._data.readers.formats.torch_datasets import read_torch_dataset
from pcbias._data.readers.part import Part
from pcbias._data.readers.paths import read_path
from pcbias._data.readers.tables import read_hugging_face

BUILT_IN = built_in.NAMES


def load(data: Data | str, as_given: bool = False) -> Dataset:
    """With `as_given`, data in memory keep every row, label and column, as a user's loop does."""
    data = _described(data)
    if _is_built_in(data):
        return built_in.load(data)
    parts = _read(data.source, data, None if data.test is None else "train", as_given)
    if data.test is not None:
        tests = _read(data.test, data, "test", as_given)
        own = parts if isinstance(data.test, tuple) else parts + tests
        if split := [part for part in own if part.test.any()]:
            raise InputError(
                f"{split[0].origin} has a test split of its own. Leave `test` out, "
                "or give a source and a test that hold one split each."
            )
        parts += [part.as_test() for part in tests]
    parts = parts if data.groups is None else groups.with_given(parts, data.groups)
    return assemble(data.name or default_name(data.source), parts, data, as_given)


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
    """Why it can't be loaded even with a download, and the remedy. None if it can."""
    data = _described(data)
    return built_in.missing(data.source) if _is_built_in(data) else None


def default_name(source: Any) -> str:
    """What tables and figures call a dataset that has no `name`."""
    if isinstance(source, str):
        path = Path(os.path.abspath(os.path.expanduser(source)))
        return printable(path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem)
    return "arrays" if isinstance(source, tuple) else type(source).__name__


def _described(data: Data | str) -> Data:
    return data if isinstance(data, Data) else Data(data)


def _is_built_in(data: Data) -> bool:
    return isinstance(data.source, str) and data.source in BUILT_IN


def _read(source: Any, data: Data, split: str | None, as_given: bool) -> list[Part]:
    if isinstance(source, str):
        if not os.path.exists(path := Path(os.path.expanduser(source))):
            raise InputError(
                f"Dataset {source!r} is neither a file nor a built-in name. Give the path of a "
                f"folder, a table or an .npz file, or one of: {', '.join(BUILT_IN)}."
            )
        return read_path(path, data, split)
    origin = default_name(source)
    if is_hugging_face(source) and not as_given:
        return read_hugging_face(origin, split, source, data)
    if data.group_column and isinstance(source, tuple) and hasattr(source[0], "columns"):
        x, found = groups.out_of_frame(origin, source[0], data, needed=split != "test")
        (part,) = _read(
            (x, source[1]), dataclasses.replace(data, group_column=None), split, as_given
        )
        return [dataclasses.replace(part, groups=found)]
    if isinstance(source, tuple):
        part, label = read_pair(origin, split, *source), label_column(*source)
    else:
        part, label = read_torch_dataset(origin, split, source), None
    if as_given:
        refuse_table_options(origin, data, TABLE_OPTIONS)
        return [part]
    part = features.choose(part, data, check=split != "test")
    return [part if data.columns else features.without_bookkeeping(part, label)]
