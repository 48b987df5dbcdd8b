"""Reads a `Dataset` of Hugging Face's `datasets` library, through the Arrow table that it holds."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pcbias._data.readers.arrow_cells import ArrowTable


class HuggingFaceTable(ArrowTable):
    """`path` is only what messages call it, such as `DatasetDict/train`."""

    def __init__(self, path: Path, dataset: Any) -> None:
        features = dataset.features
        classes = {name: getattr(feature, "names", None) for name, feature in features.items()}
        super().__init__(path, features.arrow_schema, len(dataset), classes)
        # This format follows `shuffle` and `select`, and leaves images undecoded.
        self._dataset = dataset.with_format("arrow")
        if dataset.format["type"] == "custom":
            self.notes = (
                f"the transform that was set on {path} isn't applied. To use it, apply it with "
                "`map` first.",
            )

    def _column(self, name: str, field: str | None = None) -> Any:
        import pyarrow as pa

        if not field:
            return self._dataset.select_columns([name])[:][name]
        batches = self._batches([name], np.arange(len(self)), 64)
        return pa.chunked_array([batch[name].field(field) for _, batch in batches])

    def _image(self, row: int, cell: Mapping[str, Any]) -> io.BytesIO | Path:
        """A dataset that was made from image files keeps their paths, and not their bytes."""
        in_file = not cell["bytes"] and cell.get("path")
        return Path(cell["path"]) if in_file else super()._image(row, cell)

    def _batches(
        self, names: list[str], rows: np.ndarray, size: int
    ) -> Iterator[tuple[np.ndarray, Any]]:
        chosen = self._dataset.select_columns(names)
        for start in range(0, len(rows), size):
            here = rows[start : start + size]
            low, high = int(here[0]), int(here[-1]) + 1
            # A slice is much faster than a list of rows, unless most of its rows are unwanted.
            table = (
                chosen[low:high].take(here - low) if high - low < 8 * len(here) else chosen[here]
            )
            yield here, {name: table[name].combine_chunks() for name in names}
