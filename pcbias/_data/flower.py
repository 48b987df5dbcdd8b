"""Points on a flower-shaped curve, after Rahaman et al. (2019), to study the spectral bias.

The label is the sign of a sinusoid along the curve. Its frequency rises from one end to the other,
so one dataset holds every frequency.
"""

import numpy as np

from pcbias._data.dataset import Dataset

PETALS = 4
LOWEST, HIGHEST = 2, 24  # Cycles per turn.


def positions(count: int) -> np.ndarray:
    """Evenly along the curve, in turns. Examples are in this order."""
    return (np.arange(count) + 0.5) / count


def points(z: np.ndarray) -> np.ndarray:
    angle = 2 * np.pi * z
    radius = 1 + 0.5 * np.sin(PETALS * angle)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def frequency(z: np.ndarray) -> np.ndarray:
    return LOWEST + (HIGHEST - LOWEST) * z


def flower() -> Dataset:
    def split(count: int) -> tuple[np.ndarray, np.ndarray]:
        z = positions(count)
        cycles = z * (LOWEST + frequency(z)) / 2
        # Rounded, so that the last bit of a machine's sine doesn't change the data's fingerprint.
        return points(z).round(8)[:, :, None, None], (cycles % 1 < 0.5).astype(np.int64)

    return Dataset("flower", *split(2000), *split(500), ("negative", "positive"))
