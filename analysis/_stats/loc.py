"""Learning Order Constancy: how well two disjoint ensembles agree on each example's accessibility.

The networks are the random thing, and the examples are fixed. Everything follows from the
covariance over examples of each pair of networks, so resampling networks costs almost nothing.
A "side" is one of the two ensembles. docs/reference/statistics.md gives the reasoning.
"""

import dataclasses
import functools
import hashlib
import itertools
import math
import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pcbias._base.errors import InputError
from pcbias.analysis._stats.groups import Groups
from pcbias.analysis._stats.interval import TIED, Estimate, Interval, critical_t, independent_sum

FASTEST_SHARE = 0.2
PAPERS_SIDE = 10  # Words and verdicts take LOC at this size, whatever the ensemble's is.
_DIVISIONS = 200  # Random divisions of the networks into two sides.
_CHOICES = 60  # Random choices of the networks that pick the fastest examples.
_CHUNK = 2**24  # The most scores that are processed at once, which bounds the memory.
_MOST_TIED = 0.1  # If a larger share of divisions is undefined, the rest are a biased sample.
_BEYOND_CHANCE = 20  # Networks that differ on this many examples don't coincide by chance.


def loc_between_halves(accessibility: ArrayLike) -> Estimate:
    """LOC from scores [networks, examples]: Pearson's r between two halves' mean scores.

    It is averaged over many divisions of the networks, and none puts a network on both sides.
    Copies of a network count once, with a warning.
    """
    return loc_of(Groups.of(_independent(_checked(accessibility))))


def fastest_loc(accessibility: ArrayLike) -> Estimate:
    """LOC on the 20% of examples learned fastest, from scores [networks, examples].

    A third of the networks is on each side, and the rest choose the examples. Choosing with the
    networks that are then compared would give a negative correlation on pure noise.
    """
    return fastest_of(Groups.of(_independent(_checked(accessibility))))


def loc_of(groups: Groups) -> Estimate:
    side = len(groups.sums) // 2
    if side == 0:
        return Estimate(0, note="it needs 2 networks")
    covariance = _covariance(groups.means)
    found = _estimate(_correlations(covariance, side, _DIVISIONS), covariance, side)
    return rescale(dataclasses.replace(found, n_per_side=side * groups.size), groups.members // 2)


def fastest_of(groups: Groups) -> Estimate:
    found = _fastest(groups.means)
    in_networks = dataclasses.replace(found, n_per_side=found.n_per_side * groups.size)
    return rescale(in_networks, groups.members // 3)


def _fastest(scores: np.ndarray) -> Estimate:
    if (unseen := np.isnan(scores).all(axis=0)).any():
        scores = scores[:, ~unseen]
    networks, examples = scores.shape
    side, size = networks // 3, round(FASTEST_SHARE * examples)
    if side == 0 or size < 3:
        return Estimate(side, note="it needs 3 networks and 13 examples")
    # Accessibility has many ties. They are broken at random, since files are often in class order.
    seen = ~np.isnan(scores)
    tie_break = np.random.default_rng(0).random(examples) * 1e-9 * np.ptp(scores[seen])
    orders, by_example = _rotations(networks), np.ascontiguousarray(scores.T)
    compared, choosing = orders[:, : 2 * side], np.argsort(orders, axis=1) >= 2 * side
    parts = []
    for some in np.array_split(choosing, math.ceil(len(orders) * scores.size / _CHUNK)):
        totals = some @ np.nan_to_num(scores)
        if not seen.all():
            totals /= np.maximum(some @ seen.astype(float), 1)
        chosen = np.argpartition(totals + tie_break, -size, axis=1)[:, -size:]
        parts.append(_covariance(by_example[chosen].mT))
    rows, columns = compared[:, :, None], compared[:, None, :]
    covariances = np.concatenate(parts)[np.arange(len(orders))[:, None, None], rows, columns]
    correlations = _correlations(covariances, side, 8)  # [choices, divisions]

    places = (rows * networks + columns).ravel()
    total, count = (
        np.bincount(places, weights, networks**2).reshape(networks, networks)
        for weights in (covariances.ravel(), None)
    )
    if not count.all():
        return _estimate(correlations, None, side)
    # The pooled covariances carry the noise of the networks compared. What they leave unexplained
    # is the noise of choosing, and an average over sets of k choosers keeps at most k/M of that.
    pooled = total / count
    residuals = np.nan_to_num(correlations - _correlations(pooled[rows, columns], side, 8))
    from_choosing = residuals.mean(axis=1).var() * (networks - 2 * side) / networks
    return _estimate(correlations, pooled, side, from_choosing)


def networks_needed(r: float, n_per_side: int, target: float) -> int | None:
    """Networks a side for LOC to reach `target`, by Spearman-Brown. None if r isn't positive."""
    if not 0 < target < 1:
        raise InputError(f"target must be between 0 and 1, not {target!r}.")
    if r <= 0:
        return None
    return max(1, math.ceil(n_per_side * target * (1 - r) / (r * (1 - target)) - 1e-9))


def _spearman_brown(r: float, factor: float) -> float:
    """A correlation between ensembles, if each had `factor` times as many networks."""
    return float(np.maximum(-1, factor * r / np.maximum(1 + (factor - 1) * r, 1e-9)))


def rescale(estimate: Estimate, side: int) -> Estimate:
    """What an estimate would be with another number of networks in each half."""
    if side == estimate.n_per_side or estimate.r is None:
        return dataclasses.replace(estimate, n_per_side=side)
    scaled = (_spearman_brown(r, side / estimate.n_per_side) for r in estimate.interval)
    return Estimate.of(side, Interval(*scaled), estimate.note)


@dataclass(frozen=True)
class Change:
    """LOC before and after, at one ensemble size."""

    n_per_side: int
    before: float
    after: float
    size: Interval

    @property
    def sign(self) -> int:
        """The direction, or 0 if the interval includes zero."""
        return 1 if self.size.low > 0 else -1 if self.size.high < 0 else 0


def change(before: Estimate, after: Estimate, side: int | None = None) -> Change | None:
    """With `side` networks in each half, or else with as many as the smaller ensemble has."""
    side = side or min(before.n_per_side, after.n_per_side)
    if before.r is None or after.r is None:
        return None
    a, b = rescale(before, side).interval, rescale(after, side).interval
    return Change(side, a.value, b.value, independent_sum([(1, b), (-1, a)]))


def reliability(loc: Estimate, members: int) -> float:
    """The LOC of two whole ensembles: the share of their mean's variance that isn't noise."""
    if loc.r is None or loc.r <= 0:  # The noise is then too great to be measured.
        return math.nan
    return _spearman_brown(loc.r, members / loc.n_per_side)


def ceiling(*reliabilities: float) -> float | None:
    """The correlation that these ensembles would show if they learned in the same order."""
    found = math.sqrt(math.prod(reliabilities))
    return None if math.isnan(found) else found


def _checked(accessibility: ArrayLike) -> np.ndarray:
    scores = np.asarray(accessibility, dtype=np.float64)
    if scores.ndim != 2 or not scores.size or not np.isfinite(scores).all():
        raise InputError("Accessibility must be finite, with shape [networks, examples].")
    return scores


def _independent(scores: np.ndarray) -> np.ndarray:
    """Drops copies of a network, which would agree with it even on pure noise.

    Equal scores count as copies only if the distinct networks differ on many examples. Otherwise
    they could be equal by chance.
    """
    distinct = list({hashlib.sha256(row.tobytes()).digest(): row for row in scores}.values())
    if len(distinct) == len(scores):
        return scores
    if len(distinct) == 1:
        if (scores[0] != np.median(scores[0])).sum() >= _BEYOND_CHANCE:
            text = "All these networks have equal scores. If they share a seed, LOC says nothing."
            warnings.warn(text, stacklevel=3)
        return scores
    if min((a != b).sum() for a, b in itertools.pairwise(distinct)) < _BEYOND_CHANCE:
        return scores
    copies = len(scores) - len(distinct)
    text = f"{copies:,} of these {len(scores):,} networks are copies of others, and count once."
    warnings.warn(text, stacklevel=3)
    return np.array(distinct)


def _covariance(scores: np.ndarray) -> np.ndarray:
    """From [..., networks, examples] to [..., networks, networks]."""
    if np.isnan(scores).any():
        return _covariance_where_seen(scores)
    centred = scores - scores[..., :1]  # Exactly zero for a network whose scores are all tied.
    centred -= centred.mean(axis=-1, keepdims=True)
    return centred @ centred.mT / scores.shape[-1]


def _covariance_where_seen(scores: np.ndarray) -> np.ndarray:
    """Each pair's covariance is over the examples that both saw, or else the mean of all pairs."""
    seen = (~np.isnan(scores)).astype(float)
    values, both = np.nan_to_num(scores), seen @ seen.mT
    sums, known = values @ seen.mT, both > 1
    covariance = (values @ values.mT - sums * sums.mT / np.maximum(both, 1)) / np.maximum(
        both - 1, 1
    )
    pairs = known & ~np.eye(scores.shape[-2], dtype=bool)
    total, count = ((each * pairs).sum(axis=(-2, -1), keepdims=True) for each in (covariance, 1.0))
    return np.where(known, covariance, total / np.where(count, count, np.nan))


@functools.lru_cache(maxsize=64)
def _rotations(networks: int) -> np.ndarray:
    """Orderings [choices, networks], in which each network has every position equally often."""
    rng = np.random.default_rng(0)
    orders = (rng.permutation(networks) for _ in range(max(3, math.ceil(_CHOICES / networks))))
    shifts = range(0, networks, math.ceil(networks / 100))  # Nearly equally, in a huge ensemble.
    return np.array([np.roll(order, shift) for order in orders for shift in shifts])


@functools.lru_cache(maxsize=64)
def divisions(networks: int, side: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Two disjoint sides for each of `count` divisions, as 0/1 matrices [count, networks]."""
    places = np.random.default_rng(0).permuted(np.tile(np.arange(networks), (count, 1)), axis=1)
    return (places < side).astype(float), ((places >= side) & (places < 2 * side)).astype(float)


def _correlations(covariance: np.ndarray, side: int, count: int) -> np.ndarray:
    """Pearson's r for each division, and NaN where a side's mean scores are all tied."""
    a, b = divisions(covariance.shape[-1], side, count)
    with_a, with_b = a @ covariance, b @ covariance
    variances = np.stack([(with_a * a).sum(axis=-1), (with_b * b).sum(axis=-1)])
    variances[variances <= 1e-12 * np.linalg.trace(covariance)[..., None]] = np.nan
    return np.clip((with_a * b).sum(axis=-1) / np.sqrt(variances.prod(axis=0)), -1, 1)


def _estimate(
    correlations: np.ndarray, covariance: np.ndarray | None, side: int, further_variance: float = 0
) -> Estimate:
    if np.isnan(correlations).mean() > _MOST_TIED:
        return Estimate(side, note=TIED)
    r = float(np.nanmean(correlations))
    if side < 2 or covariance is None:
        return Estimate(side, r, note="an interval needs 2 networks a side")
    if r > 1 - 1e-12:
        return Estimate(side, r, r, r)
    # 1 - r is a ratio of variances, so its logarithm is close to normal.
    error = math.sqrt(_variance(covariance, side) + further_variance)
    half = critical_t(len(covariance) - 1) * error / (1 - r)
    factor = math.exp(min(half, 50))
    return Estimate(side, r, max(-1.0, 1 - (1 - r) * factor), 1 - (1 - r) / factor)


def _variance(covariance: np.ndarray, side: int) -> float:
    """LOC's variance: a jackknife over networks, minus its double count of the pairs' noise.

    With s the mean covariance of two networks and v the mean variance of one, LOC is close to
    N·s / (v + (N-1)·s). Linearised, that is a mean over pairs of networks: a U-statistic.
    """
    m = len(covariance)
    pairs = ~np.eye(m, dtype=bool)
    variances = covariance.diagonal()
    s, v = covariance[pairs].mean(), variances.mean()
    kernel = v * covariance - s * (variances[:, None] + variances) / 2  # Its mean is zero.
    kernel *= pairs * side / (v + (side - 1) * s) ** 2
    effects = kernel.sum(axis=1) / (m - 2)
    jackknife = 4 * (effects @ effects) / (m * (m - 1))
    residuals = (kernel - effects[:, None] - effects)[pairs]
    pair_noise = residuals @ residuals / (m * (m - 3))
    from_pairs = 2 * pair_noise / (m * (m - 1))
    from_networks = jackknife - 4 * pair_noise / (m * (m - 2))
    return max(from_networks, 0) + from_pairs
