"""The `datasets` and `examples` tables: what lets a store be read without its data."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from pcbias._conditions.settings import digest
from pcbias._data.dataset import Dataset
from pcbias._store.schemas import SCHEMAS, SPLITS, build, from_rows

CRITICAL, NEIGHBOURLY = ("critical_pc", "stable_pc"), ("discriminability", "neighbours_agree")
NAMING = "dataset", "name", "class_name"
_THUMBNAIL = (64, 64)
_TEXT = 500  # Characters that are kept of each.


def dataset_table(dataset: Dataset) -> pa.Table:
    row = {
        "dataset": dataset.name,
        "data_id": dataset.id,
        "shape": list(dataset.shape),
        "classes": list(dataset.classes),
        "train": len(dataset.y_train),
        "test": len(dataset.y_test),
        "notes": [*dataset.summary, *dataset.notes],
        "names": digest(_names(dataset)),
    }
    return from_rows("datasets", [row])


def examples_table(dataset: Dataset) -> pa.Table:
    """The scores that come from the data alone are null, until `with_columns` fills them."""
    splits = {"train": dataset.y_train, "test": dataset.y_test}
    thumbnails: dict[str, list[bytes]] = {}
    if pictures := dataset.pictures:
        low, high = float(pictures[0].min()), float(pictures[0].max())
        thumbnails = {
            s: [png(x, low, high) for x in own] for s, own in zip(SPLITS, pictures, strict=True)
        }
    return pa.concat_tables(
        build(
            "examples",
            len(y),
            dataset=dataset.name,
            data_id=dataset.id,
            split=split,
            example=np.arange(len(y)),
            name=dataset.example_names(split),
            label=y,
            class_name=[dataset.classes[label] for label in y],
            thumbnail=thumbnails.get(split),
            **dict.fromkeys(CRITICAL + NEIGHBOURLY),
        )
        for split, y in splits.items()
    )


def texts_table(dataset: Dataset) -> pa.Table:
    sizes = len(dataset.y_train), len(dataset.y_test)
    split, example = np.repeat(SPLITS, sizes), np.concatenate([np.arange(n) for n in sizes])
    starts = [text[:_TEXT] for text in dataset.texts or ()]
    return build("texts", sum(sizes), data_id=dataset.id, split=split, example=example, text=starts)


def as_columns(values: Mapping[str, Any]) -> pa.Table:
    """Some columns of `examples`."""
    schema = SCHEMAS["examples"]
    return pa.table({key: pa.array(each, schema.field(key).type) for key, each in values.items()})


def with_columns(examples: pa.Table, columns: pa.Table) -> pa.Table:
    for key in columns.column_names:
        examples = examples.set_column(examples.schema.get_field_index(key), key, columns[key])
    return examples


def is_filled(column: pa.ChunkedArray) -> bool:
    return column.null_count < len(column)


def renamed(examples: pa.Table, dataset: Dataset) -> pa.Table:
    """The same examples, under the names that their files and classes have now."""
    return with_columns(examples, as_columns(_names(dataset)))


def _names(dataset: Dataset) -> dict[str, list[str]]:
    return {
        "name": [name for split in SPLITS for name in dataset.example_names(split)],
        "class_name": [dataset.classes[y] for y in (*dataset.y_train, *dataset.y_test)],
    }


def png(image: np.ndarray, low: float, high: float) -> bytes:
    """A small picture of [channels, height, width], with `low` black and `high` white."""
    pixels = np.moveaxis(image[:3], 0, 2) if len(image) >= 3 else image[0]
    scaled = (pixels.astype(np.float64) - low) * (255 / (high - low or 1))
    picture = Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))
    picture.thumbnail(_THUMBNAIL)
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
