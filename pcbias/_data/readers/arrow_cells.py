"""Reads typed Arrow columns, as Parquet and Hugging Face hold them, as labels and inputs."""

import abc
import functools
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data.readers.columns import Kind, Labels, Table, key
from pcbias._data.readers.images import pictures
from pcbias._data.readers.labels import check_labels
from pcbias._data.readers.part import Numbers, Pictures, block_rows, channels_first, check_inputs

_IMAGE_NAMES = ("image", "img", "image_bytes", "bytes", "png", "jpg", "jpeg")
_SAMPLE = 1000  # The first rows show whether a column of whole numbers is an index.


class ArrowTable(Table):
    """A subclass fetches the cells. `classes` has the names of each column's numbers, if any."""

    def __init__(
        self,
        path: Path,
        schema: Any,
        rows: int,
        classes: Mapping[str, Sequence[str] | None],
        indices: Sequence[str] | None = None,
    ) -> None:
        self.path, self.names, self._schema, self._rows = path, schema.names, schema, rows
        self.kinds = [Kind.INDEX if f.name in (indices or ()) else _kind(f) for f in schema]
        self.classes = {
            column: dict(enumerate(map(str, names)))
            for column, name in enumerate(self.names)
            if (names := classes.get(name))
        }

    @abc.abstractmethod
    def _column(self, name: str, field: str | None = None) -> Any:
        """A whole column, or one field of a column of structs."""

    @abc.abstractmethod
    def _batches(
        self, names: list[str], rows: np.ndarray, size: int
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Those ascending rows, up to `size` at a time: their numbers, and their columns."""

    def __len__(self) -> int:
        return self._rows

    def place(self, row: int) -> str:
        return f"row {row}"

    def text(self, column: int) -> list[str]:
        return _text(self._column(self.names[column]))

    def whole_numbers(self, column: int) -> np.ndarray | None:
        first = self._first_whole_numbers.get(self.names[column])
        return None if first is None or first.null_count else np.asarray(first).astype(float)

    def has_fractions(self, column: int) -> bool:
        from pyarrow import types

        if not types.is_floating(self._schema.field(column).type):
            return False
        return bool((np.asarray(self._column(self.names[column])) % 1 > 0).any())

    def labels(self, column: int, inputs: list[int]) -> Labels:
        classes, cells = self.classes.get(column), self._column(self.names[column]).to_pylist()
        # Hugging Face hides a test split's labels as -1, and pandas writes NaN for none.
        gaps = (None, "", -1) if classes else (None, "")
        missing = np.array([cell in gaps or cell != cell for cell in cells], bool)
        rows = np.flatnonzero(~missing)
        if len(rows) and not isinstance(cells[rows[0]], int | float | str | bytes):
            raise InputError(
                f"{self.path}: its labels are of type {self._schema.field(column).type}. Give each "
                "row one whole number or name, or choose another column with --label-column NAME."
            )
        values = np.array([cells[row] for row in rows.tolist()])
        return Labels(check_labels(values, lambda index: self.where(rows[index])), missing)

    def inputs(self, columns: list[int], label: int) -> Numbers | Pictures:
        names = [self.names[column] for column in columns]
        is_image = self.kinds[columns[0]] is Kind.IMAGE
        return self._pictures(names[0]) if is_image else self._numbers(names)

    def image_names(self, column: int) -> list[str]:
        field = self._schema.field(column)
        return _text(self._column(field.name, "path")) if _has_field(field.type, "path") else []

    @functools.cached_property
    def _first_whole_numbers(self) -> dict[str, Any]:
        import pyarrow as pa

        names = [field.name for field in self._schema if pa.types.is_integer(field.type)]
        rows = np.arange(min(len(self), _SAMPLE) if names else 0)
        batches = [batch for _, batch in self._batches(names, rows, _SAMPLE)]
        return {name: pa.concat_arrays([batch[name] for batch in batches]) for name in names}

    def _pictures(self, name: str) -> Pictures:
        def fetch(rows: np.ndarray) -> Iterator[io.BytesIO | Path]:
            for here, batch in self._batches([name], rows, 64):
                for row, cell in zip(here, batch[name].to_pylist(), strict=True):
                    yield self._image(row, cell if isinstance(cell, dict) else {"bytes": cell})

        return pictures(fetch, self.where)

    def _image(self, row: int, cell: Mapping[str, Any]) -> io.BytesIO | Path:
        if not cell["bytes"]:
            raise InputError(
                f"{self.where(row)} has no image bytes. Embed the image, or drop the row."
            )
        return io.BytesIO(cell["bytes"])

    def _numbers(self, names: list[str]) -> Numbers:
        _, first = next(self._batches(names, np.arange(min(len(self), 32)), 32))
        shapes = {name: _cell_shape(first[name]) for name in names}
        features = tuple(
            f"{name}[{index}]" if shape else name
            for name, shape in shapes.items()
            for index in range(np.prod(shape, dtype=int))
        )
        # A sole column of nested lists holds images. Anything else is laid side by side.
        if len(names) == 1 and len(shapes[names[0]]) > 1:
            cell, features = shapes[names[0]], ()
        else:
            cell = (len(features),)
        check_inputs(f"{self.path}: column {names[0]!r}", (1, *cell), np.dtype(float))
        shape = channels_first(np.empty((0, *cell))).shape[1:]

        def blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
            for here, batch in self._batches(names, rows, block_rows(shape)):
                found = [self._values(batch[name], name, shapes[name], here) for name in names]
                yield channels_first(np.hstack(found).reshape(-1, *cell))

        return Numbers(shape, next(blocks(np.array([0]))).dtype, blocks, features)

    def _values(
        self, cells: Any, name: str, shape: tuple[int, ...], rows: np.ndarray
    ) -> np.ndarray:
        """The cells of those rows, each of that shape, as [rows, values]. NaN marks a gap."""
        import pyarrow as pa

        size = int(np.prod(shape))
        lengths = [size] if isinstance(cells.type, pa.FixedShapeTensorType) else shape
        cells = getattr(cells, "storage", cells)
        present = np.arange(len(cells))  # Where each list, and at last each value, belongs.
        for depth, length in enumerate(lengths):
            present, cells = present[np.asarray(cells.is_valid())], cells.drop_null()
            if (odd := np.asarray(cells.value_lengths()) != length).any():
                row = rows[present[odd.argmax()] // int(np.prod(lengths[:depth]))]
                raise InputError(
                    f"{self.where(row)}, column {name!r}, isn't of row 0's shape, {shape}. "
                    "Repair it, or leave the column out with --leave-out NAME."
                )
            present, cells = (
                (present[:, None] * length + np.arange(length)).ravel(),
                cells.flatten(),
            )
        if pa.types.is_decimal(cells.type) or cells.null_count:
            cells = cells.cast(pa.float64(), safe=False)
        found = cells.to_numpy(zero_copy_only=False)
        if len(found) < len(rows) * size:
            found, known = np.full(len(rows) * size, np.nan), found
            found[present] = known
        return found.reshape(len(rows), -1)


def _text(cells: Any) -> list[str]:
    return ["" if cell is None else str(cell) for cell in cells.to_pylist()]


def _has_field(dtype: Any, name: str) -> bool:
    from pyarrow import types

    return types.is_struct(dtype) and dtype.get_field_index(name) >= 0


def _kind(field: Any) -> Kind:
    from pyarrow import types

    binary = types.is_binary(field.type) or types.is_large_binary(field.type)
    if _has_field(field.type, "bytes") or (binary and key(field.name) in _IMAGE_NAMES):
        return Kind.IMAGE
    dtype = getattr(field.type, "storage_type", field.type)
    while hasattr(dtype, "value_type"):
        dtype = dtype.value_type
    tests = (types.is_integer, types.is_floating, types.is_boolean, types.is_decimal)
    return Kind.NUMBER if any(test(dtype) for test in tests) else Kind.OTHER


def _cell_shape(cells: Any) -> tuple[int, ...]:
    """The shape of the first cell that isn't null. That of a plain number is ()."""
    import pyarrow as pa

    if isinstance(cells.type, pa.FixedShapeTensorType):
        return tuple(cells.type.shape)
    cell, shape = next(iter(getattr(cells, "storage", cells).drop_null()[:1].to_pylist()), 0), []
    while isinstance(cell, list):
        shape.append(len(cell))
        cell = cell[0] if cell else None
    return tuple(shape)
