"""Exact nearest neighbours, with ties that fall the same way on every machine."""

import numpy as np

_NUDGE = 1e-11  # Of a squared length: far above float64's rounding, and below any real difference.
_DISTANCES = 2**22  # The most that are held at once.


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
    x = np.asarray(x, np.float64)
    own, asked = queries is None, x if queries is None else np.asarray(queries, np.float64)
    norms = np.einsum("nq,nq->n", x, x)
    halves = (norms + tie_breakers(norms)) / 2
    most, at_once = min(most, len(x) - own), max(64, _DISTANCES // len(x))
    found = np.empty((len(asked), most), np.intp)
    for first in range(0, len(asked), at_once):
        # Half the squared distances, less the query's own squared length, which changes no order.
        distances = asked[first : first + at_once] @ x.T
        np.subtract(halves, distances, out=distances)
        if own:
            np.fill_diagonal(distances[:, first:], np.inf)
        near = np.argpartition(distances, most - 1, axis=1)[:, :most]
        order = np.take_along_axis(distances, near, axis=1).argsort(axis=1)
        found[first : first + at_once] = np.take_along_axis(near, order, axis=1)
    return found
