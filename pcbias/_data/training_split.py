"""What a transform or a sampler is fitted on, and the rescaling that built-in transforms return."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pcbias._data.spectrum import Spectrum

_FEW_ROWS = 256  # Up to this many don't repay the merging of two products into one.


class TrainingSplit:
    """The standardised training examples, and their principal components (PCs).

    Arrays are read-only, and each is computed when it is first asked for. With q values in an
    example, the PCs are of `x.reshape(n, q)`.
    """

    def __init__(
        self,
        x: Callable[[], np.ndarray],
        labels: np.ndarray,
        mean: Callable[[], np.ndarray],
        spectrum: Callable[[], Spectrum],
        unit_variance: bool = False,
    ) -> None:
        self._x, self._labels, self._mean, self._spectrum = x, labels, mean, spectrum
        self._unit_variance = unit_variance

    @functools.cached_property
    def x(self) -> np.ndarray:
        """[n, channels, height, width] for images, or else [n, features], in float64."""
        return _read_only(self._x())

    @property
    def labels(self) -> np.ndarray:
        """[n]. A transform gets them before any shuffling or noise, and a sampler after."""
        return _read_only(self._labels)

    @functools.cached_property
    def mean(self) -> np.ndarray:
        """[q]"""
        return _read_only(self._mean())

    @property
    def eigenvalues(self) -> np.ndarray:
        """[rank], the variance along each PC, largest first."""
        return _read_only(self._spectrum().eigenvalues)

    @property
    def directions(self) -> np.ndarray:
        """[rank, q], the PCs as orthonormal rows."""
        return _read_only(self._spectrum().directions)


def units_along_pcs(train: TrainingSplit) -> np.ndarray:
    """For each PC, the variance of the inputs that it is made of [rank]."""
    spectrum = train._spectrum()
    return np.ones(spectrum.rank) if train._unit_variance else spectrum.along(spectrum.variances)


@dataclass(frozen=True, eq=False)
class Rescaling:
    """A map that multiplies each PC by a gain. Its output's spectrum needs no decomposition."""

    train: TrainingSplit
    gains: Callable[[np.ndarray], np.ndarray]  # From the eigenvalues, for each PC that is kept.
    # Whether the output is made of those PCs alone, and so is centred. If not, they are scaled
    # about the mean, and the rest of an example is left as it is.
    projects: bool
    mean_left: float = 0.0  # The share of the mean that is put back after such a projection.

    def __call__(self, x: np.ndarray) -> np.ndarray:
        rows = x.reshape(len(x), -1)
        centred = rows - self.train.mean
        if len(rows) > _FEW_ROWS and self._merged is not None:
            scaled = centred @ self._merged
        else:
            directions, factors = self._factors
            scaled = (centred @ directions.T * factors) @ directions
        scaled += self.mean_left * self.train.mean if self.projects else rows
        return scaled.reshape(x.shape)

    def rescaled(self, spectrum: Spectrum) -> Spectrum:
        gains = self.gains(spectrum.eigenvalues)
        kept = slice(len(gains))
        return Spectrum(spectrum.eigenvalues[kept] * gains**2, spectrum.directions[kept])

    @functools.cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        """The PCs that make the output, or are added to the input, and the factor on each."""
        gains = self.gains(self.train.eigenvalues)
        if self.projects:
            return self.train.directions[: len(gains)], gains
        changed = np.flatnonzero(gains - 1)
        return self.train.directions[changed], gains[changed] - 1

    @functools.cached_property
    def _merged(self) -> np.ndarray | None:
        """With many examples, one product a row is cheaper than two."""
        directions, factors = self._factors
        if self.projects and len(self.train.labels) > 2 * directions.shape[1]:
            root = directions.T * np.sqrt(factors)  # BLAS does half of a symmetric product.
            return root @ root.T
        return None


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
