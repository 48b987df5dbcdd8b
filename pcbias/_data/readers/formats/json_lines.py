"""Reads a file with one JSON object on each line into Arrow."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.data import Data
from pcbias._data.readers import files
from pcbias._data.readers.text_cells import Cells, TextTable


def read_json_lines(path: Path, data: Data) -> TextTable:
    """Cells are kept as text. Arrow's own reader refuses a key that has both numbers and words."""
    import pyarrow as pa

    text, notes = files.read_text(path, data.encoding)
    rows: dict[int, dict[str, Any]] = {}
    for line, content in enumerate(text.split("\n"), 1):
        try:
            if content.strip():
                rows[line] = {**json.loads(content)}
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(
                f"{path}: line {line} isn't a JSON object ({getattr(error, 'msg', error)}). "
                "Write one whole object on each line."
            ) from error
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    if not names:
        raise files.empty(path)
    try:
        cells = pa.table({name: [_text(row.get(name)) for row in rows.values()] for name in names})
    except UnicodeError as error:
        raise InputError(f"{path}: has half of a \\u pair. Write it again.") from error
    return TextTable(path, names, Cells(cells, np.arange(len(rows)), np.array(list(rows))), notes)


def _text(value: object) -> str:
    return "" if value is None else str(value)
