"""The tables that compare two conditions: `effects` and `correlations`."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.condition import LEARNING_TABLES, SETTINGS, Condition
from pcbias._conditions.naming import varying
from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias.analysis._stats.consistency import gap, shared_span
from pcbias.analysis._stats.groups import MOST_GROUPS
from pcbias.analysis._stats.interval import (
    UNDEFINED,
    Estimate,
    Interval,
    critical_t,
    fisher,
    independent_sum,
)
from pcbias.analysis._stats.loc import PAPERS_SIDE, ceiling, change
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
from pcbias.analysis._tables.pairing import Pair
from pcbias.analysis._tables.selection import Selection
from pcbias.analysis._tables.summary import SplitSummary, Summary

MOST_CORRELATED = 200  # With more conditions, only those one setting apart are correlated.


@once
def pairs(evidence: Evidence) -> list[Pair]:
    """Those in which both conditions have members. A baseline is sound, if any can be."""
    summaries = evidence.summaries
    found = evidence.study.pairs_from({id for id, each in summaries.items() if not each.caveat})
    return [pair for pair in found if pair.baseline in summaries and pair.condition in summaries]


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


def _changes(before: Summary, after: Summary) -> Row:
    a, b, curves = before.train, after.train, (before.consistency, after.consistency)
    accuracy, matched = shared_accuracy(a, b), None
    if accuracy is not None:
        matched = change(at_accuracy(a, accuracy), at_accuracy(b, accuracy))
    final, span = change(a.loc, b.loc), shared_span(*curves) or (None, None)
    sizes = {
        "change": final,
        "change_10": change(a.loc, b.loc, PAPERS_SIDE),
        "change_fastest": change(a.fastest, b.fastest),
        "change_matched": matched,
    }
    return {key: found.size if found else UNDEFINED for key, found in sizes.items()} | {
        "change_kappa": gap(*curves),
        "accuracy_from": span[0],
        "accuracy_to": span[1],
        "change_accuracy": independent_sum([(1, after.test_accuracy), (-1, before.test_accuracy)]),
        "n_per_side": final and final.n_per_side,
        "matched_accuracy": accuracy,
        "r_matched_baseline": matched and matched.before,
        "r_matched": matched and matched.after,
    }


def _effect_rows(evidence: Evidence) -> Iterator[Row]:
    summaries = evidence.summaries
    for pair in pairs(evidence):
        yield vars(pair) | _changes(summaries[pair.baseline], summaries[pair.condition])


EFFECTS = DerivedTable(
    "effects",
    "sweep and pair of conditions that differ in one setting",
    [
        SWEEP,
        text("axis", "The setting in which the two conditions differ"),
        text("baseline", "The id of the condition with the setting's first sound value"),
        CONDITION,
        *interval("change_kappa", "The condition's κ minus the baseline's, at equal accuracy"),
        number("accuracy_from", "The lowest training accuracy at which κ is compared"),
        number("accuracy_to", "The highest. change_kappa is the mean gap between the two"),
        *interval("change_accuracy", "The change in the final test accuracy"),
        whole("n_per_side", "The networks in each half. The larger ensemble is scaled down to it"),
        *interval("change", "The condition's LOC minus the baseline's, on the training split"),
        *interval("change_10", "The change in LOC with 10 networks in each half"),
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
    ids = evidence.summaries
    wanted = [(pair.baseline, pair.condition) for pair in pairs(evidence)]
    if len(ids) <= MOST_CORRELATED:
        wanted = list(itertools.combinations(ids, 2))
    return _correlated(evidence.store, evidence.study.conditions, ids, wanted)


def _correlated(
    store: Store,
    conditions: Mapping[str, Condition],
    summaries: Mapping[str, Summary],
    wanted: list[tuple[str, str]],
) -> list[Correlation]:
    """The intervals come from a jackknife over each condition's networks in turn."""
    # Conditions that share their networks would agree on those networks' noise too.
    seeds = {id: conditions[id].seeded_by for id in summaries}
    wanted = [(a, b) for a, b in wanted if seeds[a] != seeds[b]]
    partners = defaultdict(list)
    for a, b in wanted:
        partners[a].append(b)
        partners[b].append(a)

    # Two conditions are compared on the examples that both saw.
    scores = {id: summaries[id].accessibility for id in partners}
    units = {id: _unit(own) for id, own in scores.items() if not np.isnan(own).any()}
    variance: dict[tuple[str, str], float] = {}
    for id, others in partners.items():
        each = grouped_accessibility(store, id, summaries[id].members).filled
        left_out = each.sum(axis=0) - each  # [members, n]
        without_each = {}
        if whole := [other for other in others if id in units and other in units]:
            without_each = dict(
                zip(whole, np.stack([units[o] for o in whole]) @ _unit(left_out).T, strict=True)
            )
        for other in others:
            if other not in without_each:
                without_each[other] = _where_seen(
                    np.where(np.isnan(scores[id]), np.nan, left_out), scores[other]
                )
            variance[id, other] = (len(each) - 1) * fisher(without_each[other]).var()

    found = []
    for a, b in wanted:
        r = float(
            units[a] @ units[b] if a in units and b in units else _where_seen(scores[a], scores[b])
        )
        spread = math.sqrt(variance[a, b] + variance[b, a])
        fewest = min(len(summaries[a].members), len(summaries[b].members))
        low = high = math.nan
        if not math.isnan(r + spread) and fewest >= 3:
            z, half = fisher(np.array(r)), critical_t(min(fewest, MOST_GROUPS) - 1) * spread
            low, high = math.tanh(z - half), math.tanh(z + half)
        most = ceiling(summaries[a].reliability, summaries[b].reliability)
        found.append(Correlation(a, b, Interval(r, low, high), most))
    return found


def _where_seen(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Pearson's r of scores [..., n] with scores [n], over the examples that both have."""
    both = ~np.isnan(np.atleast_2d(a + b)).any(axis=0)
    return _unit(a[..., both]) @ _unit(b[both]) if both.any() else np.full(a.shape[:-1], np.nan)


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


def comparison(selection: Selection, *given: str | Mapping[str, object]) -> pa.Table:
    """One row, for any two conditions."""
    a, b = ids = [_chosen(selection, each) for each in given]
    if a == b:
        raise InputError(f"Both are the condition {a}. Give two different ones.")
    if selection.rows[a]["data_id"] != selection.rows[b]["data_id"]:
        raise InputError(
            f"The conditions {a} and {b} have different data, so their examples can't be "
            'compared. table("consistency") has the curve of each.'
        )
    both, _ = selection.narrowed({"condition": ids})
    summaries = {each.id: each.summary for each in both.ensembles(LEARNING_TABLES)}
    if empty := [id for id in ids if id not in summaries]:
        raise InputError(f"The condition {empty[0]} has no classifier that finished training.")
    axes = " ".join(varying([both.conditions[id] for id in ids]))
    row = {"axis": axes, "baseline": a, "condition": b} | _changes(summaries[a], summaries[b])
    for found in _correlated(selection.store, both.conditions, summaries, [(a, b)]):
        row |= {"r": found.r, "ceiling": found.ceiling}
    columns = [*EFFECTS.columns[1:], *CORRELATIONS.columns[-4:]]
    return dataclasses.replace(EFFECTS, columns=columns).part([row], {})


def _chosen(selection: Selection, given: str | Mapping[str, object]) -> str:
    if not isinstance(given, Mapping):
        selection.condition(given)
        return given
    found, rest = selection.narrowed(given)
    if rest:
        raise unknown("setting", min(rest), SETTINGS)
    if len(found.rows) > 1:
        others = ", ".join(varying(list(found.conditions.values())) or ["data_id"])
        raise InputError(f"{len(found.rows):,} conditions match {dict(given)}. Give {others} too.")
    return next(iter(found.rows))
