"""95% intervals over members, for any statistic of one or more ensembles."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, stdtrit

from pcbias._base.errors import InputError
from pcbias.analysis._stats.groups import MOST_GROUPS

TIED = "the scores are all tied"


class Interval(NamedTuple):
    """A value and its 95% interval over members. What is undefined is NaN.

    Its constructors take arrays whose first axis is the member.
    """

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return format(self)

    def __format__(self, sign: str) -> str:
        """Such as `0.861 [0.842, 0.880]`. The format `+` shows signs, and `.2f` sets the digits."""
        if math.isnan(self.value):
            return "n/a"
        largest = max(abs(number) for number in self if not math.isnan(number))
        form = sign + (".3f" if 0.01 <= largest < 100 else ".2g") if sign in ("", "+") else sign
        bounds = f" [{self.low:{form}}, {self.high:{form}}]" if self.low < self.high else ""
        return f"{self.value:{form}}{bounds}"

    @classmethod
    def exact(cls, value: float) -> "Interval":
        """A value that doesn't depend on the networks, and so has no error."""
        return cls(float(value), float(value), float(value))

    @classmethod
    def mean(cls, values: ArrayLike) -> "Interval":
        """Student's interval for the mean of one number for each member."""
        values = _one_each(values)
        value, half = float(values.mean()), float(half_width(values[:, None])[0])
        return cls(value, value - half, value + half)

    @classmethod
    def median(cls, values: ArrayLike) -> "Interval":
        """The median, with the interval from the order statistics, which needs six members."""
        ordered = np.sort(_one_each(values))
        n = len(ordered)
        outside = int((bdtr(np.arange(n), n, 0.5) <= 0.025).sum()) - 1
        ends = (ordered[outside], ordered[n - 1 - outside]) if outside >= 0 else (math.nan,) * 2
        return cls(float(np.median(ordered)), *map(float, ends))

    @classmethod
    def difference(cls, a: ArrayLike, b: ArrayLike) -> "Interval":
        """The mean of `a` minus that of `b`, for two independent ensembles."""
        return cls.jackknife(lambda a, b: a.mean() - b.mean(), a, b)

    @classmethod
    def trend(cls, x: ArrayLike, ensembles: Sequence[ArrayLike]) -> "Interval":
        """The least-squares slope of independent ensembles' means against x."""
        return cls.jackknife(lambda *each: slope(x, np.array([e.mean() for e in each])), *ensembles)

    @classmethod
    def correlation(cls, statistic: Callable[..., float], *ensembles: ArrayLike) -> "Interval":
        """A jackknife on Fisher's scale, which keeps the interval within ±1."""
        return cls(*map(math.tanh, cls.jackknife(lambda *e: fisher(statistic(*e)), *ensembles)))

    @classmethod
    def jackknife(cls, statistic: Callable[..., Any], *ensembles: ArrayLike) -> "Interval":
        """Any statistic of independent ensembles, by leaving out one member at a time.

        For a difference of means this is Welch's error, with the smaller ensemble's degrees of
        freedom. A large ensemble leaves out a group of members at a time.
        """
        arrays = [np.asarray(ensemble) for ensemble in ensembles]
        fewest = min(map(len, arrays))
        with np.errstate(all="ignore"):
            value, variance = float(statistic(*arrays)), 0.0
            if fewest < 3:
                return cls(value, math.nan, math.nan)
            for i, ensemble in enumerate(arrays):
                groups = np.array_split(range(len(ensemble)), min(len(ensemble), MOST_GROUPS))
                rests = (np.delete(ensemble, group, axis=0) for group in groups)
                values = [statistic(*arrays[:i], rest, *arrays[i + 1 :]) for rest in rests]
                variance += (len(values) - 1) * float(np.var(values))
        half = critical_t(min(fewest, MOST_GROUPS) - 1) * math.sqrt(variance)
        return cls(value, value - half, value + half)


UNDEFINED = Interval.exact(math.nan)


@dataclass(frozen=True)
class Estimate:
    """A correlation between two ensembles of `n_per_side` networks, with a 95% interval.

    It is an `Interval` as a table's row holds one: what is undefined is None, and `note` says why.
    All arithmetic and formatting is done on its `interval`.
    """

    n_per_side: int
    r: float | None = None
    low: float | None = None
    high: float | None = None
    note: str | None = None

    @classmethod
    def of(cls, n_per_side: int, found: Interval, note: str | None = None) -> "Estimate":
        r, low, high = _as_optional(found)
        return cls(n_per_side, r, low, high, note)

    @property
    def interval(self) -> Interval:
        return of_optional(self.r, self.low, self.high)


def of_optional(value: float | None, low: float | None, high: float | None) -> Interval:
    return Interval(*(math.nan if number is None else number for number in (value, low, high)))


def _as_optional(found: Interval) -> list[float | None]:
    return [float(number) if math.isfinite(number) else None for number in found]


def as_columns(name: str, found: Interval) -> dict[str, float | None]:
    """`NAME`, `NAME_low` and `NAME_high`, as tables hold an interval."""
    return dict(zip((name, f"{name}_low", f"{name}_high"), _as_optional(found), strict=True))


def in_words(row: Mapping[str, Any], name: str, sign: str = "") -> str:
    """The interval in a table's row, or why there is none if the row has a note."""
    if row[name] is None and (note := row.get(f"{name}_note")):
        return "all tied" if note == TIED else "too few"
    return format(of_optional(row[name], row.get(f"{name}_low"), row.get(f"{name}_high")), sign)


def independent_sum(terms: Iterable[tuple[float, Interval]]) -> Interval:
    """A weighted sum of independent estimates. The distances to their ends add in quadrature."""
    scaled = np.array(
        [np.multiply(w, each if w > 0 else each[:1] + each[:0:-1]) for w, each in terms]
    )
    if not len(scaled):
        return UNDEFINED
    value, (below, above) = (
        scaled[:, 0].sum(),
        np.linalg.norm(scaled[:, 1:] - scaled[:, :1], axis=0),
    )
    return Interval(float(value), float(value - below), float(value + above))


def critical_t(degrees: float) -> float:
    return float(stdtrit(degrees, 0.975))


def _one_each(values: ArrayLike) -> np.ndarray:
    """Several numbers of one member aren't independent, and would make the interval too narrow."""
    array = np.asarray(values, dtype=np.float64)
    if array.ndim == 0 or array.size != len(array) or not array.size:
        raise InputError(
            f"An interval needs one number for each member, and these have shape {array.shape}. "
            "Reduce the other axes first, as with values.mean(axis=1)."
        )
    return array.ravel()


def half_width(values: np.ndarray) -> np.ndarray:
    """Half the width of the interval of each column's mean."""
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    return critical_t(len(values) - 1) * values.std(axis=0, ddof=1) / np.sqrt(len(values))


def slope(x: ArrayLike, y: np.ndarray) -> np.ndarray:
    """The least-squares slope against x, along the last axis of y."""
    centred = np.asarray(x) - np.asarray(x).mean()
    return y @ centred / (centred @ centred)


def pearson(a: np.ndarray, b: np.ndarray) -> float:
    """Pearson's r, or NaN if either array is constant."""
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


def gain_from_stopping(accuracy: np.ndarray) -> float:
    """The best epoch's accuracy minus the last's, from curves [members, epochs].

    Each member's best epoch is chosen from the other members' curves. Choosing from its own curve
    would show a gain on pure noise.
    """
    best = (accuracy.sum(axis=0) - accuracy).argmax(axis=1)
    return float((accuracy[np.arange(len(accuracy)), best] - accuracy[:, -1]).mean())
