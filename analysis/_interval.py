"""95% intervals over members, for any statistic of one or more ensembles."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr

from pcbias.analysis._loc import critical_t


class Interval(NamedTuple):
    """What is undefined is NaN."""

    value: float
    low: float
    high: float

    @classmethod
    def exact(cls, value: float) -> "Interval":
        return cls(float(value), float(value), float(value))


UNDEFINED = Interval.exact(math.nan)


def jackknife(statistic: Callable[..., Any], *ensembles: np.ndarray) -> Interval:
    """Each ensemble is independent of the rest, and has its members along the first axis.

    For a difference of means this is Welch's error, with the smaller ensemble's degrees of freedom.
    """
    fewest = min(map(len, ensembles))
    with np.errstate(all="ignore"):
        value, variance = float(statistic(*ensembles)), 0.0
        if fewest < 3:
            return Interval(value, math.nan, math.nan)
        for i, ensemble in enumerate(ensembles):
            rests = (np.delete(ensemble, m, axis=0) for m in range(len(ensemble)))
            values = [statistic(*ensembles[:i], rest, *ensembles[i + 1 :]) for rest in rests]
            variance += (len(values) - 1) * float(np.var(values))
    reach = critical_t(fewest - 1) * math.sqrt(variance)
    return Interval(value, value - reach, value + reach)


def mean(values: np.ndarray) -> Interval:
    """Of one number for each member."""
    value, arm = float(values.mean()), float(reach(values[:, None])[0])
    return Interval(value, value - arm, value + arm)


def median(values: np.ndarray) -> Interval:
    """With the interval from the order statistics, which needs six members."""
    ordered, n = np.sort(values), len(values)
    outside = int((bdtr(np.arange(n), n, 0.5) <= 0.025).sum()) - 1
    ends = (ordered[outside], ordered[n - 1 - outside]) if outside >= 0 else (math.nan, math.nan)
    return Interval(float(np.median(values)), *map(float, ends))


def reach(values: np.ndarray) -> np.ndarray:
    """Half the width of the interval of each column's mean."""
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    return critical_t(len(values) - 1) * values.std(axis=0, ddof=1) / np.sqrt(len(values))


def difference(a: np.ndarray, b: np.ndarray) -> Interval:
    """The mean of `a` less that of `b`, for two independent ensembles."""
    return jackknife(lambda a, b: a.mean() - b.mean(), a, b)


def trend(x: Sequence[float] | np.ndarray, ensembles: Sequence[np.ndarray]) -> Interval:
    """The least-squares slope of the ensembles' means against x."""
    return jackknife(lambda *each: slope(x, np.array([e.mean() for e in each])), *ensembles)


def slope(x: Sequence[float] | np.ndarray, y: np.ndarray) -> np.ndarray:
    """Along the last axis of y."""
    centred = np.asarray(x) - np.mean(x)
    return y @ centred / (centred @ centred)


def pearson(a: np.ndarray, b: np.ndarray) -> float:
    """NaN if either side is all tied."""
    if len(a) < 3 or not (np.ptp(a) > 1e-12 and np.ptp(b) > 1e-12):
        return math.nan
    return float(np.corrcoef(a, b)[0, 1])


def ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank, and so do values that differ only by rounding."""
    _, groups, sizes = np.unique(values.round(12), return_inverse=True, return_counts=True)
    return (sizes.cumsum() - (sizes - 1) / 2)[groups]


def fisher(r: float | np.ndarray) -> np.ndarray:
    """Fisher's transform, kept finite at ±1."""
    return np.arctanh(np.clip(r, -1 + 1e-12, 1 - 1e-12))


def correlation(statistic: Callable[..., float], *ensembles: np.ndarray) -> Interval:
    """A jackknife on Fisher's scale, which keeps the interval within ±1."""
    found = jackknife(lambda *e: fisher(statistic(*e)), *ensembles)
    return Interval(*map(math.tanh, found))


def gain_from_stopping(accuracy: np.ndarray) -> float:
    """The best epoch's accuracy less the last's, from curves [members, epochs].

    The other members choose each one's best epoch. Its own would show a gain on pure noise.
    """
    best = (accuracy.sum(axis=0) - accuracy).argmax(axis=1)
    return float((accuracy[np.arange(len(accuracy)), best] - accuracy[:, -1]).mean())
