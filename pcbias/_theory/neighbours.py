"""Exact nearest neighbours, with ties that fall the same way on every machine."""

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

_NUDGE = 1e-11  # Of a squared length: far above float64's rounding, and below any real difference.
_WORK = 1e11  # Multiply-adds in one call to the library, which Ctrl-C must wait for.


def tie_breakers(norms: np.ndarray) -> np.ndarray:
    """From the rows' squared lengths, a nudge to add to every squared distance to each row.

    Rounding would break ties differently on each machine, so these decide them instead. They are
    random, since files are often in class order, and `RandomState` never changes.
    """
    return _NUDGE * (norms + norms.mean()) * np.random.RandomState(0).rand(len(norms))


def nearest(x: np.ndarray, most: int, queries: np.ndarray | None = None) -> np.ndarray:
    """Each query's nearest rows of x, nearest first, as [queries, at most `most`].

    With no queries they are the rows of x, and none is its own neighbour.
    """
    threads = min((pool["num_threads"] for pool in threadpool_info()), default=1)
    from sklearn.neighbors import NearestNeighbors  # It is slow to import.

    own = queries is None
    queries = x if queries is None else queries
    nudges = tie_breakers(np.einsum("nq,nq->n", x, x))
    search = NearestNeighbors(n_neighbors=min(most + own, len(x)), algorithm="brute")
    search.fit(np.column_stack([x, np.sqrt(nudges)]))  # The queries are zero in that column.
    parts = np.array_split(queries, int(len(queries) * len(x) * (x.shape[1] + 100) / _WORK) + 1)
    with threadpool_limits(threads):  # The import may bring a pool that knows of no limit.
        padded = (np.pad(part, ((0, 0), (0, 1))) for part in parts)
        found = np.vstack([search.kneighbors(part, return_distance=False) for part in padded])
    if not own:
        return found
    itself = found == np.arange(len(x))[:, None]
    itself[:, -1] |= ~itself.any(axis=1)  # Copies of a row may have crowded it out.
    return found[~itself].reshape(len(x), -1)
