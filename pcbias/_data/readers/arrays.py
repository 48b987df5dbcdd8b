"""Checks arrays of inputs and labels, wherever they were kept."""

from collections.abc import Callable

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data.readers.part import Gaps, Numbers, Part, Pictures

_CHANNELS = (1, 2, 3, 4)


def array_part(origin: str, split: str | None, x: np.ndarray, y: np.ndarray) -> Part:
    """Arrays in memory. `split` is None where the source has no splits."""
    prefix = {"train": "training ", "test": "test ", None: ""}[split]
    keys = f"the {prefix}inputs", f"the {prefix}labels"
    check_inputs(f"{origin}: the array of {prefix}inputs", x.shape, x.dtype)
    return numbers_part(origin, split, keys, Numbers.of(channels_first(x)), len(x), y)


def numbers_part(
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


def with_gaps(y: np.ndarray, where: Callable[[int], str]) -> tuple[np.ndarray, Gaps]:
    """Checked labels, and the rows whose label is empty, NaN or masked. Those hold a filler."""
    missing, y = np.ma.getmaskarray(y), np.ma.getdata(y)
    missing = missing | (np.strings.strip(text(y)) == "" if y.dtype.kind in "US" else y != y)
    rows = np.flatnonzero(~missing)
    return filled(check_labels(y[rows], lambda index: where(rows[index])), missing)


def filled(labels: np.ndarray, missing: np.ndarray) -> tuple[np.ndarray, Gaps]:
    """The labels of the rows that have one, spread over all the rows, and the gaps."""
    every = np.zeros(len(missing), labels.dtype)
    every[~missing] = labels
    return every, dict.fromkeys(np.flatnonzero(missing).tolist(), "has an empty label")


def row_names(split: str | None) -> Callable[[int], str]:
    return lambda row: f"{split}/{row}" if split else f"row {row}"


def check_inputs(what: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "biuf":
        raise InputError(f"{what} holds {dtype}. Give integers or floats.")
    if len(shape) not in (2, 3, 4) or min(shape) < 1:
        raise InputError(
            f"{what} has shape {shape}. It needs at least one example, as [n, features], "
            "[n, height, width] or [n, height, width, channels]."
        )
    if len(shape) == 4 and shape[1] not in _CHANNELS and shape[3] not in _CHANNELS:
        raise InputError(
            f"{what} has shape {shape}, with no axis of 1 to 4 channels. "
            "Give it as [n, height, width, channels], or flatten it to [n, features]."
        )


def channels_first(x: np.ndarray) -> np.ndarray:
    """Checked inputs, as [n, channels, height, width]."""
    if x.ndim < 4:
        return x[:, :, None, None] if x.ndim == 2 else x[:, None]
    # Where either end could be the channels, as in [n, 3, 4, 4], the images are taken as square.
    first, middle, last = x.shape[1:]
    if last not in _CHANNELS or (first in _CHANNELS and first != middle == last):
        return x
    return x.transpose(0, 3, 1, 2)


def check_labels(y: np.ndarray, where: Callable[[int], str]) -> np.ndarray:
    """Labels as whole numbers or strings."""
    if y.dtype.kind in "USb":  # Booleans are named False and True, as in a CSV file.
        y = text(y)
        if len(empty := np.flatnonzero(np.strings.strip(y) == "")):
            raise InputError(f"{where(empty[0])} has an empty label. Fill it in, or drop the row.")
        return y
    if y.dtype.kind not in "iuf" and len(y):
        raise InputError(f"{where(0)} holds {y.dtype}. Labels must be whole numbers or strings.")
    exact = y.astype(float)
    if len(bad := np.flatnonzero(~(np.abs(exact) < 2**63) | (exact != np.round(exact)))):
        raise InputError(
            f"{where(bad[0])} has the label {y[bad[0]]}. Labels must be whole numbers or strings."
        )
    return y.astype(np.int64)


def text(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8", "backslashreplace")
    return array.astype(str)
