"""Principal components, in float64."""

from dataclasses import dataclass

import numpy as np

# Whitening and amplification use the centred basis. The dynamics of learning follow the other.
CENTRED, UNCENTRED = "centred", "uncentred"
CHUNK = 2048  # Rows held in float64 at a time.


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The PCs within the numerical rank, largest first. Each one's largest entry is positive."""

    eigenvalues: np.ndarray  # [rank], the mean square of the data along each PC
    directions: np.ndarray  # [rank, q], orthonormal rows

    @property
    def rank(self) -> int:
        return len(self.eigenvalues)


def decompose(x: np.ndarray, basis: str) -> Spectrum:
    """The spectrum of float64 rows [n, q], through the smaller of their two Gram matrices."""
    n, q = x.shape
    mean = x.mean(axis=0) if basis == CENTRED else np.zeros(q)
    if n < q:
        x = x - mean
        gram = x @ x.T
    else:
        gram = np.zeros((q, q))
        for start in range(0, n, CHUNK):
            rows = x[start : start + CHUNK] - mean
            gram += rows.T @ rows
    values, vectors = np.linalg.eigh(gram)
    kept = np.flatnonzero(values > values[-1] * max(n, q) * np.finfo(np.float64).eps)[::-1]
    directions = np.ascontiguousarray(vectors.T[kept])
    if n < q:
        directions = directions @ x
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    largest = np.abs(directions).argmax(axis=1, keepdims=True)
    directions *= np.sign(np.take_along_axis(directions, largest, axis=1))
    return Spectrum(values[kept] / n, directions)
