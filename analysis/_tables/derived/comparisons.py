"""The tables that compare two conditions: `effects` and `correlations`."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pcbias._store.schemas import Row
from pcbias.analysis._stats.groups import MOST_GROUPS
from pcbias.analysis._stats.interval import UNDEFINED, Estimate, Interval, critical_t, fisher
from pcbias.analysis._stats.loc import Change, ceiling, change
from pcbias.analysis._tables.declaration import (
    CONDITION,
    SWEEP,
    DerivedTable,
    interval,
    number,
    text,
    whole,
)
from pcbias.analysis._tables.evidence import Evidence, once
from pcbias.analysis._tables.members import grouped_accessibility
from pcbias.analysis._tables.study import Pair
from pcbias.analysis._tables.summary import SplitSummary

MOST_CORRELATED = 200  # With more conditions, only those one setting apart are correlated.


@dataclass(frozen=True)
class Effect:
    """The change in LOC on the training split, between two conditions one setting apart."""

    pair: Pair
    final: Change | None
    fastest: Change | None
    matched: Change | None
    matched_accuracy: float | None


@once
def effects(evidence: Evidence) -> list[Effect]:
    summaries, found = evidence.summaries, []
    for pair in evidence.study.pairs:
        if pair.baseline in summaries and pair.condition in summaries:
            a, b = summaries[pair.baseline].train, summaries[pair.condition].train
            accuracy = shared_accuracy(a, b)
            matched = None
            if accuracy is not None:
                matched = change(at_accuracy(a, accuracy), at_accuracy(b, accuracy))
            final, fastest = change(a.loc, b.loc), change(a.fastest, b.fastest)
            found.append(Effect(pair, final, fastest, matched, accuracy))
    return found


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
    between = (x + weight * (y - x) for x, y in zip(a.interval, b.interval, strict=True))
    return Estimate.of(a.n_per_side, Interval(*between), a.note or b.note)


def _effect_rows(evidence: Evidence) -> Iterator[Row]:
    for effect in effects(evidence):
        final, fastest, matched = effect.final, effect.fastest, effect.matched
        yield {
            **vars(effect.pair),
            "n_per_side": final and final.n_per_side,
            "change": final.size if final else UNDEFINED,
            "change_fastest": fastest.size if fastest else UNDEFINED,
            "change_matched": matched.size if matched else UNDEFINED,
            "matched_accuracy": effect.matched_accuracy,
            "r_matched_baseline": matched and matched.before,
            "r_matched": matched and matched.after,
        }


EFFECTS = DerivedTable(
    "effects",
    "sweep and pair of conditions that differ in one setting",
    [
        SWEEP,
        text("axis", "The setting in which the two conditions differ"),
        text("baseline", "The id of the condition that has the setting's first value"),
        CONDITION,
        whole("n_per_side", "The networks in each half. The larger ensemble is scaled down to it"),
        *interval("change", "The condition's LOC minus the baseline's, on the training split"),
        *interval("change_fastest", "The change in LOC on the 20% of examples learned fastest"),
        *interval("change_matched", "The change in LOC so far, when each is at matched_accuracy"),
        number("matched_accuracy", "The highest training accuracy that both pass through"),
        number("r_matched_baseline", "The baseline's LOC so far at matched_accuracy"),
        number("r_matched", "The condition's LOC so far at matched_accuracy"),
    ],
    per_study=_effect_rows,
)


@dataclass(frozen=True)
class Correlation:
    """Between two conditions' mean accessibility on the training split."""

    a: str
    b: str
    r: Interval
    ceiling: float | None  # What r would be if both learned in one order, given their noise.


@once
def correlations(evidence: Evidence) -> list[Correlation]:
    """The intervals come from a jackknife over each condition's networks in turn."""
    summaries, wanted = evidence.summaries, _to_correlate(evidence)
    partners = defaultdict(list)
    for a, b in wanted:
        partners[a].append(b)
        partners[b].append(a)

    units = {id: _unit(summaries[id].accessibility) for id in partners}
    variance: dict[tuple[str, str], float] = {}
    for id, others in partners.items():
        each = grouped_accessibility(evidence.store, id, summaries[id].members).filled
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


def _to_correlate(evidence: Evidence) -> list[tuple[str, str]]:
    study, ids = evidence.study, evidence.summaries.keys()
    if len(ids) <= MOST_CORRELATED:
        wanted = list(itertools.combinations(ids, 2))
    else:
        steps = ((pair.baseline, pair.condition) for pair in study.pairs)
        wanted = list(dict.fromkeys((a, b) for a, b in steps if a in ids and b in ids))
    # Conditions that share their networks would agree on those networks' noise too.
    seeds = {id: study.conditions[id].seeded_by for id in ids}
    return [(a, b) for a, b in wanted if seeds[a] != seeds[b]]


def _unit(scores: np.ndarray) -> np.ndarray:
    """Centred and of length one along the last axis, or NaN where the scores are all tied."""
    centred = scores - scores.mean(axis=-1, keepdims=True)
    length = np.linalg.norm(centred, axis=-1, keepdims=True)
    return centred / np.where(length > 1e-9, length, np.nan)


def _correlation_rows(evidence: Evidence) -> Iterator[Row]:
    for each in correlations(evidence):
        n_a, n_b = (len(evidence.summaries[id].members) for id in (each.a, each.b))
        ids = {"condition_a": each.a, "condition_b": each.b}
        yield ids | {"n_a": n_a, "n_b": n_b, "r": each.r, "ceiling": each.ceiling}


CORRELATIONS = DerivedTable(
    "correlations",
    "sweep and two of its conditions",
    [
        SWEEP,
        text("condition_a", "The first condition's id"),
        text("condition_b", "The second condition's id"),
        whole("n_a", "The first condition's members"),
        whole("n_b", "The second condition's members"),
        *interval("r", "Pearson's r between their mean accessibility on the training split"),
        number("ceiling", "What r would be if both learned in the same order, given their noise"),
    ],
    per_study=_correlation_rows,
)
