"""Reads an (inputs, labels) pair, or a torch Dataset of (input, label) items."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._conditions.user_code.calling import seeded
from pcbias._data.readers import arrays, wrappers
from pcbias._data.readers.images import pictures
from pcbias._data.readers.part import Numbers, Part, Pictures

_SEEDED = "its items are transformed at random, so one seeded draw of each is used throughout."
_UNSEEDED = (
    "its items change from draw to draw, by a generator that can't be seeded from outside, so each "
    "run may see other data and train afresh. Draw from torch's, numpy's or Python's global one."
)


def title(source: object) -> str:
    return "arrays" if isinstance(source, tuple) else type(source).__name__


def label_column(source: Any) -> str | None:
    """The column that a data frame's labels were taken from, if it is still among the inputs."""
    if not isinstance(source, tuple):
        return None
    x, y = source
    name = getattr(y, "name", None)
    found = isinstance(name, str) and name in getattr(x, "columns", ())
    return name if found and np.array_equal(x[name], y) else None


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
    if hasattr(x, "columns"):
        return _read_frame(origin, split, x, y)
    if not isinstance(x, list | tuple):
        return arrays.array_part(origin, split, _array(f"{origin}: the inputs", x), y)

    def where(row: int) -> str:
        return f"{origin}: row {row} of the {'test ' * (split == 'test')}inputs"

    shapes = {_shape(_input(item, where(row))) for row, item in enumerate(x)}
    inputs = _inputs(origin, lambda row: _input(x[row], where(row)), shapes, where)
    return arrays.numbers_part(origin, split, ("the inputs", "the labels"), inputs, len(x), y)


def _read_frame(origin: str, split: str | None, frame: Any, y: np.ndarray) -> Part:
    """Of pandas, Polars or Arrow."""
    if all(getattr(dtype, "kind", "O") in "biuf" for dtype in getattr(frame, "dtypes", [None])):
        x = frame.to_numpy(float, na_value=np.nan)  # Columns of several types would give objects.
    else:
        x = _array(f"{origin}: the inputs", frame)
    part = arrays.array_part(origin, split, x, y)
    assert isinstance(part.inputs, Numbers)
    names = tuple(map(str, getattr(frame, "column_names", frame.columns)))
    inputs = dataclasses.replace(part.inputs, features=names, frame=True)
    return dataclasses.replace(part, inputs=inputs)


def _read_dataset(origin: str, source: Any, split: str | None) -> Part:
    def where(row: int) -> str:
        return f"{origin}: {'test ' * (split == 'test')}item {row}"

    draws: list[Any] = []  # Of the first item, all with one seed.

    def item(row: int, seed: int = 0) -> tuple[Any, Any]:
        found = _fetch(source, int(row), seed, where(row))
        x = _input(found[0], where(row))
        if row == seed == 0:
            draws.append(np.array(x))
        return x, found[1]

    places = wrappers.places(source)
    files = wrappers.files(places)
    if files and wrappers.keeps_labels(source):  # They are known without decoding an image.
        labels, shapes = [label for _, label in files], set()
        if any(base.transform for base, _ in places):
            rows = range(0, len(places), len(places) // 32 + 1)
            shapes = {_shape(item(row)[0]) for row in rows}
    else:
        labels, shapes = [], set()
        for x, label in map(item, range(len(places))):
            labels.append(label)
            shapes.add(_shape(x))
    inputs = _inputs(origin, lambda row: item(row)[0], shapes or {None} if labels else set(), where)
    y = _labels(origin, labels)
    if y.size != len(places):
        raise InputError(f"{where(0)} has a label of shape {y.shape[1:]}. Give one class per item.")
    y, gaps = arrays.with_gaps(y.reshape(-1), where)
    y, classes = wrappers.named(origin, places, y)
    single = len({id(base) for base, _ in places}) == 1

    def name(row: int) -> str:
        if files:
            return files[row][0]
        return arrays.row_names(split)(places[row][1] if single else row)

    part = Part(origin, inputs, y, np.zeros(len(y), bool), name, where, classes, gaps=gaps)
    if all(_same(item(0)[0], item(0, seed)[0]) for seed in range(1, 9)):
        return part
    repeats = all(_same(draws[0], x) for x in draws)
    return part.telling(_SEEDED) if repeats else part.noting(_UNSEEDED)


def _same(a: Any, b: Any) -> bool:
    return np.array_equal(a, b, equal_nan=True)


def _fetch(source: Any, row: int, seed: int, where: str) -> Any:
    """Random transforms get a fixed seed, or the data would have a new id in every run."""
    try:
        with seeded(seed * len(source) + row):
            found = source[row]
    except Exception as error:
        raise InputError(
            f"{where} raised {type(error).__name__} ({first_line(error)}). Repair or drop it."
        ) from error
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
    """Masked where one is missing."""
    if isinstance(labels, list | tuple):
        labels = [label.tolist() if hasattr(label, "tolist") else label for label in labels]
    masked = np.ma.isMaskedArray(labels)
    y = labels if masked else _array(f"{origin}: the labels", labels)
    if y.dtype.kind != "O":
        return y
    import pandas as pd

    missing = np.ma.getmaskarray(y) | pd.isna(y := np.ma.getdata(y))
    for row, label in zip(np.flatnonzero(~missing), y[~missing], strict=True):
        if not isinstance(label, str | int):
            raise InputError(
                f"{origin}: row {row} has the label {label!r}. "
                "Labels must be whole numbers or strings."
            )
    found, _ = arrays.filled(np.array(y[~missing].tolist()), missing.ravel())
    return np.ma.array(found.reshape(y.shape), mask=missing)


def _array(what: str, value: Any) -> np.ndarray:
    """NaN stands for a masked number."""
    if np.ma.isMaskedArray(value) and np.ma.is_masked(value) and value.dtype.kind in "biuf":
        return np.ma.filled(value.astype(np.result_type(value, np.float32)), np.nan)
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
    try:
        return np.asarray(value)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{what} can't be made an array ({first_line(error)}). Give rows of one shape."
        ) from error
