"""Turns rows of flattened pixels back into images.

Images are standardised by channel and plain features one by one, so the spectrum depends on it.
"""

import math
import re
from collections.abc import Iterator

import numpy as np

from pcbias._base.errors import InputError
from pcbias._data.readers.part import Numbers

_PIXEL = re.compile(r"(pixel|pixels|pix|px|image|img)[ _.\[]?\d+(_\d+)*\]?|\d+x\d+", re.I)
_NUMBERED = re.compile(r"[a-z_]*\[?\d+\]?", re.I)


def as_images(
    origin: str, found: list[Numbers], rows: np.ndarray, size: int | None, summary: list[str]
) -> list[Numbers]:
    """If `size` or the columns' names say that they are images. `rows` are some of the first's."""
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


def are_pixels(inputs: Numbers) -> bool:
    names = () if inputs.frame else inputs.features
    return bool(names) and all(map(_PIXEL.fullmatch, names))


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
