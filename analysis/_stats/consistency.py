"""κ against accuracy, which shows the order of learning apart from its pace.

If networks learn in one order, then at equal accuracy they have the same examples right, however
many steps they took to get there. So conditions are compared by the gap between their curves.
Shapes: M members, T records. docs/reference/statistics.md gives the reasoning.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pcbias._theory.kappa import packed, packed_kappas
from pcbias.analysis._stats.groups import Groups
from pcbias.analysis._stats.interval import UNDEFINED, Interval, critical_t

SLIGHT = 0.02  # A smaller change in κ is called slight.
_MOST_PAIRED = 100  # A larger ensemble is cut into blocks, and its pairs lie within a block.
# As shares of the way from the accuracy of a constant answer to 1:
_HIGHEST = 0.95  # Past this, so few examples are wrong that κ is unstable.
_SHORTEST = 0.04  # A shorter range of accuracy is too little to compare.
Span = tuple[float, float]  # A range of accuracy.


@dataclass(frozen=True, eq=False)
class Curve:
    """One condition's records. The members of a large ensemble are pooled, as in `Groups`."""

    epochs: Sequence[int]
    steps: Sequence[int | None]  # A recorded loop has none.
    member_accuracy: np.ndarray  # [M, T]
    member_kappa: np.ndarray  # [M, T]: a member's mean with the others.
    guess: float  # The accuracy of the best constant answer, where κ says nothing of the order.

    @functools.cached_property
    def accuracy(self) -> np.ndarray:
        return self.member_accuracy.mean(axis=0)

    @functools.cached_property
    def kappa(self) -> list[Interval]:
        means, members = self.member_kappa.mean(axis=0), len(self.member_kappa)
        t = critical_t(members - 1) if members > 2 else math.nan
        halves = t * np.linalg.norm(self._errors[1], axis=0)
        ends = np.maximum(means - halves, -1), np.minimum(means + halves, 1)
        return [Interval(*each) for each in np.stack([means, *ends], axis=1).tolist()]

    @functools.cached_property
    def rising(self) -> np.ndarray:
        """The records that have a κ, and at which the accuracy is higher than ever before."""
        before = np.maximum.accumulate([-math.inf, *self.accuracy[:-1]])
        return np.flatnonzero((self.accuracy > before) & np.isfinite(self.member_kappa).all(axis=0))

    @functools.cached_property
    def span(self) -> Span:
        """The accuracies at which it can be compared."""
        reached = self.accuracy[self.rising] if len(self.rising) else np.zeros(1)
        return max(reached[0], self.guess), min(reached[-1], 1 - (1 - _HIGHEST) * (1 - self.guess))

    @functools.cached_property
    def _errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Each member's part in the error of the mean accuracy and of κ, by the jackknife.

        Their squares sum to the variance. κ is a mean over pairs, so a member counts twice.
        """
        m = len(self.member_kappa)
        scale = math.sqrt((m - 1) / m) if m > 2 else math.nan
        centred = (each - each.mean(axis=0) for each in (self.member_accuracy, self.member_kappa))
        return scale * next(centred) / (m - 1), scale * next(centred) * 2 / max(m - 2, 1)

    @functools.cached_property
    def _knots(self) -> tuple[np.ndarray, ...]:
        arrays = self.accuracy, self.member_kappa.mean(axis=0), *self._errors
        return tuple(array[..., self.rising] for array in arrays)

    def at(self, accuracy: float) -> Interval:
        """κ and the ends of its interval, each along a straight line between two records."""
        if not self.span[0] <= accuracy <= self.span[1]:
            return UNDEFINED
        ends = np.array(self.kappa)[self.rising].T
        return Interval(*(float(np.interp(accuracy, self._knots[0], each)) for each in ends))

    def level(self, span: Span) -> "Level":
        """The mean of κ over a range of accuracy, along straight lines between the records."""
        x, y, x_errors, y_errors = self._knots
        width, rise, length = x[1:] - x[:-1], y[1:] - y[:-1], span[1] - span[0]
        start, stop = ((np.array(span)[:, None] - x[:-1]) / width).clip(0, 1)
        # Each segment's integrals of the weights of its two ends.
        right = (stop**2 - start**2) / (2 * length)
        left = (stop - start) / length - right
        weights, pulls = np.zeros((2, len(x)))
        for ends, share in ((slice(-1), left), (slice(1, None), right)):
            weights[ends] += share * width
            pulls[ends] += share * rise
        # The most that a line can be off if κ bends no more than a parabola over the whole curve.
        bend = ((left + right) * width**2) @ np.abs(rise) / (6 * (x[-1] - x[0]))
        return Level(float(weights @ y), y_errors @ weights - x_errors @ pulls, float(bend))


class Level(NamedTuple):
    value: float
    errors: np.ndarray  # [M], as in `Curve._errors`.
    bend: float  # An allowance for what happens between the records.


def shared_span(*given: Curve | None) -> Span | None:
    """The accuracies that they all reach. None if there are too few."""
    if len(curves := [curve for curve in given if curve]) < len(given):
        return None
    low, high = max(c.span[0] for c in curves), min(c.span[1] for c in curves)
    shortest = _SHORTEST * (1 - max(curve.guess for curve in curves))
    return (float(low), float(high)) if high - low > shortest else None


def middle_accuracy(curves: Iterable[Curve]) -> float | None:
    """An accuracy at which to read many curves: the median of their middles, as a round number."""
    spans = np.array([curve.span for curve in curves if curve.span[0] < curve.span[1]])
    if not len(spans):
        return None
    middle = float(np.sort(spans.mean(axis=1))[(len(spans) - 1) // 2])
    rounded = round(20 * middle) / 20, round(middle, 2), round(middle, 4)
    reached = {each: ((spans[:, 0] <= each) & (each <= spans[:, 1])).sum() for each in rounded}
    return next(each for each, n in reached.items() if n >= 0.9 * max(reached.values()))


Term = tuple[float, Curve, Level]  # A weight, and one of that curve's levels.


def weighted_sum(terms: Iterable[Term]) -> Interval:
    """Conditions are independent. One that is in several terms has the same members in each."""
    value = bend = 0.0
    errors: dict[Curve, np.ndarray] = defaultdict(lambda: np.zeros(()))
    for weight, curve, level in terms:
        value, bend = value + weight * level.value, bend + abs(weight) * level.bend
        errors[curve] = errors[curve] + weight * level.errors
    if not errors:
        return UNDEFINED
    variances, members = np.array([(own @ own, len(own)) for own in errors.values()]).T
    if not (variance := variances.sum()) > 0:  # It is NaN with fewer than three members.
        return Interval(value, value - bend + variance, value + bend + variance)
    degrees = variance**2 / (variances**2 / (members - 1)).sum()  # Welch and Satterthwaite's.
    half = math.hypot(critical_t(degrees) * math.sqrt(variance), bend)
    return Interval(value, value - half, value + half)


def gap(before: Curve | None, after: Curve | None) -> Interval:
    """The mean of κ after minus κ before, over the accuracies that both reach."""
    if not (before and after and (span := shared_span(before, after))):
        return UNDEFINED
    return weighted_sum([(1, after, after.level(span)), (-1, before, before.level(span))])


class Answers:
    """Takes an ensemble's answers a member at a time, and holds only one block of them."""

    def __init__(self, members: int) -> None:
        blocks = np.array_split(range(members), math.ceil(members / _MOST_PAIRED))
        self._sizes = [len(block) for block in blocks]
        self._block: list[tuple[np.ndarray, np.ndarray | None]] = []
        self._done: list[np.ndarray] = []

    def add(self, correct: np.ndarray, seen: np.ndarray | None = None) -> None:
        """A member's answers [T, n], and the examples that it trained on, unless those are all."""
        self._block.append((packed(correct), seen))
        if len(self._block) == self._sizes[len(self._done)]:
            answers, masks = zip(*self._block, strict=True)
            shown = np.ones(correct.shape[1], bool) if seen is None else np.array(masks)
            self._done.append(np.transpose(packed_kappas(np.stack(answers, 1), packed(shown))))
            self._block = []

    def curve(self, epochs: Sequence[int], steps: Sequence[int | None], guess: float) -> Curve:
        means = Groups.of(np.concatenate(self._done)).means  # [M, T, 2]
        # A sum's rounding depends on the layout, which must be that of a curve from the memo.
        accuracy, kappa = (np.ascontiguousarray(means[..., i]) for i in (0, 1))
        return Curve(epochs, steps, accuracy, kappa, guess)
