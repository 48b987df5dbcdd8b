"""Principal components, in float64."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pcbias._spec.settings import BY_CHANNEL

# Whitening and amplification use the centred basis. The dynamics of learning follow the other.
CENTRED, UNCENTRED = "centred", "uncentred"
_CHUNK = 2**23  # Numbers held in a scratch array at a time.
_NEARLY = 0.9


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The PCs within the numerical rank, largest first. Each one's largest entry is positive."""

    eigenvalues: np.ndarray  # [rank], the mean square of the data along each PC
    directions: np.ndarray  # [rank, q], orthonormal rows

    @property
    def rank(self) -> int:
        return len(self.eigenvalues)


def stored_name(basis: str, standardise: str) -> str:
    """What the store calls a basis. Each rule of standardisation has its own two."""
    return basis if standardise == BY_CHANNEL else f"{basis}-{standardise}"


def effective_pcs(values: np.ndarray) -> float:
    """The participation ratio, from the eigenvalues or a Gram matrix. It is k for k equal PCs."""
    return float((values.trace() if values.ndim == 2 else values.sum()) ** 2 / (values**2).sum())


def is_white(effective: float, n: int, q: int) -> bool:
    """Whether a spectrum is nearly as flat as that of n draws of white noise in q dimensions."""
    return q > 1 and effective >= _NEARLY * q / (1 + (q + 1) / n)


def chunk_rows(x: np.ndarray) -> int:
    return max(1, _CHUNK // x.shape[1])


def log_spaced(last: int, count: int) -> np.ndarray:
    """At most `count` whole numbers from 1 to `last`, evenly spread on a log scale."""
    return np.unique(np.geomspace(1, last, count).round().astype(int))


def decompose(x: np.ndarray, basis: str) -> Spectrum:
    """The spectrum of float64 rows [n, q], through the smaller of their two Gram matrices."""
    n, q = x.shape
    mean = x.mean(axis=0) if basis == CENTRED else np.zeros(q)

    def centred() -> Iterator[np.ndarray]:
        """Pieces along the longer axis, which comes first, so that the data are never copied."""
        size = max(256, _CHUNK // min(n, q))
        for start in range(0, max(n, q), size):
            part = slice(start, start + size)
            yield (x[:, part] - mean[part]).T if n < q else x[part] - mean

    gram = np.zeros((min(n, q),) * 2)
    for piece in centred():
        gram += piece.T @ piece
    values, vectors = np.linalg.eigh(gram)
    kept = np.flatnonzero(values > values[-1] * max(n, q) * np.finfo(np.float64).eps)[::-1]
    directions = np.ascontiguousarray(vectors.T[kept])
    if n < q:
        directions = np.hstack([directions @ piece.T for piece in centred()])
    for row in directions:
        row *= np.sign(row[np.abs(row).argmax()]) / np.linalg.norm(row)
    return Spectrum(values[kept] / n, directions)
