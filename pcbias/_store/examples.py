"""The `examples` table: what lets a store be read without its datasets."""

import io

import numpy as np
import pyarrow as pa
from PIL import Image

from pcbias._data.dataset import Dataset
from pcbias._tables import build

_THUMBNAIL = (32, 32)


def examples_table(dataset: Dataset) -> pa.Table:
    splits = {"train": (dataset.x_train, dataset.y_train), "test": (dataset.x_test, dataset.y_test)}
    low, high = float(dataset.x_train.min()), float(dataset.x_train.max())
    return pa.concat_tables(
        build(
            "examples",
            len(y),
            dataset=dataset.name,
            data_id=dataset.id,
            split=split,
            example=np.arange(len(y)),
            name=[f"{split}/{row}" for row in range(len(y))],
            label=y,
            class_name=[dataset.classes[label] for label in y],
            thumbnail=[_png(image, low, high) for image in x] if dataset.is_image else None,
            **dict.fromkeys(("critical_pc", "stable_pc", "discriminability", "neighbours_agree")),
        )
        for split, (x, y) in splits.items()
    )


def _png(image: np.ndarray, low: float, high: float) -> bytes:
    """A small picture of [channels, height, width], with `low` black and `high` white."""
    pixels = np.moveaxis(image[:3], 0, 2) if len(image) >= 3 else image[0]
    scaled = (pixels.astype(np.float64) - low) * (255 / (high - low))
    picture = Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))
    picture.thumbnail(_THUMBNAIL)
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
