"""Opens a table of any format, and reads one table or one for each split."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pcbias._base.errors import InputError
from pcbias._conditions.data import Data
from pcbias._data.readers import columns, files, image_lists
from pcbias._data.readers.columns import Roles, Table
from pcbias._data.readers.files import printable, some
from pcbias._data.readers.formats.csv import read_csv
from pcbias._data.readers.formats.excel import read_excel
from pcbias._data.readers.formats.hugging_face import HuggingFaceTable
from pcbias._data.readers.formats.json_lines import read_json_lines
from pcbias._data.readers.formats.parquet import ParquetTable
from pcbias._data.readers.part import Part
from pcbias._data.readers.rows import table_part
from pcbias._data.readers.splits import TEST, TRAIN, read_splits, split_in_name, split_of

_IMAGE_FOLDER = re.compile(r"image|img|photo|picture|jpe?g|png", re.I)


def open_table(path: Path, data: Data) -> Table:
    """A file whose suffix isn't known is taken as delimited text."""
    if files.ends_in(path, files.PARQUET):
        return ParquetTable(path)
    if files.ends_in(path, (*files.JSON_LINES, ".json")):
        return read_json_lines(path, data)
    return (read_excel if files.ends_in(path, files.EXCEL) else read_csv)(path, data)


def read_table(path: Path, data: Data, split: str | None) -> Part:
    """A table that was given by its own path. Its numbers come before any images that it names."""
    roles = columns.assign_roles(table := open_table(path, data), data)
    if split != TEST:
        columns.check_names(path, table.names, data)
    if columns.holds_images(table, roles) or image_lists.has_features(table, roles, data, 1):
        return _own_inputs(table, roles, data)
    index = image_lists.ImageIndex(path.parent)
    likely = image_lists.file_columns(table, roles) or _lies_beside_images(path)
    if likely and (found := image_lists.find_images(table, roles, index)):
        return image_lists.image_part(table, roles, found, index, split_in_name(path.name), data)
    return _own_inputs(table, roles, data)


def read_tables(root: Path, paths: list[Path], data: Data) -> list[Part]:
    """A folder's tables, which hold their own inputs and are named by split."""
    paths = files.among(paths, files.MAIN_TABLES) or paths
    splits = _splits(root, paths)
    # A copy in another format or folder would put the same examples in twice.
    training = [path for path in paths if splits[path] == TRAIN]
    if len({(path.parent, path.suffix.lower()) for path in training}) > 1:
        raise InputError(
            f"{root}: it holds tables in several folders or formats "
            f"({some([path.relative_to(root) for path in training])}). "
            "Give one file, or a folder that holds one dataset."
        )
    return _read_by_split(root, splits, lambda path: open_table(path, data), data)


def read_hugging_face(origin: str, split: str | None, source: Any, data: Data) -> list[Part]:
    """A `Dataset` is read as one table, and a `DatasetDict` as a folder with one for each split."""
    root = Path(origin)
    if not isinstance(source, Mapping):
        table = HuggingFaceTable(root / TEST if split == TEST else root, source)
        if split != TEST:
            columns.check_names(root, table.names, data)
        part = _own_inputs(table, columns.assign_roles(table, data), data)
        return [_named_after(split, part) if split else part]
    if not source:
        raise InputError(f"{origin}: it has no splits. Give it one named train.")
    held = {root / str(name): dataset for name, dataset in source.items()}
    splits = _splits(root, list(held))
    return _read_by_split(root, splits, lambda path: HuggingFaceTable(path, held[path]), data)


def _splits(root: Path, paths: list[Path]) -> dict[Path, str | None]:
    """If no table is named for a split, they are all for training."""
    splits = {path: split_of(str(path.relative_to(root))) for path in paths}
    return splits if any(splits.values()) else dict.fromkeys(paths, TRAIN)


def _read_by_split(
    root: Path, splits: dict[Path, str | None], open_at: Callable[[Path], Table], data: Data
) -> list[Part]:
    training: list[tuple[Table, Roles]] = []

    def read(path: Path) -> Part:
        roles = columns.assign_roles(table := open_at(path), data)
        if splits[path] == TRAIN:
            columns.check_names(path, table.names, data)
            training.append((table, roles))
        else:
            columns.check_same_label(table, roles, *training[0])
        part = _own_inputs(table, roles, data)
        shown = printable(path.relative_to(root).as_posix())
        return _named_after(shown, part) if len(splits) > 1 else part

    return read_splits(root, splits, read)


def _named_after(table: str, part: Part) -> Part:
    """Rows that have only a number are told apart by their table, as in `train.csv row 17`."""
    if part.identified:
        return part
    return dataclasses.replace(part, name=lambda row: f"{table} {part.name(row)}")


def _own_inputs(table: Table, roles: Roles, data: Data) -> Part:
    """Reads the table's own cells, unless it lists image files and has nothing but their sizes."""
    may_list = roles.label is not None and not columns.holds_images(table, roles)
    listed = image_lists.file_columns(table, roles) if may_list else []
    if listed and not image_lists.feature_columns(table, roles):
        raise InputError(
            f"{table.path}: column {table.title(listed[0])!r} names images, such as "
            f"{max(table.text(listed[0])[:9])!r}, that weren't found. Give the folder that holds "
            "both them and the table, or choose columns of numbers with --columns A,B."
        )
    part = table_part(table, roles, data)
    if not listed:
        return part
    name = table.title(listed[0])
    return part.with_summary(
        f"the inputs are the table's numbers, and not the images in {name!r}. "
        f"--columns {name} chooses those instead."
    )


def _lies_beside_images(path: Path) -> bool:
    """By the names alone, since the table may lie in a folder too large to search."""
    folders, loose = files.entries(path.parent)
    named = (split_of(folder.name) or _IMAGE_FOLDER.search(folder.name) for folder in folders)
    return any(named) or any(map(files.is_image, loose))
