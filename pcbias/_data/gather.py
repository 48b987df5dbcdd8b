"""Decodes the chosen examples into arrays of one shape, and folds flat pixels into images."""

import math
import re
from collections.abc import Iterator

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data import memory
from pcbias._data.readers.features import are_pixels
from pcbias._data.readers.images import square
from pcbias._data.readers.part import Numbers, Part, PictureHeader, Pictures, Shape, incomplete_rows

Chosen = list[tuple[Part, np.ndarray]]  # Parts, each with some of its rows in ascending order.

_LARGEST_VALUE = 1e140
_LARGEST_SIDE = 128  # Pictures of one size are left as they are up to this.
_MANY = 5000  # Past this many training images, decomposing 64×64 pixels takes many minutes.
_PROBES = 32
_NUMBERED = re.compile(r"[a-z_]*\[?\d+\]?", re.I)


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
    folded = _unflattened(first.origin, list(raw.values()), rows, size, summary)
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
        raise incomplete_rows(part)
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
        lambda rows: [PictureHeader(x.shape, maybe_grey=False)] * len(rows),
        lambda rows, _: (image for block in x.blocks(rows) for image in block),
    )


def _default_size(shapes: list[Shape], train: int) -> int | None:
    """Sides are compared in sorted order, since a header doesn't say how a photo is turned."""
    sides = [tuple(sorted(shape[1:])) for shape in shapes]
    if len(set(sides)) == 1 and sides[0][1] <= _LARGEST_SIDE:
        return None
    usual = sorted(short for short, _ in sides)[len(sides) // 2]
    return max(2, min(usual, 64 if train <= _MANY else 32))


def _unflattened(
    origin: str, found: list[Numbers], rows: np.ndarray, size: int | None, summary: list[str]
) -> list[Numbers]:
    """Rows of features as images, if `size` or the columns' names say that they are pixels.

    Images are standardised by channel and plain features one by one, so the spectrum depends on
    this. `rows` are the training rows of the first of `found`.
    """
    first = found[0]
    if first.shape[1:] != (1, 1):
        return found
    count = first.shape[0]
    channels = 1 if math.isqrt(count) ** 2 == count else 3
    side = math.isqrt(count // channels)
    fits = side > 1 and channels * side**2 == count
    if not (fits and (size == side or are_pixels(first))):
        if size:
            raise InputError(
                f"{origin}: its rows have {count:,} features, and an image of side {size} has "
                f"{size**2:,} values, or {3 * size**2:,} in colour. Give --image-size the side of "
                "the images that were flattened, or leave it out."
            )
        if fits and side >= 4 and first.features and all(map(_NUMBERED.fullmatch, first.features)):
            summary.append(
                f"its {count:,} columns were read as separate features. "
                f"If they are the pixels of {side}×{side} images, add --image-size {side}."
            )
        return found

    planar = channels == 1 or _is_planar(first.take(rows[:64]), side)
    order = "a channel at a time" if planar else "a pixel at a time"
    kind = "grey images" if channels == 1 else f"colour images, stored {order}"
    if size != side or channels > 1:
        summary.append(f"its rows were read as {side}×{side} {kind}.")

    def images(inputs: Numbers) -> Numbers:
        def blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
            return (_fold(x, side, planar) for x in inputs.blocks(rows))

        return Numbers((channels, side, side), inputs.dtype, blocks)

    return [images(inputs) if inputs.shape == first.shape else inputs for inputs in found]


def _fold(x: np.ndarray, side: int, planar: bool) -> np.ndarray:
    if planar:
        return x.reshape(len(x), -1, side, side)
    return x.reshape(len(x), side, side, -1).transpose(0, 3, 1, 2)


def _is_planar(x: np.ndarray, side: int) -> bool:
    """Pictures are much smoother when folded the right way. Noise is taken as interleaved."""

    def roughness(planar: bool) -> float:
        images = _fold(x.astype(np.float64), side, planar)
        return sum(np.abs(np.diff(images, axis=axis)).mean() for axis in (2, 3))

    return roughness(True) < 0.85 * roughness(False)
