"""Finds the tables in a folder that give its images' labels, and reads them split by split."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from pcbias._base.errors import InputError
from pcbias._base.words import count
from pcbias._conditions.data import Data
from pcbias._data.readers import columns, formats, image_table
from pcbias._data.readers.columns import Roles
from pcbias._data.readers.image_index import ImageIndex
from pcbias._data.readers.listing import printable, some
from pcbias._data.readers.part import Part
from pcbias._data.readers.splits import TEST, TRAIN, VALIDATION, read_splits, split_in_name
from pcbias._data.readers.table import Kind, Table
from pcbias._data.readers.tables import has_features, open_with_roles

Listing = tuple[Table, Roles, list[int]]  # With the columns that name images.

_WIDE = 64  # With this many features, a table is the data, whatever images lie beside it.
_LIST = re.compile(r"label|annotation|metadata", re.I)


class ImageLists:
    """Each table among `files` is opened only when it is needed."""

    def __init__(self, root: Path, files: list[Path], data: Data) -> None:
        self._root, self._data, self._index = root, data, ImageIndex(root)
        self._listing = functools.cache(self._open)
        usual = formats.among(files, formats.USUAL)
        copies = {file.with_suffix("") for file in usual}
        plain = formats.among(files, formats.PLAIN)
        others = formats.among(files, formats.OTHER) + [
            file for file in plain if split_in_name(file.name) or _LIST.search(file.name)
        ]
        self._splits = {
            file: split_in_name(str(file.relative_to(root)))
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

    def part(self, file: Path, drop: bool = False) -> Part:
        """With `drop`, incomplete rows are dropped whatever the user asked."""
        data = dataclasses.replace(self._data, drop_incomplete=True) if drop else self._data
        listing = self._found(file)
        if self._splits[file] not in (TRAIN, None) and (training := self.training()):
            columns.check_same_label(*listing[:2], *self._found(training[0])[:2])
        return image_table.image_part(*listing, self._index, self._splits[file], data)

    def read(self, folders: Mapping[Path, str | None], read: Callable[[Path], Part]) -> list[Part]:
        """Each split from its tables. Failing those, `read` takes it from its one of `folders`."""
        splits: dict[Path, str | None] = dict.fromkeys(self.training(), TRAIN)
        whole = any(self._splits[file] is None for file in splits)
        for file in splits:
            columns.check_names(file, self._found(file)[0].names, self._data)
        splits |= {file: own for own in (TEST, VALIDATION) for file in self.of(own)}
        if not whole:
            splits |= {path: own for path, own in folders.items() if own not in splits.values()}
        parts = read_splits(
            self._root, splits, lambda path: read(path) if path in folders else self.part(path)
        )
        return [parts[0].noting(*self._coverage(parts, splits)), *parts[1:]]

    def _found(self, file: Path) -> Listing:
        listing = self._listing(file)
        assert listing
        return listing

    def _is_labelled(self, file: Path) -> bool:
        return self._found(file)[1].label is not None

    def _open(self, file: Path) -> Listing | None:
        try:
            table, roles = open_with_roles(file, self._data)
        except InputError:
            if formats.ends_in(file, formats.PLAIN) and not split_in_name(file.name):
                return None  # Such as a list of the classes.
            raise
        if any(table.kinds[column] is Kind.IMAGE for column in roles.inputs):
            return None
        if has_features(table, roles, self._data, _WIDE):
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
