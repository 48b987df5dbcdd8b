"""Finds a dataset by its built-in name, its path or its place in memory."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from pcbias._data import built_in
from pcbias._data.assemble import assemble
from pcbias._data.dataset import Dataset, Outline
from pcbias._data.readers.npz import read_npz
from pcbias._data.readers.part import Part
from pcbias._errors import InputError
from pcbias._source import Data

BUILT_IN = built_in.NAMES


def load(data: Data | str) -> Dataset:
    data = _described(data)
    if _is_built_in(data):
        return built_in.load(data)
    parts = _read(data.source, data)
    if data.test is not None:
        tests = _read(data.test, data)
        if split := [part for part in parts + tests if part.test.any()]:
            raise InputError(
                f"{split[0].origin} has a test split of its own. Leave `test` out, "
                "or give a source and a test that hold one split each."
            )
        parts += [dataclasses.replace(part, test=np.ones_like(part.test)) for part in tests]
    return assemble(data.name or _name(data.source), parts, data)


def outline(data: Data | str) -> Outline:
    """A dataset's sizes. A built-in's need no download, but a user's data is read for them."""
    data = _described(data)
    return built_in.outline(data) if _is_built_in(data) else load(data).outline


def at_hand(data: Data | str) -> bool:
    """Whether it can be loaded without a download."""
    data = _described(data)
    return not _is_built_in(data) or built_in.at_hand(data.source)


def missing(data: Data | str) -> str | None:
    """Why it can't be had even by a download, with the remedy."""
    data = _described(data)
    return built_in.missing(data.source) if _is_built_in(data) else None


def _described(data: Data | str) -> Data:
    return data if isinstance(data, Data) else Data(data)


def _is_built_in(data: Data) -> bool:
    return isinstance(data.source, str) and data.source in BUILT_IN


def _name(source: object) -> str:
    return Path(str(source)).stem


def _read(source: object, data: Data) -> list[Part]:
    path = Path(os.path.expanduser(str(source)))
    if not os.path.exists(path):
        raise InputError(
            f"Dataset {source!r} is neither a file nor a built-in name. Give the path of a folder "
            f"of images, or an .npz, CSV or Parquet file, or one of: {', '.join(BUILT_IN)}."
        )
    return read_npz(path)
