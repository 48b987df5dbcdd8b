"""Reads a table, whose inputs are its numbers or the images that it names."""

import dataclasses
import re
from pathlib import Path

from pcbias._base.errors import InputError
from pcbias._conditions.data import Data
from pcbias._data.readers import columns, formats, image_table
from pcbias._data.readers.columns import Roles
from pcbias._data.readers.image_index import ImageIndex
from pcbias._data.readers.images import is_image
from pcbias._data.readers.listing import entries, printable, some
from pcbias._data.readers.part import Part
from pcbias._data.readers.splits import TRAIN, read_splits, split_in_name, split_of
from pcbias._data.readers.table import Kind, Table
from pcbias._data.readers.table_part import feature_part

_IMAGES = re.compile(r"image|img|photo|picture|jpe?g|png", re.I)


def read_table(path: Path, data: Data, split: str | None) -> Part:
    """A table that was given by its own path. Its numbers come before any images that it names."""
    table, roles = open_with_roles(path, data)
    if split != "test":
        columns.check_names(table.path, table.names, data)
    index = ImageIndex(path.parent)
    holds_images = any(table.kinds[column] is Kind.IMAGE for column in roles.inputs)
    if holds_images or has_features(table, roles, data, 1):
        return _features(table, roles, data)
    likely = image_table.file_columns(table, roles) or _lies_beside_images(path)
    if likely and (found := image_table.find_images(table, roles, index)):
        return image_table.image_part(table, roles, found, index, split_in_name(path.name), data)
    return _features(table, roles, data)


def read_tables(root: Path, files: list[Path], data: Data) -> list[Part]:
    """The tables of features among a folder's files."""
    files = formats.among(files, formats.USUAL) or formats.among(files, formats.OTHER)
    splits = {file: split_of(str(file.relative_to(root))) for file in files}
    if not any(splits.values()):
        splits = dict.fromkeys(files, TRAIN)
    # A copy in another format or folder would put the same examples in twice.
    training = [file for file in files if splits[file] == TRAIN]
    if len({(file.parent, file.suffix.lower()) for file in training}) > 1:
        raise InputError(
            f"{root}: it holds tables in several folders or formats "
            f"({some([file.relative_to(root) for file in training])}). "
            "Give one file, or a folder that holds one dataset."
        )

    trained: list[tuple[Table, Roles]] = []

    def read(file: Path) -> Part:
        table, roles = open_with_roles(file, data)
        if splits[file] == TRAIN:
            columns.check_names(table.path, table.names, data)
            trained.append((table, roles))
        else:
            columns.check_same_label(table, roles, *trained[0])
        part = _features(table, roles, data)
        if part.identified or len(files) == 1:
            return part
        shown = printable(file.relative_to(root).as_posix())
        return dataclasses.replace(part, name=lambda row: f"{shown} {part.name(row)}")

    return read_splits(root, splits, read)


def open_with_roles(path: Path, data: Data) -> tuple[Table, Roles]:
    table = formats.open_table(path, data.label_column)
    if not len(table):
        raise InputError(f"{path}: has no rows under its header. Give a row per example.")
    return table, columns.assign(table, data)


def has_features(table: Table, roles: Roles, data: Data, least: int) -> bool:
    """Whether its numbers are the inputs. One column of ids may be chosen for its images."""
    if data.columns:
        return bool(set(roles.inputs) - set(roles.identifiers)) or len(roles.inputs) > 1
    return len(image_table.features(table, roles)) >= least


def _features(table: Table, roles: Roles, data: Data) -> Part:
    """A table that names images is read for its numbers only if they are more than their sizes."""
    images = any(table.kinds[column] is Kind.IMAGE for column in roles.inputs)
    files = [] if images or roles.label is None else image_table.file_columns(table, roles)
    if files and not image_table.features(table, roles):
        raise InputError(
            f"{table.path}: column {table.title(files[0])!r} names images, such as "
            f"{max(table.text(files[0])[:9])!r}, that weren't found. Give the folder that holds "
            "both them and the table, or choose columns of numbers with --columns A,B."
        )
    part = feature_part(table, roles, data)
    if not files:
        return part
    name = table.title(files[0])
    return part.telling(
        f"the inputs are the table's numbers, and not the images in {name!r}. "
        f"--columns {name} chooses those instead."
    )


def _lies_beside_images(path: Path) -> bool:
    """By the names alone, since the table may lie in a folder too large to search."""
    folders, files = entries(path.parent)
    named = (split_of(folder.name) or _IMAGES.search(folder.name) for folder in folders)
    return any(named) or any(map(is_image, files))
