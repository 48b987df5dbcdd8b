"""Reads the chosen examples into arrays of one shape."""

import math
from collections.abc import Iterator

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data import memory
from pcbias._data.readers.incomplete import refusal
from pcbias._data.readers.part import Header, Numbers, Part, Pictures, Shape
from pcbias._data.readers.resize import square
from pcbias._data.readers.unflatten import as_images

Chosen = list[tuple[Part, np.ndarray]]  # Parts, each with some of its rows in ascending order.

_LARGEST_VALUE = 1e140
_LARGEST_SIDE = 128  # Pictures of one size are left as they are up to this.
_MANY = 5000  # Past this many training images, decomposing 64×64 pixels takes many minutes.
_PROBES = 32


def gather(
    train: Chosen, test: Chosen, size: int | None, summary: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The training and test inputs. What was decided for the user is added to `summary`."""
    if all(isinstance(part.inputs, Numbers) for part, _ in train + test):
        return _numbers(train, test, size, summary)
    x = _pictures(train + test, _count(train), size, summary)
    return x[: _count(train)], x[_count(train) :]


def _count(chosen: Chosen) -> int:
    return sum(len(rows) for _, rows in chosen)


def _numbers(
    train: Chosen, test: Chosen, size: int | None, summary: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    raw = {part: part.inputs for part, _ in train + test if isinstance(part.inputs, Numbers)}
    first, rows = train[0]
    folded = as_images(first.origin, list(raw.values()), rows, size, summary)
    found = dict(zip(raw, folded, strict=True))
    shapes = {part: (x.shape[0], size, size) if size else x.shape for part, x in found.items()}
    for part, shape in shapes.items():
        if shape != shapes[first]:
            raise InputError(
                f"{part.where(0)} has shape {found[part].shape}, but {first.where(0)} has "
                f"{found[first].shape}. Give the examples one shape; --image-size N resizes images."
            )
    itemsize = max(found[first].dtype.itemsize, 4 if size else 1)
    memory.check(first.origin, shapes[first], itemsize, _count(train), _count(test))

    def blocks(part: Part, rows: np.ndarray) -> Iterator[np.ndarray]:
        done = 0
        for x in found[part].blocks(rows):
            _check_values(x, part, rows[done:])
            done += len(x)
            if size and x.shape[2:] != (size, size):
                x = np.stack([square(image, size) for image in x])
            yield x

    x_train, x_test = (
        np.concatenate([x for part, rows in chosen for x in blocks(part, rows)])
        for chosen in (train, test)
    )
    return x_train, x_test


def _check_values(x: np.ndarray, part: Part, rows: np.ndarray) -> None:
    if x.dtype.kind != "f":
        return
    largest = np.abs(x).max(axis=(1, 2, 3)).astype(np.float64)
    if isinstance(part.inputs, Numbers) and np.isnan(largest).any():
        raise refusal(part)
    if len(bad := np.flatnonzero(~np.isfinite(largest))):
        raise InputError(
            f"{part.where(rows[bad[0]])} is not finite: it has NaN or infinity. "
            "Drop or repair such rows."
        )
    if len(bad := np.flatnonzero(largest > _LARGEST_VALUE)):
        raise InputError(
            f"{part.where(rows[bad[0]])} has values too large to square. Rescale them."
        )


def _pictures(chosen: Chosen, train: int, asked: int | None, summary: list[str]) -> np.ndarray:
    found = [(part, as_pictures(part), rows) for part, rows in chosen]
    total = _count(chosen)
    # A few headers come first, so that a million files are refused without opening them all.
    for step in dict.fromkeys((math.ceil(total / _PROBES), 1)):
        headers = [h for _, inputs, rows in found for h in inputs.headers(rows[::step])]
        size = asked or _default_size([header.shape for header in headers], train)
        channels = max(header.shape[0] for header in headers)
        shape = (channels, size, size) if size else (channels, *headers[0].shape[1:])
        memory.check(chosen[0][0].origin, shape, 4, train, total - train)

    images = []
    for part, inputs, rows in found:
        for index, image in enumerate(inputs.decode(rows, size)):
            _check_values(image[None], part, rows[index:])
            if len(image) not in (1, channels):
                raise InputError(
                    f"{part.where(rows[index])} has {len(image)} channels, and others have "
                    f"{channels}. Give them the same channels."
                )
            images.append(square(image, size) if size else image)
    if len({image.shape[1:] for image in images}) > 1:  # One size, both upright and sideways.
        size = min(images[0].shape[1:])
        images = [square(image, size) for image in images]
    if size and not asked:
        mixed = len({header.shape[1:] for header in headers}) > 1
        summary.append(
            f"the images {'have mixed sizes' if mixed else 'are large'}, so each was cut to its "
            f"central square and resized to {size}×{size}. --image-size N chooses another size."
        )
    x = np.stack([np.broadcast_to(image, (channels, *image.shape[1:])) for image in images])
    # Editors save some grey pictures with colour channels, which add nothing.
    if any(header.maybe_grey for header in headers) and (x == x[:, :1]).all():
        return x[:, :1].copy()
    return x


def as_pictures(part: Part) -> Pictures:
    if isinstance(x := part.inputs, Pictures):
        return x
    assert isinstance(x, Numbers)
    if x.shape[1:] == (1, 1):
        raise InputError(
            f"{part.origin}: it holds rows of features, and the rest of the data holds images. "
            "Give both splits the same way."
        )
    return Pictures(
        lambda rows: [Header(x.shape, maybe_grey=False)] * len(rows),
        lambda rows, _: (image for block in x.blocks(rows) for image in block),
    )


def _default_size(shapes: list[Shape], train: int) -> int | None:
    """Sides are compared in sorted order, since a header doesn't say how a photo is turned."""
    sides = [tuple(sorted(shape[1:])) for shape in shapes]
    if len(set(sides)) == 1 and sides[0][1] <= _LARGEST_SIDE:
        return None
    usual = sorted(short for short, _ in sides)[len(sides) // 2]
    return max(2, min(usual, 64 if train <= _MANY else 32))
