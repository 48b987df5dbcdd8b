"""Reads and checks a user's .npz file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from pcbias._data.dataset import Dataset
from pcbias._errors import InputError, first_line

_KEYS = ("x_train", "y_train", "x_test", "y_test")
_CHANNELS = (1, 2, 3, 4)
_LARGEST = 1e140


def read_npz(path: Path) -> Dataset:
    try:
        arrays = _open(path)
        x_train, x_test = (_inputs(key, arrays[key]) for key in ("x_train", "x_test"))
        y_train = _labels("y_train", arrays["y_train"], len(x_train))
        y_test = _labels("y_test", arrays["y_test"], len(x_test))
        if x_train.shape[1:] != x_test.shape[1:]:
            raise InputError(
                f"x_train is {arrays['x_train'].shape} and x_test is {arrays['x_test'].shape}. "
                "Give their examples one shape."
            )
        if (x_train.min(axis=0) == x_train.max(axis=0)).all():
            raise InputError("every example of x_train is the same. Check how it was saved.")
        values = _class_values(y_train, y_test)
        classes = _class_names(values, arrays.get("classes"))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    y_train, y_test = np.searchsorted(values, y_train), np.searchsorted(values, y_test)
    return Dataset(path.stem, x_train, y_train, x_test, y_test, classes)


def _open(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            found = archive.files
            arrays = {key: np.asarray(archive[key]) for key in (*_KEYS, "classes") if key in found}
    except OSError as error:
        raise InputError(
            f"can't be read ({error.strerror or first_line(error)}). Give a readable .npz file."
        ) from error
    except (ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                "holds pickled objects, which are never loaded. Save arrays of numbers or strings."
            ) from error
        raise InputError(
            f"is damaged, or not an .npz file ({first_line(error)}). "
            "Copy it again, or write it with numpy.savez."
        ) from error
    if missing := [key for key in _KEYS if key not in arrays]:
        raise InputError(
            f"lacks {', '.join(missing)}; it holds {', '.join(found) or 'nothing'}. "
            f"Save the arrays under the names {', '.join(_KEYS)}."
        )
    return arrays


def _inputs(key: str, x: np.ndarray) -> np.ndarray:
    """Checked inputs, as [n, channels, height, width]."""
    if x.dtype.kind not in "biuf":
        raise InputError(f"{key} holds {x.dtype}. Save it as integers or floats.")
    if x.ndim not in (2, 3, 4) or x.size == 0:
        raise InputError(
            f"{key} has shape {x.shape}. It needs at least one example, as [n, features], "
            "[n, height, width] or [n, height, width, channels]."
        )
    if x.dtype.kind == "f":
        bad = np.flatnonzero(~np.isfinite(x).reshape(len(x), -1).all(axis=1))
        if len(bad):
            raise InputError(
                f"{key} is not finite: row {bad[0]} has NaN or infinity ({len(bad)} in all). "
                "Drop or repair those rows."
            )
        if float(np.abs(x).max()) > _LARGEST:
            raise InputError(f"{key} has values too large to square. Rescale them.")
    if x.ndim < 4:
        return x[:, :, None, None] if x.ndim == 2 else x[:, None]
    if x.shape[3] in _CHANNELS:
        return x.transpose(0, 3, 1, 2)
    if x.shape[1] in _CHANNELS:
        return x
    raise InputError(
        f"{key} has shape {x.shape}, with no axis of 1 to 4 channels. "
        "Save it as [n, height, width, channels], or flatten it to [n, features]."
    )


def _labels(key: str, y: np.ndarray, examples: int) -> np.ndarray:
    """Checked labels: whole numbers or strings."""
    if y.shape not in ((examples,), (examples, 1)):
        raise InputError(
            f"{key} has shape {y.shape} for {examples} examples. Give one label per example."
        )
    y = y.reshape(-1)
    if y.dtype.kind in "US":
        return _text(y)
    if y.dtype.kind not in "biuf":
        raise InputError(f"{key} holds {y.dtype}. Save labels as whole numbers or strings.")
    bad = np.flatnonzero(~np.isfinite(y) | (y != np.round(y.astype(float))))
    if len(bad):
        raise InputError(
            f"row {bad[0]} of {key} is {y[bad[0]]}. Labels must be finite whole numbers or strings."
        )
    return y.astype(np.int64)


def _class_values(y_train: np.ndarray, y_test: np.ndarray) -> np.ndarray:
    values = np.unique(y_train)
    if len(values) < 2:
        raise InputError("y_train has a single class. Classification needs two or more.")
    if y_train.dtype.kind != y_test.dtype.kind:
        raise InputError("one of y_train and y_test holds strings. Save both the same way.")
    unseen = np.flatnonzero(~np.isin(y_test, values))
    if len(unseen):
        raise InputError(
            f"row {unseen[0]} of y_test has label {y_test[unseen[0]]}, which y_train lacks. "
            "Drop that class, or give it training examples."
        )
    return values


def _class_names(values: np.ndarray, names: np.ndarray | None) -> tuple[str, ...]:
    if names is None or values.dtype.kind == "U":
        return tuple(map(str, values))
    names = _text(names.reshape(-1))
    if len(names) == len(values):
        return tuple(names.tolist())
    if values[0] >= 0 and values[-1] < len(names):
        return tuple(names[values].tolist())
    raise InputError(
        f"classes has {len(names)} names for {len(values)} labels from {values[0]} to "
        f"{values[-1]}. Give one name per label, or leave classes out."
    )


def _text(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8", "backslashreplace")
    return array.astype(str)
