"""Reads a Parquet file, and only those of its columns and row groups that are asked for."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._data.readers.arrow_cells import ArrowTable


class ParquetTable(ArrowTable):
    def __init__(self, path: Path) -> None:
        with _opened(path) as file:
            schema, rows = file.schema_arrow, file.metadata.num_rows
        if len(set(schema.names)) < len(schema.names):
            raise InputError(f"{path}: two columns have one name. Rename or drop one.")
        features = _metadata(schema, b"huggingface", "info", "features") or {}
        classes = {
            name: own.get("names") for name, own in features.items() if isinstance(own, dict)
        }
        super().__init__(path, schema, rows, classes, _metadata(schema, b"pandas", "index_columns"))

    def _column(self, name: str, field: str | None = None) -> Any:
        with _opened(self.path) as file:
            return (file.read([f"{name}.{field}"]).flatten() if field else file.read([name]))[0]

    def _batches(
        self, names: list[str], rows: np.ndarray, size: int
    ) -> Iterator[tuple[np.ndarray, Any]]:
        with _opened(self.path) as file:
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
