"""Reads a Parquet table of features, or of images as Hugging Face stores them."""

import contextlib
import dataclasses
import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._data.readers import arrow, columns
from pcbias._data.readers.arrays import channels_first, check_inputs, check_labels
from pcbias._data.readers.columns import Kind
from pcbias._data.readers.images import pictures
from pcbias._data.readers.part import Numbers, Part, Pictures, Unlabelled, block_rows
from pcbias._spec.data import Data

Where = Callable[[int], str]


def read_parquet(path: Path, data: Data) -> Part:
    def where(row: int) -> str:
        return f"{path}: row {row}"

    with _opened(path) as file:
        schema = file.schema_arrow
        names = schema.names
        label = columns.find_label(path, names, data.label_column)
        if not file.metadata.num_rows:
            raise InputError(f"{path}: has no rows. Give a row per example.")
        if len(set(names)) < len(names):
            raise InputError(f"{path}: two columns have one name. Rename or drop one.")
        kinds = _kinds(file)
        roles = columns.assign(path, names, kinds, label)
        classes = _class_names(schema, names[label])
        labels = _labels(path, file.read([names[label]])[0], classes, where)
        chosen = [names[column] for column in roles.inputs]
        inputs: Numbers | Pictures
        if kinds[roles.inputs[0]] is Kind.IMAGE:
            inputs = _pictures(path, chosen[0], where)
            if arrow.has_field(schema.field(chosen[0]).type, "path"):
                names = [*names, f"{chosen[0]}.path"]
                roles = dataclasses.replace(roles, identifiers=[len(names) - 1, *roles.identifiers])
        else:
            inputs = _numbers(path, chosen, where)

        def text(column: int) -> list[str]:
            cells = file.read([names[column]]).flatten()[0].to_pylist()
            return ["" if cell is None else str(cell) for cell in cells]

        part = columns.table_part(path, inputs, labels, where, roles, text)
    return dataclasses.replace(part, classes=classes)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        # With a buffer, a row group of gigabytes is read a page at a time.
        options = {"buffer_size": 2**16, "pre_buffer": False}
        with path.open("rb") as stream, pq.ParquetFile(stream, **options) as file:
            yield file
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise InputError(
            f"{path}: is damaged, or not a Parquet file ({first_line(error)}). Copy it again; "
            "a file of a few lines from a git clone needs `git lfs pull`."
        ) from error


def _metadata(schema: Any, writer: bytes, *keys: str) -> Any:
    """What pandas or Hugging Face recorded under those keys, if anything."""
    try:
        found = json.loads((schema.metadata or {})[writer])
        for key in keys:
            found = found[key]
    except (KeyError, TypeError, ValueError):
        return None
    return found


def _class_names(schema: Any, label: str) -> dict[int, str] | None:
    names = _metadata(schema, b"huggingface", "info", "features", label, "names")
    return dict(enumerate(map(str, names))) if names else None


def _kinds(file: Any) -> list[Kind]:
    import pyarrow as pa

    schema = file.schema_arrow
    index = _metadata(schema, b"pandas", "index_columns") or []
    kinds = {field.name: arrow.kind(field.name, field.type) for field in schema}
    whole = [field.name for field in schema if pa.types.is_integer(field.type)]
    first = next(file.iter_batches(1000, columns=whole)) if whole else {}
    for name in kinds:
        if name in index or (name in whole and columns.counts_rows(np.asarray(first[name]))):
            kinds[name] = Kind.COUNTER
    return list(kinds.values())


def _labels(path: Path, column: Any, classes: dict[int, str] | None, where: Where) -> np.ndarray:
    cells = column.to_pylist()
    # Hugging Face hides a test split's labels as -1.
    gaps = [row for row, cell in enumerate(cells) if cell is None or (classes and cell == -1)]
    if len(gaps) == len(cells):
        raise Unlabelled(f"{path}: its labels are all missing. Give a split that has labels.")
    if gaps:
        raise InputError(f"{where(gaps[0])} has an empty label. Fill it in, or drop the row.")
    if not isinstance(cells[0], int | float | str | bytes):
        raise InputError(
            f"{path}: its labels are of type {column.type}. Give each row one whole number or "
            "name, or choose another column with --label-column NAME."
        )
    return check_labels(np.array(cells), where)


def _batches(
    path: Path, names: list[str], rows: np.ndarray, size: int
) -> Iterator[tuple[np.ndarray, Any]]:
    """Those rows, a few at a time with their numbers. Row groups without any are not read."""
    with _opened(path) as file:
        end = 0
        for group in range(file.num_row_groups):
            start, end = end, end + file.metadata.row_group(group).num_rows
            left = rows[np.searchsorted(rows, start) : np.searchsorted(rows, end)]
            for batch in file.iter_batches(size, [group], names) if len(left) else ():
                here, left = np.split(left, [np.searchsorted(left, start + len(batch))])
                if len(here):
                    yield here, batch.take(here - start)
                if not len(left):
                    break
                start += len(batch)


def _pictures(path: Path, name: str, where: Where) -> Pictures:
    def fetch(rows: np.ndarray) -> Iterator[io.BytesIO]:
        for here, batch in _batches(path, [name], rows, 64):
            for row, cell in zip(here, batch[name].to_pylist(), strict=True):
                if not (content := cell["bytes"] if isinstance(cell, dict) else cell):
                    raise InputError(
                        f"{where(row)} has no image bytes. Embed the image, or drop the row."
                    )
                yield io.BytesIO(content)

    return pictures(fetch, where)


def _numbers(path: Path, names: list[str], where: Where) -> Numbers:
    ((_, first),) = _batches(path, names, np.array([0]), 1)
    shapes = {name: arrow.cell_shape(first[name]) for name in names}
    cell = shapes[names[0]]
    features = tuple(
        f"{name}[{index}]" if shape else name
        for name, shape in shapes.items()
        for index in range(np.prod(shape, dtype=int))
    )
    # A sole column of nested lists holds images. Anything else is laid side by side.
    if len(names) == 1 and len(cell) > 1:
        features = ()
    else:
        cell = (len(features),)
    check_inputs(f"{path}: column {names[0]!r}", (1, *cell), np.dtype(float))
    shape = channels_first(np.empty((0, *cell))).shape[1:]

    def blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
        for here, batch in _batches(path, names, rows, block_rows(shape)):
            found = [arrow.values(batch[name], name, shapes[name], here, where) for name in names]
            yield channels_first(np.hstack(found).reshape(-1, *cell))

    return Numbers(shape, next(blocks(np.array([0]))).dtype, blocks, features)
