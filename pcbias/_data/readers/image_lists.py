"""Reads a table that lists image files and their labels."""

import dataclasses
import functools
import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

import numpy as np

from pcbias._base.errors import InputError
from pcbias._base.words import count
from pcbias._conditions.data import Data
from pcbias._data.readers import columns
from pcbias._data.readers.columns import Kind, Roles, Table, key, positions
from pcbias._data.readers.files import is_image, names_an_image, printable, some, walk
from pcbias._data.readers.images import pictures
from pcbias._data.readers.part import Part
from pcbias._data.readers.rows import labelled_rows, split_by_column
from pcbias._data.readers.splits import TRAIN, split_by_row, split_of

_IMAGE = re.compile(r"(.+_)?(image|img|photo|picture|file|filename)s?(_.+)?")
_MASK = re.compile(r"mask|seg|thumb")
# Numbers that are about an image, such as its size or a box in it.
_ABOUT = re.compile(
    r"(.+_)?(width|height|[xywh][012]?|[xy]_?(min|max)|channels|size|bytes|area|bbox|left|top)"
)
_DAY = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}")
_PROBES = 50


class ImageIndex:
    """Finds the file that a cell names, under a folder that is listed at the first search."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @functools.cached_property
    def splits(self) -> dict[Path, str | None]:
        """Each image, with the split that the innermost of its folders names."""
        of = functools.cache(lambda folder: folder.relative_to(self._root).parts[::-1])
        named = functools.cache(lambda folder: next(filter(None, map(split_of, of(folder))), None))
        return {path: named(path.parent) for path in filter(is_image, walk(self._root))}

    @functools.cached_property
    def _split_names(self) -> set[str | None]:
        return set(self.splits.values())

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in self.splits:
            # Spreadsheets drop the zeros at the start of an id.
            bare = path.stem.lstrip("0") or "0" if path.stem.isdecimal() else path.stem
            for name in {_folded(path.name), _folded(path.stem), _folded(bare)}:
                found[name].append(path)
        return found

    def find(self, cell: str, beside: Path, split: str | None) -> list[Path]:
        """The files that fit best. `beside` is the table's folder, and `split` is the row's.

        A cell may lack the file's extension or its first folders, or start with the folders of
        another machine.
        """
        cell = cell.replace("\\", "/")
        *folders, name = [_folded(part) for part in cell.split("/") if part != "."] or [""]
        if names_an_image(cell) and os.path.isfile(beside / cell):
            return [Path(os.path.normpath(beside / cell))]
        found = [path for path in self._by_name.get(name, ()) if self._is_in(path, folders)]
        if split and split in self._split_names and not any(map(split_of, folders)):
            found = [path for path in found if self.splits[path] in (split, None)]
        if len(found) > 1:
            last = cell.rpartition("/")[2]
            found = [path for path in found if last in (path.name, path.stem)] or found
            found = [path for path in found if split and self.splits[path] == split] or found
            found = [path for path in found if path.is_relative_to(beside)] or found
        return found

    def name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._root)).as_posix()

    def _is_in(self, path: Path, folders: list[str]) -> bool:
        """Whether the shorter of the two lists of folders is the end of the other."""
        own = path.relative_to(self._root).parts[:-1] if folders else ()
        return all(a == _folded(b) for a, b in zip(folders[::-1], own[::-1], strict=False))


def has_features(table: Table, roles: Roles, data: Data, least: int) -> bool:
    """Whether `--columns` chooses numbers, other than an id, or else it has `least` features."""
    if data.columns:
        return bool(set(roles.inputs) - set(roles.identifiers)) or len(roles.inputs) > 1
    return len(feature_columns(table, roles)) >= least


def feature_columns(table: Table, roles: Roles) -> list[int]:
    """The columns of numbers, less those that only describe an image, such as its width."""
    return [column for column in roles.inputs if not _ABOUT.fullmatch(key(table.names[column]))]


def file_columns(table: Table, roles: Roles) -> list[int]:
    """The columns whose cells mostly end in an image's suffix."""
    text = (column for column in roles.others if table.kinds[column] is Kind.OTHER)
    return [column for column in text if _mostly(list(map(names_an_image, _probe(table, column))))]


def find_images(table: Table, roles: Roles, index: ImageIndex) -> list[int]:
    """The columns that name images which exist, with the likeliest first."""

    def may(column: int) -> bool:
        named = column in roles.identifiers or _IMAGE.fullmatch(key(table.names[column]))
        return bool(named or table.kinds[column] is Kind.OTHER)

    def exist(column: int) -> list[bool]:
        return [bool(index.find(cell, table.path.parent, None)) for cell in _probe(table, column)]

    # Where a cell has an extension, one file that exists is enough to show what is meant.
    spelled = file_columns(table, roles)
    offered = filter(may, sorted([*roles.others, *roles.inputs]))
    found = [c for c in offered if (any if c in spelled else _mostly)(exist(c))]

    def rank(column: int) -> tuple[bool, ...]:
        name = key(table.names[column])
        return bool(_MASK.search(name)), column not in spelled, not _IMAGE.fullmatch(name)

    return sorted(found, key=rank)


def image_part(
    table: Table, roles: Roles, found: list[int], index: ImageIndex, split: str | None, data: Data
) -> Part:
    """`found` are the columns that name images, and `split` is the one in the table's name."""
    roles, summary = _image_roles(table, roles, found, data)
    cells, title = table.text(found[0]), table.title(found[0])
    paths = _paths(table, roles, cells, index, split)
    lacking = {
        row: f"names {cells[row]!r}, which isn't there" if cells[row] else "names no image"
        for row in range(len(table))
        if row not in paths
    }
    names = [printable(index.name(paths[row])) if row in paths else "" for row in range(len(table))]
    inputs = pictures(lambda rows: (paths[row] for row in rows), lambda row: printable(paths[row]))
    part, rows = labelled_rows(
        table, roles, data, inputs, f"the images in {title!r}", names, lacking
    )
    part, kept = _once_each(part.with_summary(*summary))
    rows = rows[kept]
    if roles.split is not None:
        return split_by_column(part, table, roles.split, rows)
    by_folder = [index.splits.get(paths[row]) for row in rows]
    return split_by_row(part, by_folder) if split is None and all(by_folder) else part


def _probe(table: Table, column: int) -> list[str]:
    cells = list(filter(None, table.text(column)))
    return cells[:: len(cells) // _PROBES + 1]


def _mostly(found: list[bool]) -> bool:
    return 2 * sum(found) > len(found)


def _image_roles(
    table: Table, roles: Roles, found: list[int], data: Data
) -> tuple[Roles, list[str]]:
    """The roles when images are the inputs. With no label by name, a sole spare column is it."""
    summary = []
    unused = [column for column in feature_columns(table, roles) if column not in found]
    if roles.label is None:
        rest = [c for c in (*roles.others, *unused) if c not in found and key(table.names[c])]
        rest = [column for column in rest if len(set(table.text(column))) > 1]
        if data.label_column or len(rest) != 1 or not _may_be_classes(table.text(rest[0])):
            raise columns.no_label(table, data.label_column)
        roles, unused = dataclasses.replace(roles, label=rest[0]), []
        summary.append(f"{table.title(rest[0])!r} is taken as the label, being the only choice.")
    if len(found) > 1 and any(column in file_columns(table, roles) for column in found[1:]):
        summary.append(
            f"the images are those in {table.title(found[0])!r}, and not in "
            f"{some(list(map(table.title, found[1:])))}. --columns NAME chooses."
        )
    if unused and not _is_box(table, unused):
        summary.append(
            f"the inputs are images, and not the numbers in {some(list(map(table.title, unused)))}."
            " --columns A,B chooses those instead."
        )
    others = [c for c in (*roles.inputs, *roles.others) if c != roles.label]
    return dataclasses.replace(roles, inputs=[], others=others), summary


def _is_box(table: Table, found: list[int]) -> bool:
    """Four numbers with no header, as in Tiny ImageNet."""
    return [table.names[column] for column in found] == positions(6)[2:]


def _may_be_classes(cells: list[str]) -> bool:
    """Classes repeat, as captions don't, and aren't dates."""
    return 2 * len(set(cells)) <= len(cells) and not any(map(_DAY.match, set(cells)))


def _paths(
    table: Table, roles: Roles, cells: list[str], index: ImageIndex, split: str | None
) -> dict[int, Path]:
    """Each row's image, if it exists."""
    own = [None] * len(cells) if roles.split is None else map(split_of, table.text(roles.split))
    splits = [row or split for row in own]

    def look(default: str | None) -> list[list[Path]]:
        pairs = zip(cells, splits, strict=True)
        return [index.find(cell, table.path.parent, row or default) for cell, row in pairs]

    found = look(None)
    # Competitions number both splits' images from 1, and give the labels of the training split.
    if any(len({index.splits[path] for path in fit}) > 1 for fit in found if len(fit) > 1):
        found = look(TRAIN)
    assert roles.label is not None
    for row, (fit, label) in enumerate(zip(found, table.text(roles.label), strict=True)):
        if len(fit) > 1 and len(fit := [p for p in fit if p.parent.name == label] or fit) > 1:
            raise InputError(
                f"{table.where(row)} names {cells[row]!r}, which could be any of "
                f"{some(list(map(index.name, fit)))}. Write each image's path from the table's "
                "folder, or move the copies away."
            )
        found[row] = fit
    return {row: fit[0] for row, fit in enumerate(found) if fit}


def _once_each(part: Part) -> tuple[Part, np.ndarray]:
    """A table with a row for each box repeats images. Their copies could land in both splits."""
    first: dict[str, int] = {}
    for row in range(len(part)):
        earlier = first.setdefault(part.name(row), row)
        if part.labels[earlier] != part.labels[row]:
            raise InputError(
                f"{part.where(row)} labels {part.name(row)!r} as {str(part.labels[row])!r}, and an "
                f"earlier row as {str(part.labels[earlier])!r}. Give each image one label."
            )
    kept = np.array(list(first.values()))
    if len(kept) == len(part):
        return part, kept
    line = f"each image counts once, so {count(len(part) - len(kept), 'repeated row')} went unused."
    return part.only(kept).with_summary(line), kept


def _folded(name: str) -> str:
    """Windows and macOS take names that differ in letter case or in accents' spelling as one."""
    return unicodedata.normalize("NFC", printable(name)).casefold()
