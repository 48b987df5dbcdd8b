"""Reads a Parquet table of features, or of images as Hugging Face stores them."""

import contextlib
import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._data.readers import arrow
from pcbias._data.readers.arrays import channels_first, check_inputs, check_labels
from pcbias._data.readers.images import pictures
from pcbias._data.readers.part import Numbers, Pictures, block_rows
from pcbias._data.readers.table import Kind, Labels, Table

Where = Callable[[int], str]


class ParquetTable(Table):
    """Only the columns and the row groups that are asked for are read."""

    def __init__(self, path: Path) -> None:
        import pyarrow as pa

        with _opened(path) as file:
            self._schema, self._rows = file.schema_arrow, file.metadata.num_rows
            self.path, self.names = path, self._schema.names
            if len(set(self.names)) < len(self.names):
                raise InputError(f"{path}: two columns have one name. Rename or drop one.")
            whole = [field.name for field in self._schema if pa.types.is_integer(field.type)]
            first = next(file.iter_batches(1000, columns=whole), None) if whole else None
        self._first = dict(zip(whole, first.columns, strict=True)) if first else {}
        index = _metadata(self._schema, b"pandas", "index_columns") or []
        self.kinds = [
            Kind.INDEX if field.name in index else arrow.kind(field.name, field.type)
            for field in self._schema
        ]

    def __len__(self) -> int:
        return self._rows

    def place(self, row: int) -> str:
        return f"row {row}"

    def text(self, column: int) -> list[str]:
        return self._text(self.names[column])

    def whole_numbers(self, column: int) -> np.ndarray | None:
        first = self._first.get(self.names[column])
        return None if first is None or first.null_count else np.asarray(first).astype(float)

    def labels(self, column: int, inputs: list[int]) -> Labels:
        name = self.names[column]
        names = _metadata(self._schema, b"huggingface", "info", "features", name, "names")
        cells = self._column(name)
        # Hugging Face hides a test split's labels as -1, and pandas writes NaN for none.
        gaps = (None, "", -1) if names else (None, "")
        missing = np.array([cell in gaps or cell != cell for cell in cells], bool)
        rows = np.flatnonzero(~missing)
        if len(rows) and not isinstance(cells[rows[0]], int | float | str | bytes):
            raise InputError(
                f"{self.path}: its labels are of type {self._schema.field(name).type}. Give each "
                "row one whole number or name, or choose another column with --label-column NAME."
            )
        values = np.array([cells[row] for row in rows])
        classes = dict(enumerate(map(str, names))) if names else None
        return Labels(check_labels(values, lambda index: self.where(rows[index])), missing, classes)

    def inputs(self, columns: list[int], label: int) -> Numbers | Pictures:
        names = [self.names[column] for column in columns]
        if self.kinds[columns[0]] is Kind.IMAGE:
            return _pictures(self.path, names[0], self.where)
        return _numbers(self.path, names, self.where, len(self))

    def image_names(self, column: int) -> list[str]:
        field = self._schema.field(column)
        return self._text(f"{field.name}.path") if arrow.has_field(field.type, "path") else []

    def _text(self, name: str) -> list[str]:
        return ["" if cell is None else str(cell) for cell in self._column(name)]

    def _column(self, name: str) -> list[Any]:
        with _opened(self.path) as file:
            found = file.read([name])
            return (found if name in self.names else found.flatten())[0].to_pylist()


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


def _numbers(path: Path, names: list[str], where: Where, count: int) -> Numbers:
    _, first = next(_batches(path, names, np.arange(min(count, 32)), 32))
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
