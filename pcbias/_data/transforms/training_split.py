"""What a transform is fitted on."""

import functools
from collections.abc import Callable

import numpy as np

from pcbias._data.spectrum import Spectrum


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
        """[n], as the source gives them: before any shuffling or noise."""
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


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
