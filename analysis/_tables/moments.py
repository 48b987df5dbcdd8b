"""Means over members and their errors, in one pass."""

import numpy as np
import pyarrow as pa


class Moments:
    """Welford's running mean and sum of squared deviations, for each example. NaN is no value."""

    def __init__(self, examples: int) -> None:
        self._count, self._mean, self._squares = np.zeros((3, examples))

    def add(self, values: np.ndarray) -> None:
        known = ~np.isnan(values)
        self._count += known
        change = np.where(known, values - self._mean, 0)
        step = change / np.maximum(self._count, 1)
        self._mean += step
        self._squares += change * (change - step)

    @property
    def mean(self) -> np.ndarray:
        return np.where(self._count > 0, self._mean, np.nan)

    @property
    def error(self) -> np.ndarray:
        return np.sqrt(
            self._squares / np.where(self._count > 1, self._count * (self._count - 1), np.nan)
        )

    def columns(self, name: str) -> dict[str, pa.Array]:
        return with_error(name, self.mean, self.error)


def with_error(name: str, values: np.ndarray, errors: np.ndarray) -> dict[str, pa.Array]:
    return {
        key: pa.array(v, mask=np.isnan(v)) for key, v in ((name, values), (f"{name}_se", errors))
    }
