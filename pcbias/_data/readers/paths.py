"""Works out what a path holds: arrays, tables, folders of classes, or images with a table."""

import re
from collections import Counter
from pathlib import Path

from pcbias._base.errors import InputError
from pcbias._conditions.data import Data, refuse_table_options
from pcbias._data.readers import features, formats
from pcbias._data.readers.image_folder import class_folders, read_classes
from pcbias._data.readers.image_lists import ImageLists
from pcbias._data.readers.images import is_image
from pcbias._data.readers.listing import entries, some, walk
from pcbias._data.readers.npz import read_npy_files, read_npz
from pcbias._data.readers.part import Part, Unlabelled
from pcbias._data.readers.splits import TEST, TRAIN, VALIDATION, read_splits, split_of
from pcbias._data.readers.tables import read_table, read_tables

_TABLES = formats.USUAL + formats.OTHER
_DEEPEST = 4  # Archives unpack into a folder or two of their own.
_NO_CLASS = re.compile(r"images|imgs|masks|(.*_)?(images|part|shard)_?\d+", re.I)
_REMEDIES = {
    (".pkl", ".pickle", ".joblib", ".pt", ".pth"): "pickled objects are never loaded",
    (".npy",): "it is one array, so give the folder that holds both x.npy and y.npy",
    (".xls", ".ods", ".numbers"): "this kind of spreadsheet isn't read, so save it as CSV",
}


def read_path(path: Path, data: Data, split: str | None) -> list[Part]:
    """`split` is None where the path is all that was given."""
    if path.is_dir():
        return _read_folder(path, data)
    if formats.ends_in(path, _TABLES + formats.PLAIN):
        return [read_table(path, data, split)]
    if formats.ends_in(path, (".npz",)):
        return _chosen(read_npz(path), data)
    causes = (cause for suffixes, cause in _REMEDIES.items() if formats.ends_in(path, suffixes))
    raise InputError(
        f"{path}: {next(causes, 'unknown format')}. Give a folder, unpacked, or a file that ends "
        "in .npz, .csv, .tsv, .xlsx, .jsonl or .parquet."
    )


def _chosen(parts: list[Part], data: Data) -> list[Part]:
    return [features.choose(part, data) for part in parts]


def _read_folder(root: Path, data: Data) -> list[Part]:
    files = list(walk(root))
    tables = formats.among(files, _TABLES)
    if not any(map(is_image, files)):
        return _read_without_images(root, files, tables, data)

    folder = _unwrapped(root)
    splits = _split_folders(folder)
    classes = _training_classes(folder, splits)
    # A class's folder may hold a table for each image, which says nothing of the labels.
    inside = {file for inner in classes for file in walk(inner)} if len(classes) > 1 else set()
    lists = ImageLists(root, [f for f in files if f not in inside or f.stem == "metadata"], data)
    # Tables of features may lie beside a folder of their README's pictures.
    aside = len(class_folders(folder)) == 1 and _has_split_tables(folder)
    if len(classes) > 1 and (not aside or lists.training()):
        return _read_beside_classes(root, folder, splits, lists, data)
    if lists.training():
        return lists.read({}, lambda inner: read_classes(root, inner))
    if tables:
        return read_tables(root, files, data)
    refuse_table_options(str(root), data)
    return _read_classes(root, folder, splits, lists)


def _read_without_images(
    root: Path, files: list[Path], tables: list[Path], data: Data
) -> list[Part]:
    arrays = formats.among(files, (".npy",))
    archives = formats.among(files, (".npz",))
    try:
        if tables:
            return read_tables(root, files, data)
    except Unlabelled:
        if not arrays and not archives:
            raise
    if not arrays and not archives:
        return [read_classes(root, root)]  # It refuses, and says what the folder holds.
    return _chosen(_read_array_files(root, arrays, archives), data)


def _read_array_files(root: Path, arrays: list[Path], archives: list[Path]) -> list[Part]:
    if arrays:
        return read_npy_files(root, arrays)
    if len(archives) == 1:
        return read_npz(archives[0])

    def read(file: Path) -> Part:
        part, *others = read_npz(file)
        if others:
            raise InputError(f"{file}: it has both splits, so give its own path.")
        return part

    return read_splits(root, {file: split_of(file.name) for file in archives}, read)


def _has_split_tables(folder: Path) -> bool:
    return any(split_of(f.name) for f in entries(folder)[1] if formats.ends_in(f, formats.USUAL))


def _unwrapped(folder: Path) -> Path:
    for _ in range(_DEEPEST):
        inner = class_folders(folder)
        if len(inner) != 1 or not class_folders(inner[0]) or _has_split_tables(folder):
            break
        folder = inner[0]
    return folder


def _split_folders(folder: Path) -> dict[Path, str | None]:
    """`train` is a split if it holds classes, or lies beside a test split. Else it is a vehicle."""
    splits = {inner: split_of(inner.name) for inner in class_folders(folder)}
    named = [inner for inner, split in splits.items() if split]
    all_named = len(named) == len(splits) and len(set(splits.values())) > 1
    return splits if all_named or any(map(class_folders, named)) else {}


def _training_classes(folder: Path, splits: dict[Path, str | None]) -> list[Path]:
    training = [_past_namesake(inner) for inner, split in splits.items() if split == TRAIN]
    return [inner for own in (training if splits else [folder]) for inner in class_folders(own)]


def _past_namesake(folder: Path) -> Path:
    while len(nested := entries(folder)[0]) == 1 and nested[0].name == folder.name:
        folder = nested[0]
    return folder


def _read_beside_classes(
    root: Path, folder: Path, splits: dict[Path, str | None], lists: ImageLists, data: Data
) -> list[Part]:
    """Folders give the classes, unless a table is asked for, or its labels cut across them."""
    nested = {inner: split for inner, split in splits.items() if split and class_folders(inner)}

    def by_table() -> list[Part]:
        return lists.read(nested, lambda inner: read_classes(root, _past_namesake(inner)))

    if data.label_column or data.columns or data.drop_incomplete:
        if lists.training() or (splits and (lists.of(TEST) or lists.of(VALIDATION))):
            return by_table()
        if tables := formats.among(list(walk(root)), _TABLES):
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
    names = some([file.name for file in files or formats.among(entries(folder)[1], formats.USUAL)])
    if crossed > 0.1:
        first, *rest = by_table()
        return [first.telling("the labels are the table's, which don't follow the folders."), *rest]
    if crossed:
        raise InputError(
            f"{root}: {names} and the folders disagree on {crossed:.2%} of the labels. Take the "
            "table's with --label-column NAME, or the folders' with --leave-out NAME."
        )
    first, *rest = _read_classes(root, folder, splits, lists)
    summary = [f"the classes come from the folders, and not from {names}."] if names else []
    return [first.noting(*notes).telling(*summary), *rest]


def _crossing(parts: list[Part]) -> float:
    """The share of the labels that differ from the commonest in their image's folder."""
    pairs = Counter(
        (part.name(row).rpartition("/")[0], label)
        for part in parts
        for row, label in enumerate(part.labels.tolist())
    )
    commonest = {folder: n for (folder, _), n in pairs.most_common()[::-1]}
    return (pairs.total() - sum(commonest.values())) / max(pairs.total(), 1)


def _read_classes(
    root: Path, folder: Path, splits: dict[Path, str | None], lists: ImageLists
) -> list[Part]:
    if not splits:
        return [read_classes(root, folder)]
    known = {inner.name for inner in _training_classes(folder, splits)}

    def read(inner: Path) -> Part:
        found = class_folders(own := _past_namesake(inner))
        if len(found) != 1 or found[0].name in known:
            return read_classes(root, own)
        # One folder that is no class, such as Tiny ImageNet's val/images.
        if len(files := lists.of(splits[inner])) != 1:
            raise Unlabelled(f"{inner}: it has no labels.")
        return lists.part(files[0])

    return read_splits(root, splits, read)
