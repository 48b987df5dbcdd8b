"""Reads .npz and .npy files a block at a time, so that a subsample of huge ones fits."""

import contextlib
import dataclasses
import math
import tokenize
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._data.readers.files import some
from pcbias._data.readers.formats.arrays import labelled_part
from pcbias._data.readers.labels import as_text, no_labels
from pcbias._data.readers.part import Numbers, Part, block_rows, channels_first, check_inputs
from pcbias._data.readers.splits import SPLIT_WORDS, TEST, TRAIN, split_of

# The usual keys of inputs and labels. A split's name may come before or after them.
_INPUTS = ("x", "images", "inputs", "features", "data")
_LABELS = ("y", "labels", "targets", "label", "target")
_CLASSES = ("classes", "class_names", "target_names")
_DAMAGE = (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


def read_npz(path: Path) -> list[Part]:
    with _explained(path), zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
    return _read_arrays(path, dict.fromkeys(keys, path))


def read_npy_files(root: Path, files: list[Path]) -> list[Part]:
    """Each file stands for the key that it is named after: `train/x.npy` is `train_x`."""

    def key(file: Path) -> str:
        folder = "" if file.parent == root else split_of(file.parent.name)
        return f"{folder}_{file.stem}" if folder and not split_of(file.stem) else file.stem

    keys = Counter(key(file).lower() for file in files)
    if twice := [file.relative_to(root) for file in files if keys[key(file).lower()] > 1]:
        raise InputError(f"{root}: it holds {some(twice)}. Give a folder that holds one dataset.")
    return _read_arrays(root, {key(file): file for file in files})


def _read_arrays(path: Path, files: Mapping[str, Path]) -> list[Part]:
    """`files` says which file holds each key."""
    keys = list(files)
    splits, notes, summary = _splits(path, keys)
    parts = [
        labelled_part(str(path), split, (x, y), *_inputs(files[x], x), _whole(files[y], y))
        for split, (x, y) in splits.items()
    ]
    key = _find(keys, _CLASSES)
    named = key and all(part.labels.dtype.kind != "U" for part in parts)
    classes = _class_names(path, parts, _whole(files[key], key)) if key and named else None
    return [
        dataclasses.replace(part, classes=classes).with_notes(*notes).with_summary(*summary)
        for part in parts
    ]


def _find(keys: list[str], names: tuple[str, ...], split: str | None = None) -> str | None:
    if split:
        names = tuple(key for name in names for key in (f"{name}_{split}", f"{split}_{name}"))
    plain = {key: key.lower().replace("-", "_") for key in keys}
    return next((key for name in names for key in keys if plain[key] == name), None)


def _splits(
    path: Path, keys: list[str]
) -> tuple[dict[str | None, tuple[str, str]], list[str], list[str]]:
    """The keys of each split's inputs and labels, with notes and a summary."""
    holds = f"it holds {', '.join(keys) or 'nothing'}"
    named = {
        word: (_find(keys, _INPUTS, word), _find(keys, _LABELS, word))
        for word in (*SPLIT_WORDS, None)
    }
    found = {word: (x, y) for word, (x, y) in named.items() if x and y}
    trains = [found[word] for word in SPLIT_WORDS if word in found and SPLIT_WORDS[word] == TRAIN]
    tests = [found[word] for word in SPLIT_WORDS if word in found and SPLIT_WORDS[word] != TRAIN]
    notes = []
    for word, split in SPLIT_WORDS.items():
        x, y = named[word]
        if word in found:
            continue
        if x and trains and (split != TEST or tests or path.is_dir()):
            notes.append(f"{x} has no labels, so was left out.")
        elif (x or y) and split in (TRAIN, TEST):
            raise InputError(
                f"{path}: lacks {'y' if x else 'x'}_{word}; {holds}. "
                "Save each split's inputs with its labels."
            )
    if not trains:
        if list(found) == [None]:
            return found, [], []
        raise InputError(
            f"{path}: lacks x_train and y_train; {holds}. Save the arrays under the names "
            "x_train, y_train, x_test and y_test, or as x and y alone."
        )
    summary = [
        f"{x} was left out, since {pairs[0][0]} is the {split} split."
        for split, pairs in (("training", trains), ("test", tests))
        for x, _ in pairs[1:]
    ]
    return ({TRAIN: trains[0], TEST: tests[0]} if tests else {TRAIN: trains[0]}), notes, summary


def _inputs(path: Path, key: str) -> tuple[Numbers, int]:
    with _array(path, key) as (_, shape, by_column, dtype):
        check_inputs(f"{path}: {key}", shape, dtype)

    def blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
        if by_column:  # Its rows are interleaved, so they can't be read apart.
            yield channels_first(_whole(path, key)[rows])
            return
        step = block_rows(shape[1:])
        with _array(path, key) as (file, *_):
            for start in range(0, shape[0], step):
                x = _read(file, (min(step, shape[0] - start), *shape[1:]), dtype)
                low, high = np.searchsorted(rows, (start, start + step))
                if low < high:
                    yield channels_first(x[rows[low:high] - start])
            _finish(file)

    one = channels_first(np.empty((0, *shape[1:])))
    return Numbers(one.shape[1:], dtype, blocks), shape[0]


def _whole(path: Path, key: str) -> np.ndarray:
    with _array(path, key) as (file, shape, by_column, dtype):
        array = _read(file, shape[::-1], dtype).T if by_column else _read(file, shape, dtype)
        _finish(file)
    return array


def _read(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def _finish(file: IO[bytes]) -> None:
    """`zipfile` verifies a checksum only when it reaches the end of the member."""
    if file.read(1):
        raise ValueError("an array is longer than its header says")


@contextlib.contextmanager
def _array(path: Path, key: str) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype]]:
    """An array's open file, shape, whether it is in Fortran order, and type."""
    npy = np.lib.format
    with _explained(path), contextlib.ExitStack() as stack:
        file: IO[bytes]
        if path.suffix.lower() == ".npy":
            file = stack.enter_context(path.open("rb"))
        else:
            archive = stack.enter_context(zipfile.ZipFile(path))
            name = key if key in archive.namelist() else f"{key}.npy"
            file = stack.enter_context(archive.open(name))
        old = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0(file) if old else npy.read_array_header_2_0(file)
        if header[2].hasobject:
            raise InputError(
                f"{path}: {key} holds pickled objects, which are never loaded. "
                "Save arrays of numbers or strings, as from array.astype(str)."
            )
        yield file, *header


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        cause = error.strerror or first_line(error)
        raise InputError(f"{path}: can't be read ({cause}). Give a readable file.") from error
    except _DAMAGE as error:
        raise InputError(
            f"{path}: is damaged, or not an {path.suffix} file ({first_line(error)}). "
            "Copy it again, or write it with numpy."
        ) from error


def _class_names(path: Path, parts: list[Part], array: np.ndarray) -> dict[int, str]:
    names = as_text(array.reshape(-1)).tolist()
    values = np.unique(np.delete(parts[0].labels, list(parts[0].gaps))).tolist()
    if len(names) != len(values):
        marks = no_labels(list(map(str, values)))
        values = [value for value in values if str(value) not in marks or 0 <= value < len(names)]
    if len(names) == len(values):
        return dict(zip(values, names, strict=True))
    if all(0 <= value < len(names) for value in values):
        return dict(enumerate(names))
    raise InputError(
        f"{path}: classes has {len(names)} names for {len(values)} labels from {values[0]} to "
        f"{values[-1]}. Give one name per label, or leave classes out."
    )
