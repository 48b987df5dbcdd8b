"""Comparisons between conditions: what one setting does to LOC, and whose orders agree."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pcbias.analysis._stats.groups import MOST_GROUPS
from pcbias.analysis._stats.interval import Interval, critical_t, fisher
from pcbias.analysis._stats.loc import Estimate, ceiling, rescale
from pcbias.analysis._tables.study import Pair, Study
from pcbias.analysis._tables.summary import SplitSummary, Summary

MOST_CORRELATED = 200  # With more conditions, only those one setting apart are correlated.


@dataclass(frozen=True)
class Change:
    """LOC before and after, at one ensemble size."""

    n_per_side: int
    before: float
    after: float
    size: Interval

    @property
    def sign(self) -> int:
        """The direction, or 0 where the interval doesn't settle it."""
        return 1 if self.size.low > 0 else -1 if self.size.high < 0 else 0


@dataclass(frozen=True)
class Effect:
    pair: Pair
    final: Change | None
    fastest: Change | None
    matched: Change | None
    matched_accuracy: float | None


@dataclass(frozen=True)
class Correlation:
    """Between two conditions' mean accessibility on the training split."""

    a: str
    b: str
    r: Interval
    ceiling: float | None  # What r would be if both learned in one order, given their noise.


def effects(study: Study, summaries: dict[str, Summary]) -> list[Effect]:
    found = []
    for pair in study.pairs:
        if pair.baseline in summaries and pair.condition in summaries:
            a, b = summaries[pair.baseline].train, summaries[pair.condition].train
            accuracy = shared_accuracy(a, b)
            matched = None
            if accuracy is not None:
                matched = change(at_accuracy(a, accuracy), at_accuracy(b, accuracy))
            final, fastest = change(a.loc, b.loc), change(a.fastest, b.fastest)
            found.append(Effect(pair, final, fastest, matched, accuracy))
    return found


def change(before: Estimate, after: Estimate) -> Change | None:
    """The ensembles are independent, so the half-widths of their intervals add in quadrature."""
    side = min(before.n_per_side, after.n_per_side)
    if before.r is None or after.r is None:
        return None
    a, b = rescale(before, side).interval, rescale(after, side).interval
    size = b.value - a.value
    low = size - math.hypot(b.value - b.low, a.high - a.value)
    high = size + math.hypot(b.high - b.value, a.value - a.low)
    return Change(side, a.value, b.value, Interval(size, low, high))


def shared_accuracy(a: SplitSummary, b: SplitSummary) -> float | None:
    """The highest accuracy that both pass through. None if one starts above the other's best."""
    curves = [s.accuracy[list(s.so_far)] for s in (a, b)]
    highest = float(min(curve.max() for curve in curves))
    return highest if all(curve[0] <= highest for curve in curves) else None


def at_accuracy(summary: SplitSummary, accuracy: float) -> Estimate:
    """LOC so far when the mean accuracy first reaches a level, interpolated between epochs."""
    curve, estimates = summary.accuracy[list(summary.so_far)], list(summary.so_far.values())
    i = int(np.argmax(curve >= accuracy))
    if i == 0 or curve[i] == accuracy:
        return estimates[i]
    weight = float((accuracy - curve[i - 1]) / (curve[i] - curve[i - 1]))
    a, b = estimates[i - 1 : i + 1]
    r, low, high = (
        None if x is None or y is None else x + weight * (y - x)
        for x, y in ((a.r, b.r), (a.low, b.low), (a.high, b.high))
    )
    return Estimate(a.n_per_side, r, low, high, a.note or b.note)


def correlations(
    study: Study, summaries: dict[str, Summary], scores: Callable[[str], np.ndarray]
) -> list[Correlation]:
    """Intervals come from a jackknife over each side's networks or groups, read with `scores`."""
    ids = [id for id in study.conditions if id in summaries]
    if len(ids) <= MOST_CORRELATED:
        wanted = list(itertools.combinations(ids, 2))
    else:
        steps = ((pair.baseline, pair.condition) for pair in study.pairs)
        wanted = list(dict.fromkeys((a, b) for a, b in steps if a in summaries and b in summaries))
    # Conditions that share their networks would agree on those networks' noise too.
    seeds = {id: study.conditions[id].seeded_by for id in ids}
    wanted = [(a, b) for a, b in wanted if seeds[a] != seeds[b]]
    partners = defaultdict(list)
    for a, b in wanted:
        partners[a].append(b)
        partners[b].append(a)

    units = {id: _unit(summaries[id].accessibility) for id in partners}
    variance: dict[tuple[str, str], float] = {}
    for id, others in partners.items():
        each = scores(id)
        left_out = _unit(each.sum(axis=0) - each)  # [members, n]
        z = fisher(left_out @ np.stack([units[other] for other in others], axis=1))
        for other, value in zip(others, (len(each) - 1) * z.var(axis=0), strict=True):
            variance[id, other] = value

    found = []
    for a, b in wanted:
        r, spread = float(units[a] @ units[b]), math.sqrt(variance[a, b] + variance[b, a])
        fewest = min(len(summaries[a].members), len(summaries[b].members))
        low = high = math.nan
        if not math.isnan(r + spread) and fewest >= 3:
            z, half = fisher(np.array(r)), critical_t(min(fewest, MOST_GROUPS) - 1) * spread
            low, high = math.tanh(z - half), math.tanh(z + half)
        most = ceiling(summaries[a].reliability, summaries[b].reliability)
        found.append(Correlation(a, b, Interval(r, low, high), most))
    return found


def _unit(scores: np.ndarray) -> np.ndarray:
    """Centred and of length one along the last axis, or NaN where the scores are all tied."""
    centred = scores - scores.mean(axis=-1, keepdims=True)
    length = np.linalg.norm(centred, axis=-1, keepdims=True)
    return centred / np.where(length > 1e-9, length, np.nan)
