"""How much of the order that networks share do some predictors explain?"""

import numpy as np

from pcbias.analysis._stats.interval import UNDEFINED, Interval


def explained(scores: np.ndarray, predictors: np.ndarray) -> Interval:
    """The share of the reliable variance of scores [members, n] that predictors [k, n] explain.

    The reliable variance is the covariance between different members, which their noise leaves
    alone. So is the part of it that a least-squares fit to the predictors keeps.
    """
    members, n = scores.shape
    centred, columns = (each - each.mean(axis=1, keepdims=True) for each in (scores, predictors))
    if members < 2 or n <= len(predictors) + 2:
        return UNDEFINED
    directions, sizes, _ = np.linalg.svd(columns.T, full_matrices=False)
    along = centred @ directions[:, sizes > 1e-9 * max(sizes.max(), 1e-30)]
    whole, kept = centred @ centred.T, along @ along.T

    def share(some: np.ndarray) -> float:
        total, fitted = (
            gram[np.ix_(some, some)].sum() - gram[some, some].sum() for gram in (whole, kept)
        )
        # Any k predictors fit k / (n - 1) of a pattern by chance.
        left = (1 - fitted / total) * (n - 1) / (n - 1 - along.shape[1])
        return 1 - left if total > 0 else np.nan

    return Interval.jackknife(share, np.arange(members))
