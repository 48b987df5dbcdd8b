"""Principal components, in float64."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pcbias._conditions.condition import BY_CHANNEL

# Whitening and amplification use the centred basis. The dynamics of learning follow the other.
CENTRED, UNCENTRED = "centred", "uncentred"
_CHUNK = 2**23  # Numbers held in a scratch array at a time.
_NEARLY = 0.9  # Data with this share of white noise's effective PCs count as white.


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The PCs within the numerical rank, largest first. Each one's largest entry is positive."""

    eigenvalues: np.ndarray  # [rank], the mean square of the data along each PC
    directions: np.ndarray  # [rank, q], orthonormal rows

    @property
    def rank(self) -> int:
        return len(self.eigenvalues)

    @property
    def variances(self) -> np.ndarray:
        """The variance of each input [q]."""
        return np.einsum("k,kq,kq->q", self.eigenvalues, self.directions, self.directions)

    def along(self, variances: np.ndarray) -> np.ndarray:
        """What uncorrelated inputs with these variances [q] would have along each PC."""
        return np.einsum("q,kq,kq->k", variances, self.directions, self.directions)


def stored_name(basis: str, standardise: str) -> str:
    """What the store calls a basis. Each rule of standardisation has its own two."""
    return basis if standardise == BY_CHANNEL else f"{basis}-{standardise}"


def effective_pcs(values: np.ndarray) -> float:
    """The participation ratio, from the eigenvalues or a Gram matrix. It is k for k equal PCs."""
    return float((values.trace() if values.ndim == 2 else values.sum()) ** 2 / (values**2).sum())


def white_pcs(n: int, q: int) -> float:
    """The `effective_pcs` of n draws of white noise in q dimensions."""
    return q / (1 + (q + 1) / n)


def is_white(effective: float, n: int, q: int) -> bool:
    return q > 1 and effective >= _NEARLY * white_pcs(n, q)


def sample_rows(n: int, most: int) -> np.ndarray:
    """The same rows each time, in order. Only `RandomState` keeps its stream in every numpy."""
    return np.sort(np.random.RandomState(0).permutation(n)[:most])


def chunk_rows(x: np.ndarray) -> int:
    return max(1, _CHUNK // x.shape[1])


def log_spaced(last: int, count: int) -> np.ndarray:
    """At most `count` whole numbers from 1 to `last`, evenly spread on a log scale."""
    return np.unique(np.geomspace(1, last, count).round().astype(int))


def decompose(x: np.ndarray, basis: str) -> Spectrum:
    """The spectrum of float64 rows [n, q]."""
    return Gram(x).spectrum(basis)


class Gram:
    """The smaller of the two Gram matrices of centred rows. It gives the spectrum in each basis."""

    def __init__(self, x: np.ndarray) -> None:
        self._x, self._mean, self._wide = x, x.mean(axis=0), len(x) < x.shape[1]
        self._centred = np.zeros((min(x.shape),) * 2)
        for piece in self._pieces(self._mean):
            self._centred += piece.T @ piece

    def spectrum(self, basis: str) -> Spectrum:
        x, centred = self._x, basis == CENTRED
        values, vectors = np.linalg.eigh(self._centred if centred else self._uncentred())
        kept = np.flatnonzero(values > values[-1] * max(x.shape) * np.finfo(np.float64).eps)[::-1]
        directions = np.ascontiguousarray(vectors.T[kept])
        if self._wide:
            pieces = self._pieces(self._mean * centred)
            directions = np.hstack([directions @ piece.T for piece in pieces])
        for row in directions:
            row *= np.sign(row[np.abs(row).argmax()]) / np.linalg.norm(row)
        return Spectrum(values[kept] / len(x), directions)

    def _uncentred(self) -> np.ndarray:
        """The mean is added back, since taking it out of an uncentred matrix would lose digits."""
        x, mean = self._x, self._mean
        if not self._wide:
            return self._centred + len(x) * np.outer(mean, mean)
        along = x @ mean
        return self._centred + along[:, None] + (along - mean @ mean)

    def _pieces(self, origin: np.ndarray) -> Iterator[np.ndarray]:
        """Along the longer axis, which comes first, so that the data are never copied."""
        x = self._x
        size = max(256, _CHUNK // min(x.shape))
        for start in range(0, max(x.shape), size):
            part = slice(start, start + size)
            yield (x[:, part] - origin[part]).T if self._wide else x[part] - origin
