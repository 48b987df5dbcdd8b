"""The tables that describe a dataset, so that a store can be read without its data.

They are `datasets`, `examples`, `texts` and `spectra`.
"""

import functools
import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from pcbias._conditions.condition import BY_CHANNEL, digest
from pcbias._data.dataset import Dataset
from pcbias._data.prepare import Preparer
from pcbias._data.spectrum import CENTRED, UNCENTRED, Gram, Spectrum, stored_name
from pcbias._store.schemas import SCHEMAS, SPLITS, build, from_rows, to_array

# The scores that come from the data alone, in the two groups that are computed together.
CRITICAL, NEIGHBOURLY = ("critical_pc", "stable_pc"), ("discriminability", "neighbours_agree")
NAMING = "dataset", "name", "class_name"  # The columns of `examples` that a new name changes.
_THUMBNAIL = (64, 64)
_TEXT = 500  # Characters that are kept of each text.


def dataset_table(dataset: Dataset) -> pa.Table:
    row = {
        "dataset": dataset.name,
        "data_id": dataset.id,
        "shape": list(dataset.shape),
        "classes": list(dataset.classes),
        "train": len(dataset.y_train),
        "test": len(dataset.y_test),
        "notes": [*dataset.summary, *dataset.notes],
        "names": digest(names_of(dataset)),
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


def names_of(dataset: Dataset) -> dict[str, list[str]]:
    """The names that its examples and their classes have now, as columns of `examples`."""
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


def spectra_of(preparer: Preparer) -> Iterator[tuple[str, Callable[[], Spectrum]]]:
    """The spectra that a store keeps: each one's `basis`, and the function that computes it.

    They are under the preparer's standardisation and under the default one.
    """
    gram = functools.lru_cache(maxsize=1)(lambda rule: Gram(preparer.under(rule)[0]))

    def decomposed(rule: str, basis: str) -> Spectrum:
        return preparer.real_pcs(gram(rule).spectrum(basis), basis, rule)

    for rule in dict.fromkeys([preparer.rule, BY_CHANNEL]):
        for basis in (CENTRED, UNCENTRED):
            yield stored_name(basis, rule), functools.partial(decomposed, rule, basis)


def spectrum_table(data_id: str, basis: str, spectrum: Spectrum) -> pa.Table:
    return build(
        "spectra",
        spectrum.rank,
        data_id=data_id,
        basis=basis,
        pc=np.arange(1, spectrum.rank + 1),
        eigenvalue=spectrum.eigenvalues,
        direction=spectrum.directions,
    )


def read_spectrum(file: pq.ParquetFile, directions: bool) -> Spectrum:
    values = to_array(file.read(["eigenvalue"], use_threads=False)["eigenvalue"])
    rows, done = np.empty((len(values), 0)), 0
    # A row group at a time, because the directions may take a gigabyte.
    for group in range(file.num_row_groups if directions else 0):
        part = to_array(file.read_row_group(group, ["direction"], False)["direction"])
        rows = rows if done else np.empty((len(values), part.shape[1]))
        rows[done : done + len(part)] = part
        done += len(part)
    return Spectrum(values, rows)
