"""The tables that describe a dataset, so that a store can be read without its data.

They are `datasets`, `examples`, `texts`, `groups`, `draws` and `spectra`.
"""

import functools
import io
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from pcbias._base import cpus
from pcbias._conditions.condition import BY_CHANNEL, digest
from pcbias._data.dataset import Dataset
from pcbias._data.prepare import Preparer
from pcbias._data.spectrum import CENTRED, UNCENTRED, Gram, Spectrum, stored_name
from pcbias._store import parquet
from pcbias._store.files import encoded
from pcbias._store.schemas import SCHEMAS, SPLITS, build, from_rows, to_array
from pcbias._theory.example_scores import critical_pc_scores, neighbour_scores

# The scores that come from the data alone, in the two groups that are computed together.
CRITICAL, NEIGHBOURLY = ("critical_pc", "stable_pc"), ("discriminability", "neighbours_agree")
NAMING = "dataset", "name", "class_name"  # The columns of `examples` that a new name changes.
_THUMBNAIL = (64, 64)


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


def by_example(table: str, dataset: Dataset, **columns: Any) -> pa.Table:
    sizes = len(dataset.y_train), len(dataset.y_test)
    split, example = np.repeat(SPLITS, sizes), np.concatenate([np.arange(n) for n in sizes])
    return build(table, sum(sizes), data_id=dataset.id, split=split, example=example, **columns)


def texts_table(dataset: Dataset) -> pa.Table:
    texts = list(dataset.texts or ())
    return by_example("texts", dataset, text=texts)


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


def examples_file(preparer: Preparer) -> bytes:
    return encoded("examples", examples_table(preparer.dataset))


def bases_of(rule: str) -> dict[str, tuple[str, str]]:
    """The spectra that a store keeps, by name: under this standardisation, and the default."""
    rules = dict.fromkeys([rule, BY_CHANNEL])
    return {stored_name(b, each): (each, b) for each in rules for b in (CENTRED, UNCENTRED)}


def spectrum_files(preparer: Preparer, names: list[str]) -> dict[str, bytes]:
    bases, files = bases_of(preparer.rule), dict[str, bytes]()

    def file(gram: Gram, name: str) -> bytes:
        rule, basis = bases[name]
        spectrum = preparer.real_pcs(gram.spectrum(basis), basis, rule)
        return encoded("spectra", spectrum_table(preparer.dataset.id, name, spectrum))

    for rule, group in itertools.groupby(names, lambda name: bases[name][0]):
        own, x = list(group), preparer.under(rule)[0]
        # A decomposition gains little from more threads, so two of middling size go side by side.
        together = len(own) if 2**16 < min(x.shape) * x.shape[1] <= 2**24 else 1
        make = functools.partial(file, Gram(x))
        files |= zip(own, cpus.side_by_side(make, own, together), strict=True)
    return files


def score_files(preparer: Preparer, groups: list[str]) -> dict[str, bytes]:
    """Groups of the columns of `examples`, each named by its first."""
    assert preparer.rule == BY_CHANNEL
    dataset, inputs, files = preparer.dataset, preparer.standardised, {}
    for name in groups:
        if name == CRITICAL[0]:
            scores = critical_pc_scores(dataset, inputs, preparer.spectrum(CENTRED))
        else:
            scores = neighbour_scores(dataset, inputs)
        files[name] = parquet.encode(as_columns(scores))
    return files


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
    pa.default_memory_pool().release_unused()
    return Spectrum(values, rows)
