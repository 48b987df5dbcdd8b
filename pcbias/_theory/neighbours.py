"""Exact nearest neighbours, a tile of distances at a time."""

import numpy as np

_TILE = 2048
_NUDGE = 1e-11  # Of a squared length: far above float64's rounding, and below any real difference.


def nearest(x: np.ndarray, most: int, queries: np.ndarray | None = None) -> np.ndarray:
    """Each query's nearest rows of x, nearest first, as [queries, at most `most`].

    With no queries they are the rows of x, and none is its own neighbour.
    """
    own = queries is None
    queries = x if queries is None else queries
    found = _Nearest(len(queries), min(most, len(x) - own))
    half_norms = 0.5 * np.einsum("nq,nq->n", x, x)
    # Rounding would break ties differently on each machine. A fixed nudge to each row decides them
    # instead. It is random, since files are often in class order, and `RandomState` never changes.
    half_norms += _NUDGE * (half_norms + half_norms.mean()) * np.random.RandomState(0).rand(len(x))
    for top in range(0, len(queries), _TILE):
        rows = slice(top, top + _TILE)
        for left in range(top if own else 0, len(x), _TILE):
            columns = slice(left, left + _TILE)
            products = queries[rows] @ x[columns].T
            if own and left == top:
                np.fill_diagonal(products, -np.inf)
            elif own:  # The tile across the diagonal has the same products.
                found.offer(columns, top, half_norms[rows] - products.T)
            found.offer(rows, left, half_norms[columns] - products)
    return found.in_order()


class _Nearest:
    """The k nearest so far, by any number that rises with a query's distance."""

    def __init__(self, queries: int, k: int) -> None:
        self._distances = np.full((queries, k), np.inf)
        self._indices = np.zeros((queries, k), np.intp)

    def offer(self, queries: slice, first: int, distances: np.ndarray) -> None:
        """Take these queries' distances to the rows from `first` on."""
        k = self._indices.shape[1]
        both = np.hstack([self._distances[queries], distances])
        kept = np.argpartition(both, k - 1, axis=1)[:, :k]
        earlier = np.take_along_axis(self._indices[queries], np.minimum(kept, k - 1), axis=1)
        self._indices[queries] = np.where(kept < k, earlier, first + kept - k)
        self._distances[queries] = np.take_along_axis(both, kept, axis=1)

    def in_order(self) -> np.ndarray:
        order = np.lexsort((self._indices, self._distances))
        return np.take_along_axis(self._indices, order, axis=1)
