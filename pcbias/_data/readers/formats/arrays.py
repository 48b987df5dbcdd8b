"""Reads inputs and labels that are in memory, as arrays, tensors, data frames or lists."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._data.readers.images import pictures
from pcbias._data.readers.labels import with_fillers, with_gaps
from pcbias._data.readers.part import Numbers, Part, Pictures, channels_first, check_inputs


def read_pair(origin: str, split: str | None, x: Any, labels: Any) -> Part:
    """`split` is None where the source has no splits."""
    y = as_labels(origin, labels)
    if hasattr(x, "columns"):
        return _read_frame(origin, split, x, y)
    if not isinstance(x, list | tuple):
        return array_part(origin, split, _array(f"{origin}: the inputs", x), y)

    def where(row: int) -> str:
        return f"{origin}: row {row} of the {'test ' * (split == 'test')}inputs"

    shapes = {shape_of(as_input(item, where(row))) for row, item in enumerate(x)}
    inputs = stacked(origin, lambda row: as_input(x[row], where(row)), shapes, where)
    return labelled_part(origin, split, ("the inputs", "the labels"), inputs, len(x), y)


def label_column(x: Any, y: Any) -> str | None:
    """The column that a data frame's labels were taken from, if it is still among the inputs."""
    name = getattr(y, "name", None)
    found = isinstance(name, str) and name in getattr(x, "columns", ())
    return name if found and np.array_equal(x[name], y) else None


def array_part(origin: str, split: str | None, x: np.ndarray, y: np.ndarray) -> Part:
    """The examples of two numpy arrays."""
    prefix = {"train": "training ", "test": "test ", None: ""}[split]
    keys = f"the {prefix}inputs", f"the {prefix}labels"
    check_inputs(f"{origin}: the array of {prefix}inputs", x.shape, x.dtype)
    return labelled_part(origin, split, keys, Numbers.of(channels_first(x)), len(x), y)


def labelled_part(
    origin: str,
    split: str | None,
    keys: tuple[str, str],
    x: Numbers | Pictures,
    n: int,
    y: np.ndarray,
) -> Part:
    """`keys` are what the source calls its `n` inputs and their labels."""
    if y.shape not in ((n,), (n, 1)):
        raise InputError(
            f"{origin}: the shape of {keys[1]} is {y.shape}, for {n} examples. "
            "Give one label per example" + (", not one-hot rows." if y.ndim == 2 else ".")
        )
    labels, gaps = with_gaps(y.reshape(-1), lambda row: f"{origin}: row {row} of {keys[1]}")
    return Part(
        origin,
        x,
        labels,
        test=np.full(n, split == "test"),
        name=row_names(split),
        where=lambda row: f"{origin}: row {row} of {keys[0]}",
        gaps=gaps,
    )


def row_names(split: str | None) -> Callable[[int], str]:
    return lambda row: f"{split}/{row}" if split else f"row {row}"


def stacked(
    origin: str, get: Callable[[int], Any], shapes: set[Any], where: Callable[[int], str]
) -> Numbers | Pictures:
    """Items that `get` fetches by row. Unless they have one shape, they are sized as photos."""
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
            yield channels_first(x[None])

    return Numbers(channels_first(first[None]).shape[1:], first.dtype, blocks)


def as_input(value: Any, where: str) -> Any:
    """A PIL image, or a checked array."""
    from PIL import Image

    if isinstance(value, Image.Image):
        return value
    x = _array(where, value)
    check_inputs(f"{where}, as a batch of one,", (1, *x.shape), x.dtype)
    return x


def shape_of(value: Any) -> tuple[int, ...] | None:
    return value.shape if isinstance(value, np.ndarray) else None


def as_labels(origin: str, labels: Any) -> np.ndarray:
    """Labels of any type as an array, masked where one is missing."""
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
    found, _ = with_fillers(np.array(y[~missing].tolist()), missing.ravel())
    return np.ma.array(found.reshape(y.shape), mask=missing)


def _read_frame(origin: str, split: str | None, frame: Any, y: np.ndarray) -> Part:
    """A data frame of pandas or Polars, or an Arrow table."""
    if all(getattr(dtype, "kind", "O") in "biuf" for dtype in getattr(frame, "dtypes", [None])):
        x = frame.to_numpy(float, na_value=np.nan)  # Columns of several types would give objects.
    else:
        x = _array(f"{origin}: the inputs", frame)
    part = array_part(origin, split, x, y)
    assert isinstance(part.inputs, Numbers)
    names = tuple(map(str, getattr(frame, "column_names", frame.columns)))
    inputs = dataclasses.replace(part.inputs, features=names, frame=True)
    return dataclasses.replace(part, inputs=inputs)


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
