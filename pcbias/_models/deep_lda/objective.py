"""The Deep LDA loss, within-class scatter over between-class scatter, and its gradient.

    ℒ(w) = wᵀS_w w / wᵀS_b w        ∇ℒ = 2 (S_w w - ℒ S_b w) / wᵀS_b w

Where the denominator vanishes the loss is undefined, and comes back as NaN for the caller to name.
"""

from dataclasses import dataclass

import numpy as np

_VANISHING = 1e-20  # Of the between-class scatter over the within: rounding error, squared.
_RIDGE = 0.1


@dataclass(frozen=True, eq=False)
class Scatter:
    """S_w, and a factor F with S_b = F Fᵀ. Each is one matrix, or one for each member."""

    within: np.ndarray  # [d, d] or [M, d, d]
    factor: np.ndarray  # [d, r] or [M, d, r]

    @classmethod
    def of_examples(cls, x: np.ndarray, y: np.ndarray) -> "Scatter":
        """Both are means over the examples, so they add up to the covariance."""
        _, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
        means = np.eye(len(counts))[labels].T @ x / counts[:, None]
        residuals = x - means[labels]
        factor = (means - x.mean(axis=0)).T * np.sqrt(counts / len(x))
        return cls(residuals.T @ residuals / len(x), factor)

    @classmethod
    def random(cls, features: int, streams: list[np.random.Generator]) -> "Scatter":
        """For each member, two matrices G Gᵀ / d + 0.1 I with a standard normal G."""
        g = np.stack([rng.standard_normal((2, features, features)) for rng in streams], axis=1)
        within, between = g @ g.mT / features + _RIDGE * np.eye(features)
        return cls(within, np.linalg.cholesky(between))

    def member(self, row: int) -> "Scatter":
        return self if self.within.ndim == 2 else Scatter(self.within[row], self.factor[row])

    def quotient(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss [M] and its gradient [M, d]."""
        spread, apart = _times(w, self.within), _times(w, self.factor)
        loss, between = _ratio(np.vecdot(w, spread), np.vecdot(apart, apart))
        pull = _times(apart, self.factor.mT)
        return loss, 2 * (spread - loss[:, None] * pull) / between[:, None]


def score_quotient(scores: np.ndarray, onehot: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same loss [M] from a batch's scores [M, B] and labels [M, B, K], and its gradient.

    A class that the batch lacks has no weight in either scatter.
    """
    sums, counts = (scores[:, None] @ onehot)[:, 0], onehot.sum(axis=1)
    own = (onehot @ (sums / np.maximum(counts, 1))[:, :, None])[:, :, 0]
    spread, apart = scores - own, own - scores.mean(axis=1, keepdims=True)
    loss, between = _ratio(np.vecdot(spread, spread), np.vecdot(apart, apart))
    return loss, 2 * (spread - loss[:, None] * apart) / between[:, None]


def _ratio(within: np.ndarray, between: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    between = np.where(between > _VANISHING * np.abs(within), between, np.nan)
    return np.maximum(within, 0) / between, between


def _times(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return rows @ matrix if matrix.ndim == 2 else (rows[:, None] @ matrix)[:, 0]
