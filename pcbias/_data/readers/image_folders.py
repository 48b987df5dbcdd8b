"""Reads a folder of images, whose labels come from its folders or from the tables in it."""

import dataclasses
import filecmp
import functools
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from pcbias._base.errors import InputError
from pcbias._base.words import count
from pcbias._conditions.data import Data, refuse_table_options
from pcbias._data.readers import columns, image_lists
from pcbias._data.readers.columns import Roles, Table
from pcbias._data.readers.files import (
    MAIN_TABLES,
    OTHER_TABLES,
    PLAIN_TEXT,
    TABLES,
    among,
    ends_in,
    entries,
    is_image,
    printable,
    some,
    walk,
)
from pcbias._data.readers.images import pictures
from pcbias._data.readers.part import Part, Unlabelled
from pcbias._data.readers.splits import (
    TEST,
    TRAIN,
    VALIDATION,
    read_splits,
    split_in_name,
    split_of,
)
from pcbias._data.readers.tables import open_table, read_tables

Listing = tuple[Table, Roles, list[int]]  # With the columns that name images.

_DEEPEST = 4  # Archives unpack into a folder or two of their own.
_WIDE = 64  # With this many features, a table is the data, whatever images lie beside it.
_LIST = re.compile(r"label|annotation|metadata", re.I)
_NO_CLASS = re.compile(r"images|imgs|masks|(.*_)?(images|part|shard)_?\d+", re.I)


def read_image_folder(root: Path, files: list[Path], data: Data) -> list[Part]:
    """`files` are all the files under `root`, and some of them are images."""
    folder = _unwrapped(root)
    splits = _split_folders(folder)
    classes = _training_classes(folder, splits)
    # A class's folder may hold a table for each image, which says nothing of the labels.
    inside = {file for inner in classes for file in walk(inner)} if len(classes) > 1 else set()
    lists = _LabelTables(root, [f for f in files if f not in inside or f.stem == "metadata"], data)
    # Tables of features may lie beside a folder of their README's pictures.
    aside = len(_class_folders(folder)) == 1 and _has_split_tables(folder)
    if len(classes) > 1 and (not aside or lists.training()):
        return _read_beside_classes(root, folder, splits, lists, data)
    if lists.training():
        return lists.read({}, lambda inner: read_classes(root, inner))
    if tables := among(files, TABLES):
        return read_tables(root, tables, data)
    refuse_table_options(str(root), data)
    return _read_split_classes(root, folder, splits, lists)


def read_classes(root: Path, folder: Path, only: Sequence[str] = ()) -> Part:
    """The class folders in `folder`, or `only` those. Examples are named from `root`."""
    folders, loose = entries(folder)
    found = {f.name: list(walk(f)) for f in folders if not only or f.name in only}
    copies, nesting = _nested(folder, found)
    found = {name: files for name, files in found.items() if name not in copies}
    images = {name: list(filter(is_image, files)) for name, files in found.items()}
    paths = [path for files in images.values() for path in files]
    left_out = {
        "files that aren't images of a known format": [
            path for files in found.values() for path in files if not is_image(path)
        ],
        "images that are in no class's folder": list(filter(is_image, loose)),
        "folders that repeat the other folders' images": [folder / name for name in copies],
        "folders with no images": [folder / name for name, files in images.items() if not files],
    }
    if not paths:
        others = [path.relative_to(folder) for path in (*loose, *folders)]
        raise Unlabelled(
            f"{folder}: it has no folders of images; it holds {some(others) or 'nothing'}. "
            "Put each class's images in a folder that is named after the class, or add a table "
            "that lists each file with its label."
        )

    def where(row: int) -> str:
        return printable(paths[row])

    return Part(
        printable(root),
        pictures(lambda rows: (paths[row] for row in rows), where),
        labels=np.repeat(list(map(printable, images)), list(map(len, images.values()))),
        test=np.zeros(len(paths), bool),
        name=lambda row: printable(paths[row].relative_to(root).as_posix()),
        where=where,
        notes=tuple(
            f"{what} were left out: {some([path.relative_to(root) for path in which])}."
            for what, which in left_out.items()
            if which
        ),
        doubts=tuple(
            f"the folder {printable(name)!r} may be no class, since it holds folders that are "
            "named like the others. If so, move it away."
            for name in nesting
        ),
    )


class _LabelTables:
    """The tables among `files` that list images with their labels. Each is opened when needed."""

    def __init__(self, root: Path, files: list[Path], data: Data) -> None:
        self._root, self._data, self._index = root, data, image_lists.ImageIndex(root)
        self._listing = functools.cache(self._open)
        usual = among(files, MAIN_TABLES)
        copies = {file.with_suffix("") for file in usual}
        plain = among(files, PLAIN_TEXT)
        others = among(files, OTHER_TABLES) + [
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
        return image_lists.image_part(*listing, self._index, self._splits[file], data)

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
        return [parts[0].with_notes(*self._coverage(parts, splits)), *parts[1:]]

    def _found(self, file: Path) -> Listing:
        listing = self._listing(file)
        assert listing
        return listing

    def _is_labelled(self, file: Path) -> bool:
        return self._found(file)[1].label is not None

    def _open(self, file: Path) -> Listing | None:
        try:
            roles = columns.assign_roles(table := open_table(file, self._data), self._data)
        except InputError:
            if ends_in(file, PLAIN_TEXT) and not split_in_name(file.name):
                return None  # Such as a list of the classes.
            raise
        if columns.holds_images(table, roles):
            return None
        if image_lists.has_features(table, roles, self._data, _WIDE):
            return None
        found = image_lists.find_images(table, roles, self._index)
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


def _class_folders(folder: Path) -> list[Path]:
    """The folders in it that hold images, at any depth."""
    return [inner for inner in entries(folder)[0] if any(map(is_image, walk(inner)))]


def _has_split_tables(folder: Path) -> bool:
    return any(split_of(f.name) for f in entries(folder)[1] if ends_in(f, MAIN_TABLES))


def _unwrapped(folder: Path) -> Path:
    """Goes down through folders that hold only one folder of images."""
    for _ in range(_DEEPEST):
        inner = _class_folders(folder)
        if len(inner) != 1 or not _class_folders(inner[0]) or _has_split_tables(folder):
            break
        folder = inner[0]
    return folder


def _split_folders(folder: Path) -> dict[Path, str | None]:
    """`train` is a split if it holds classes or lies beside a test split, and else a class."""
    splits = {inner: split_of(inner.name) for inner in _class_folders(folder)}
    named = [inner for inner, split in splits.items() if split]
    all_named = len(named) == len(splits) and len(set(splits.values())) > 1
    return splits if all_named or any(map(_class_folders, named)) else {}


def _training_classes(folder: Path, splits: dict[Path, str | None]) -> list[Path]:
    training = [_past_namesake(inner) for inner, split in splits.items() if split == TRAIN]
    return [inner for own in (training if splits else [folder]) for inner in _class_folders(own)]


def _past_namesake(folder: Path) -> Path:
    """Archives often unpack as `train/train`."""
    while len(nested := entries(folder)[0]) == 1 and nested[0].name == folder.name:
        folder = nested[0]
    return folder


def _read_beside_classes(
    root: Path, folder: Path, splits: dict[Path, str | None], lists: _LabelTables, data: Data
) -> list[Part]:
    """Folders give the classes, unless a table is asked for, or its labels cut across them."""
    nested = {inner: split for inner, split in splits.items() if split and _class_folders(inner)}

    def by_table() -> list[Part]:
        return lists.read(nested, lambda inner: read_classes(root, _past_namesake(inner)))

    if data.label_column or data.columns or data.drop_incomplete:
        if lists.training() or (splits and (lists.of(TEST) or lists.of(VALIDATION))):
            return by_table()
        if tables := among(list(walk(root)), TABLES):
            return read_tables(root, tables, data)
        refuse_table_options(str(root), data)
    notes: list[str] = []
    files, crossed = [], 0.0
    try:
        files = lists.training()
        crossed = _crossing([lists.part(file, drop=True) for file in files])
    except InputError as error:
        if any(_NO_CLASS.fullmatch(inner.name) for inner in _training_classes(folder, splits)):
            raise
        if not isinstance(error, Unlabelled):
            notes.append(f"the classes come from the folders, since a table can't be read. {error}")
    names = some([file.name for file in files or among(entries(folder)[1], MAIN_TABLES)])
    if crossed > 0.1:
        first, *rest = by_table()
        return [
            first.with_summary("the labels are the table's, which don't follow the folders."),
            *rest,
        ]
    if crossed:
        raise InputError(
            f"{root}: {names} and the folders disagree on {crossed:.2%} of the labels. Take the "
            "table's with --label-column NAME, or the folders' with --leave-out NAME."
        )
    first, *rest = _read_split_classes(root, folder, splits, lists)
    summary = [f"the classes come from the folders, and not from {names}."] if names else []
    return [first.with_notes(*notes).with_summary(*summary), *rest]


def _crossing(parts: list[Part]) -> float:
    """The share of the labels that differ from the commonest in their image's folder."""
    pairs = Counter(
        (part.name(row).rpartition("/")[0], label)
        for part in parts
        for row, label in enumerate(part.labels.tolist())
    )
    commonest = {folder: n for (folder, _), n in pairs.most_common()[::-1]}
    return (pairs.total() - sum(commonest.values())) / max(pairs.total(), 1)


def _read_split_classes(
    root: Path, folder: Path, splits: dict[Path, str | None], lists: _LabelTables
) -> list[Part]:
    if not splits:
        return [read_classes(root, folder)]
    known = {inner.name for inner in _training_classes(folder, splits)}

    def read(inner: Path) -> Part:
        found = _class_folders(own := _past_namesake(inner))
        if len(found) != 1 or found[0].name in known:
            return read_classes(root, own)
        # One folder that is no class, such as Tiny ImageNet's val/images.
        if len(files := lists.of(splits[inner])) != 1:
            raise Unlabelled(f"{inner}: it has no labels.")
        return lists.part(files[0])

    return read_splits(root, splits, read)


def _nested(folder: Path, found: dict[str, list[Path]]) -> tuple[list[str], list[str]]:
    """Finds the "classes" that hold folders named like the other classes.

    Returns those that repeat the others' files, as an archive unpacked twice does, and the rest.
    """
    copies: list[str] = []
    others: list[str] = []
    for name, files in found.items():
        if len({inner.name for inner in entries(folder / name)[0]} & set(found) - {name}) > 1:
            twins = {path: folder / path.relative_to(folder / name) for path in files}
            same = (_same(path, twin) for path, twin in twins.items())
            (copies if 2 * sum(same) > len(files) else others).append(name)
    return copies, others


def _same(path: Path, twin: Path) -> bool:
    try:
        return filecmp.cmp(path, twin)
    except OSError:  # There is no twin, or reading the image will name the cause.
        return False
