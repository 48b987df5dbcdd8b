"""Reads an (inputs, labels) pair, or a torch Dataset of (input, label) items."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._data.readers import arrays
from pcbias._data.readers.images import pictures
from pcbias._data.readers.listing import printable
from pcbias._data.readers.part import Numbers, Part, Pictures


def title(source: object) -> str:
    return "arrays" if isinstance(source, tuple) else type(source).__name__


def read_in_memory(source: Any, split: str | None) -> Part:
    """`split` is None where the source is all that was given."""
    origin = title(source)
    if hasattr(source, "collate_fn") and not hasattr(source, "__getitem__"):
        raise InputError(
            "A sweep makes its own batches. In place of a DataLoader, give its dataset."
        )
    if not isinstance(source, tuple):
        return _read_dataset(origin, source, split)
    x, y = source[0], _labels(origin, source[1])
    if hasattr(x, "columns") and all(getattr(t, "kind", "O") in "biuf" for t in x.dtypes):
        x = x.to_numpy(float, na_value=np.nan)  # Columns of several types would give objects.
    if not isinstance(x, list | tuple):
        return arrays.array_part(origin, split, _array(f"{origin}: the inputs", x), y)

    def where(row: int) -> str:
        return f"{origin}: row {row} of the {'test ' * (split == 'test')}inputs"

    shapes = {_shape(_input(item, where(row))) for row, item in enumerate(x)}
    inputs = _inputs(origin, lambda row: _input(x[row], where(row)), shapes, where)
    return arrays.numbers_part(origin, split, ("the inputs", "the labels"), inputs, len(x), y)


def _read_dataset(origin: str, source: Any, split: str | None) -> Part:
    def where(row: int) -> str:
        return f"{origin}: {'test ' * (split == 'test')}item {row}"

    def item(row: int, seed: int = 0) -> tuple[Any, Any]:
        found = _fetch(source, int(row), seed, where(row))
        return _input(found[0], where(row)), found[1]

    base, rows = _underlying(source)
    files = getattr(base, "samples", None) if _is_image_folder(base) else None
    if files and len(rows):  # Its labels are known without decoding every image.
        labels, shapes = [files[row][1] for row in rows], set()
        if base.transform:
            shapes = {_shape(item(row)[0]) for row in range(0, len(rows), len(rows) // 32 + 1)}
    else:
        labels, shapes = [], set()
        for x, label in map(item, range(len(rows))):
            labels.append(label)
            shapes.add(_shape(x))
    inputs = _inputs(origin, lambda row: item(row)[0], shapes or {None} if labels else set(), where)
    y = _labels(origin, labels)
    if y.size != len(rows):
        raise InputError(f"{where(0)} has a label of shape {y.shape[1:]}. Give one class per item.")

    def name(row: int) -> str:
        if files:
            return printable(os.path.relpath(files[rows[row]][0], base.root))
        return arrays.row_names(split)(rows[row])

    names = getattr(base, "classes", None) if not getattr(base, "target_transform", None) else None
    random = any(not np.array_equal(item(0)[0], item(0, seed)[0]) for seed in range(1, 9))
    note = "its items are transformed at random, so one seeded draw of each is used throughout."
    return Part(
        origin,
        inputs,
        arrays.check_labels(y.reshape(-1), where),
        test=np.zeros(len(y), bool),
        name=name,
        where=where,
        classes=dict(enumerate(map(str, names))) if isinstance(names, list | tuple) else None,
        notes=(note,) if random else (),
    )


def _underlying(source: Any) -> tuple[Any, list[int]]:
    """The dataset behind any `Subset`, and the rows of it that are used."""
    from torch.utils.data import Subset

    rows = list(range(len(source)))
    while isinstance(source, Subset):
        source, rows = source.dataset, [int(source.indices[row]) for row in rows]
    return source, rows


def _is_image_folder(source: Any) -> bool:
    """A subclass or a target transform may change the labels."""
    kind = type(source)
    known = (kind.__module__, kind.__name__) == ("torchvision.datasets.folder", "ImageFolder")
    return known and source.target_transform is None


def _fetch(source: Any, row: int, seed: int, where: str) -> Any:
    """Random transforms get a fixed seed, or the data would have a new id in every run."""
    import torch

    state = torch.get_rng_state()
    try:
        torch.default_generator.manual_seed(seed * len(source) + row)
        found = source[row]
    except Exception as error:
        raise InputError(
            f"{where} raised {type(error).__name__} ({first_line(error)}). Repair or drop it."
        ) from error
    finally:
        torch.set_rng_state(state)
    if not isinstance(found, tuple | list) or len(found) < 2:
        raise InputError(f"{where} is a {type(found).__name__}. Give (input, label) pairs.")
    return found


def _inputs(
    origin: str, get: Callable[[int], Any], shapes: set[Any], where: Callable[[int], str]
) -> Numbers | Pictures:
    """Arrays of one shape are kept as they are. Anything else is read as photos are."""
    if not shapes:
        raise InputError(f"{origin}: it is empty. Give at least one example.")
    if None in shapes or (len(shapes) > 1 and all(len(shape) > 1 for shape in shapes)):
        return pictures(lambda rows: map(get, rows), where)
    first = get(0)

    def blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
        for row in rows:
            if (x := get(row)).shape != first.shape:
                raise InputError(
                    f"{where(row)} has shape {x.shape}, and the first has {first.shape}. "
                    "Give the examples one shape."
                )
            yield arrays.channels_first(x[None])

    return Numbers(arrays.channels_first(first[None]).shape[1:], first.dtype, blocks)


def _input(value: Any, where: str) -> Any:
    """A PIL image, or a checked array."""
    from PIL import Image

    if isinstance(value, Image.Image):
        return value
    x = _array(where, value)
    arrays.check_inputs(f"{where}, as a batch of one,", (1, *x.shape), x.dtype)
    return x


def _shape(value: Any) -> tuple[int, ...] | None:
    return value.shape if isinstance(value, np.ndarray) else None


def _labels(origin: str, labels: Any) -> np.ndarray:
    if isinstance(labels, list | tuple):
        labels = [label.tolist() if hasattr(label, "tolist") else label for label in labels]
    y = _array(f"{origin}: the labels", labels)
    if y.dtype.kind != "O":
        return y
    for row, label in enumerate(y.flat):
        if not isinstance(label, str | int):
            raise InputError(
                f"{origin}: row {row} has the label {label!r}. "
                "Labels must be whole numbers or strings."
            )
    return np.array(y.tolist())


def _array(what: str, value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
    try:
        return np.asarray(value)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{what} can't be made an array ({first_line(error)}). Give rows of one shape."
        ) from error
