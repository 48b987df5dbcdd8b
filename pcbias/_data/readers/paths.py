"""Works out what a path holds, and which of it is the test split."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from pcbias._base.errors import InputError
from pcbias._data.readers.delimited import read_delimited
from pcbias._data.readers.image_folder import holds_images, read_classes
from pcbias._data.readers.images import is_image
from pcbias._data.readers.listing import entries, printable, some, walk
from pcbias._data.readers.npz import read_npz
from pcbias._data.readers.parquet import read_parquet
from pcbias._data.readers.part import Part, Unlabelled
from pcbias._data.readers.splits import TEST, TRAIN, VALIDATION, split_of
from pcbias._spec.data import Data

_DELIMITED = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_PARQUET = (".parquet", ".parq", ".pq")
_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")
_DEEPEST = 4  # Archives unpack into a folder or two of their own.


def read_path(path: Path, data: Data) -> list[Part]:
    name = path.name.lower()
    if path.is_dir():
        return _read_folder(path, data)
    if _is_table(path) or name.endswith((".txt", ".tab")):
        return [_read_table(path, data)]
    if name.endswith(".npz"):
        refuse_label_column(str(path), data)
        return read_npz(path)
    cause = "pickled objects are never loaded" if name.endswith(_PICKLES) else "unknown format"
    raise InputError(
        f"{path}: {cause}. Give a folder of images per class, unpacked, "
        "or a file that ends in .npz, .csv, .tsv or .parquet."
    )


def refuse_label_column(origin: str, data: Data) -> None:
    if data.label_column:
        raise InputError(f"{origin} is not a table, so leave --label-column out.")


def _is_table(path: Path) -> bool:
    return path.name.lower().endswith(_DELIMITED + _PARQUET)


def _read_table(path: Path, data: Data) -> Part:
    reader = read_parquet if path.name.lower().endswith(_PARQUET) else read_delimited
    return reader(path, data)


def _read_folder(root: Path, data: Data) -> list[Part]:
    folder = root
    for _ in range(_DEEPEST):
        folders, files = entries(folder)
        folders = list(filter(holds_images, folders))
        # Tables may lie beside their README's pictures, and images beside a table about them.
        tables = any(_is_table(file) and split_of(file.name) for file in files)
        if not folders or (len(folders) == 1 and tables):
            break
        if len(folders) > 1 or not _has_classes(folders[0]):
            refuse_label_column(str(root), data)
            return _read_images(root, folder, folders)
        folder = folders[0]
    names = [str(file.relative_to(folder)) for file in walk(folder) if _is_table(file)]
    if any(map(split_of, names)) or (names and not any(map(is_image, files))):
        return _read_tables(root, data)
    return [read_classes(root, folder)]


def _has_classes(folder: Path) -> bool:
    return any(map(holds_images, entries(folder)[0]))


def _read_images(root: Path, folder: Path, folders: list[Path]) -> list[Part]:
    """`train` is a split if it holds classes, or lies beside a test split. Else it is a vehicle."""
    splits = {inner: split_of(inner.name) for inner in folders}
    named = [inner for inner, split in splits.items() if split]
    all_named = len(named) == len(folders) and len(set(splits.values())) > 1
    if not all_named and not any(map(_has_classes, named)):
        return [read_classes(root, folder)]

    def read(inner: Path) -> Part:
        while len(nested := entries(inner)[0]) == 1 and nested[0].name == inner.name:
            inner = nested[0]
        return read_classes(root, inner)

    return _read_splits(root, splits, read)


def _read_tables(root: Path, data: Data) -> list[Part]:
    files = list(filter(_is_table, walk(root)))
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
        part = _read_table(file, data)
        if part.identified or len(files) == 1:
            return part
        shown = printable(file.relative_to(root).as_posix())
        return dataclasses.replace(part, name=lambda row: f"{shown} {part.name(row)}")

    return _read_splits(root, splits, read)


def _read_splits(
    root: Path, splits: dict[Path, str | None], read: Callable[[Path], Part]
) -> list[Part]:
    """The training split, and the first of the test and validation splits that has labels."""
    used = [path for path, split in splits.items() if split == TRAIN]
    if not used:
        raise InputError(
            f"{root}: it has {some([path.name for path in splits])}, but no training split. "
            "Add one named train, or give the path of the split to use."
        )
    parts, notes = list(map(read, used)), []
    if len(used) > 1:
        notes.append(f"{some([path.name for path in used])} were joined for training.")
    for wanted in (TEST, VALIDATION):
        paths = [path for path, split in splits.items() if split == wanted]
        try:
            parts += [read(path).as_test() for path in paths]
        except Unlabelled:
            notes.append(f"{some([path.name for path in paths])} has no labels, so was left out.")
        used += paths
        if any(part.test.any() for part in parts):
            break
    if others := [path.relative_to(root) for path in splits if path not in used]:
        notes.append(f"only one training and one test split are used. Left out: {some(others)}.")
    return [dataclasses.replace(parts[0], notes=(*parts[0].notes, *notes)), *parts[1:]]
