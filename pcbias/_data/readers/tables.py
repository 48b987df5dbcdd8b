"""Reads one table or a folder of them, and decides whether their inputs are numbers or images."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from pcbias._base.errors import InputError
from pcbias._base.words import count
from pcbias._data.readers import columns, formats, image_table
from pcbias._data.readers.columns import Roles
from pcbias._data.readers.image_index import ImageIndex
from pcbias._data.readers.images import is_image
from pcbias._data.readers.listing import entries, printable, some
from pcbias._data.readers.part import Part
from pcbias._data.readers.splits import TRAIN, read_splits, split_of
from pcbias._data.readers.table import Kind, Table
from pcbias._data.readers.table_part import feature_part
from pcbias._spec.data import Data

_WIDE = 64  # With this many features, a table is the data, whatever images lie beside it.
_IMAGES = re.compile(r"image|img|photo|picture|jpe?g|png", re.I)
_LIST = re.compile(r"label|annotation|metadata", re.I)


def read_table(path: Path, data: Data, split: str | None) -> Part:
    """A table that was given by its own path. Its numbers come before any images that it names."""
    table, roles = _opened(path, data)
    if split != "test":
        columns.check_names(table, data)
    index = ImageIndex(path.parent)
    holds_images = any(table.kinds[column] is Kind.IMAGE for column in roles.inputs)
    if holds_images or _has_features(table, roles, data, 1):
        return _features(table, roles, data)
    likely = image_table.file_columns(table, roles) or _lies_beside_images(path)
    if likely and (found := image_table.find_images(table, roles, index)):
        return image_table.image_part(table, roles, found, index, _split(path.name), data)
    return _features(table, roles, data)


def read_tables(root: Path, files: list[Path], data: Data) -> list[Part]:
    """The tables of features among a folder's files."""
    files = _ending_in(files, formats.USUAL) or _ending_in(files, formats.OTHER)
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

    def read(file: Path) -> Part:
        table, roles = _opened(file, data)
        if splits[file] == TRAIN:
            columns.check_names(table, data)
        part = _features(table, roles, data)
        if part.identified or len(files) == 1:
            return part
        shown = printable(file.relative_to(root).as_posix())
        return dataclasses.replace(part, name=lambda row: f"{shown} {part.name(row)}")

    return read_splits(root, splits, read)


class ImageLists:
    """The tables in a folder that may give its images' labels. Each is opened when it is needed."""

    def __init__(self, root: Path, files: list[Path], data: Data) -> None:
        self._root, self._data, self._index = root, data, ImageIndex(root)
        self._listing = functools.cache(self._open)
        usual = _ending_in(files, formats.USUAL)
        copies = {file.with_suffix("") for file in usual}
        plain = _ending_in(files, formats.PLAIN)
        others = _ending_in(files, formats.OTHER) + [
            file for file in plain if _split(file.name) or _LIST.search(file.name)
        ]
        self._splits = {
            file: _split(str(file.relative_to(root)))
            for file in usual + [file for file in others if file.with_suffix("") not in copies]
            if "submission" not in file.name.lower()
        }

    def of(self, split: str | None) -> list[Path]:
        """The tables that are named for a split, or for none, and that list images."""
        return [file for file, own in self._splits.items() if own == split and self._listing(file)]

    def training(self) -> list[Path]:
        """A table that is named for no split may cover them all. Labelled ones come first."""
        listing = self.of(TRAIN)
        labelled = [file for file in listing if self._is_labelled(file)]
        if not labelled:
            listing += self.of(None)
            labelled = [file for file in listing if self._is_labelled(file)]
        return labelled or listing

    def part(self, file: Path) -> Part:
        listing = self._listing(file)
        assert listing
        return image_table.image_part(*listing, self._index, self._splits[file], self._data)

    def read(self, folders: Mapping[Path, str | None], read: Callable[[Path], Part]) -> list[Part]:
        """Each split from its tables. Failing those, `read` takes it from its one of `folders`."""
        splits: dict[Path, str | None] = dict.fromkeys(self.training(), TRAIN)
        whole = any(self._splits[file] is None for file in splits)
        for file in splits:
            columns.check_names(_opened(file, self._data)[0], self._data)
        splits |= {file: own for own in ("test", "validation") for file in self.of(own)}
        if not whole:
            splits |= {path: own for path, own in folders.items() if own not in splits.values()}
        parts = read_splits(
            self._root, splits, lambda path: read(path) if path in folders else self.part(path)
        )
        return [parts[0].noting(*self._coverage(parts, splits)), *parts[1:]]

    def _is_labelled(self, file: Path) -> bool:
        listing = self._listing(file)
        return listing is not None and listing[1].label is not None

    def _open(self, file: Path) -> tuple[Table, Roles, list[int]] | None:
        try:
            table, roles = _opened(file, self._data)
        except InputError:
            if formats.ends_in(file, formats.PLAIN) and not _split(file.name):
                return None  # Such as a list of the classes.
            raise
        if any(table.kinds[column] is Kind.IMAGE for column in roles.inputs):
            return None
        if _has_features(table, roles, self._data, _WIDE):
            return None
        found = image_table.find_images(table, roles, self._index)
        return (table, roles, found) if found else None

    def _coverage(self, parts: list[Part], splits: Mapping[Path, str | None]) -> list[str]:
        """Refuses an image that two tables list, and counts those that none does."""
        used = Counter(part.name(row) for part in parts for row in range(len(part)))
        if twice := [name for name, times in used.items() if times > 1]:
            raise InputError(
                f"{self._root}: {some(twice, 1)} would count twice, from "
                f"{some([path.relative_to(self._root) for path in splits])}. Give the path of one "
                "table, or move the copies away."
            )
        names = (printable(self._index.name(path)) for path in self._index.splits)
        folders = {name.rpartition("/")[0] for name in used}
        left = [name for name in names if name not in used and name.rpartition("/")[0] in folders]
        return [f"no row is used for {count(len(left), 'image')}: {some(left)}."] if left else []


def _opened(path: Path, data: Data) -> tuple[Table, Roles]:
    table = formats.open_table(path, data.label_column)
    if not len(table):
        raise InputError(f"{path}: has no rows under its header. Give a row per example.")
    return table, columns.assign(table, data)


def _has_features(table: Table, roles: Roles, data: Data, least: int) -> bool:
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
    return part.noting(
        f"the inputs are the table's numbers, and not the images in {name!r}. "
        f"--columns {name} chooses those instead."
    )


def _lies_beside_images(path: Path) -> bool:
    """By the names alone, since the table may lie in a folder too large to search."""
    folders, files = entries(path.parent)
    named = (split_of(folder.name) or _IMAGES.search(folder.name) for folder in folders)
    return any(named) or any(map(is_image, files))


def _ending_in(files: list[Path], suffixes: tuple[str, ...]) -> list[Path]:
    return [file for file in files if formats.ends_in(file, suffixes)]


def _split(name: str) -> str | None:
    """Also of a name such as `trainLabels.csv`."""
    return split_of(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
