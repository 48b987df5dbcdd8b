"""Images as bytes, which the fused step reads four times as fast as floats.

Standardising only scales and shifts each channel, so its values still lie on at most 256 levels.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_SAMPLE = 16  # Rows, which are enough to show neighbouring levels.
_AT_ONCE = 2**16  # Numbers, so that they stay in the cache.


class Pixels(NamedTuple):
    """Rows x = offset + scale · levels, to rounding."""

    levels: Tensor  # [n, q], in int8
    scale_and_offset: Tensor  # [2, q]


def as_pixels(x: np.ndarray, channels: int) -> Pixels | None:
    """None unless every value of the rows x [n, q] lies on its channel's levels."""
    sample = x[:: max(1, len(x) // _SAMPLE)].reshape(-1, channels, x.shape[1] // channels)
    sampled = [np.unique(sample[:, channel]) for channel in range(channels)]
    if not all(1 < len(each) <= 256 for each in sampled):
        return None
    low, high = (each.reshape(channels, -1).astype(float) for each in (x.min(0), x.max(0)))
    low, high = low.min(1), high.max(1)
    count = np.rint((high - low) / [np.diff(each).min() for each in sampled])
    if not count.max() < 256:
        return None
    step = (high - low) / count
    middle = low + np.ceil(count / 2) * step  # As level 0, so that little cancels in a sum.
    rounding = 4 * np.finfo(x.dtype).eps * np.maximum(-low, high) / step
    both = np.repeat([step, middle], sample.shape[2], axis=1).astype(x.dtype)
    levels, rows, inverse = np.empty(x.shape, np.int8), max(1, _AT_ONCE // x.shape[1]), 1 / both[0]
    for first in range(0, len(x), rows):
        exact = x[first : first + rows] - both[1]
        exact *= inverse
        levels[first : first + rows] = nearest = np.rint(exact)
        exact -= nearest
        if not max(exact.max(), -exact.min()) <= rounding.max():
            return None
    return Pixels(torch.from_numpy(levels), torch.from_numpy(both))
