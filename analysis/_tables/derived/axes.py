"""The tables `axes` and `contrasts`: what each setting does to the order, over all its pairs."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pcbias._conditions.naming import choices
from pcbias._conditions.rules import Value, format_value
from pcbias._store.schemas import Row
from pcbias.analysis._stats.consistency import Span, Term, shared_span, weighted_sum
from pcbias.analysis._stats.interval import Interval, independent_sum
from pcbias.analysis._stats.loc import PAPERS_SIDE, rescale
from pcbias.analysis._tables.declaration import (
    DATA_ID,
    DATASET,
    SWEEP,
    DerivedTable,
    interval,
    number,
    text,
    whole,
)
from pcbias.analysis._tables.derived.comparisons import pairs
from pcbias.analysis._tables.evidence import Evidence, once
from pcbias.analysis._tables.pairing import Pair
from pcbias.analysis._tables.summary import Summary
from pcbias.analysis._tables.untested import untested_whitening


class Step(NamedTuple):
    setting: str
    before: Value
    after: Value


@dataclass(frozen=True, eq=False)
class Difference:
    """A pair's second condition minus its first, or one pair's difference minus another's."""

    steps: tuple[Step, ...]  # One for a pair. An interaction has a second, between its pairs.
    ids: tuple[str, ...]  # Each pair's baseline and condition.
    summaries: tuple[Summary, ...]

    @property
    def signs(self) -> tuple[int, ...]:
        return (-1, 1) if len(self.ids) == 2 else (1, -1, -1, 1)

    @functools.cached_property
    def span(self) -> Span | None:
        """The accuracies that all its conditions reach."""
        return shared_span(*(each.consistency for each in self.summaries))

    @functools.cached_property
    def terms(self) -> list[Term]:
        span, curves = self.span, (each.consistency for each in self.summaries)
        signed = zip(self.signs, curves, strict=True)
        return [(sign, curve, curve.level(span)) for sign, curve in signed if curve and span]

    @functools.cached_property
    def change(self) -> Interval:
        """In κ."""
        return weighted_sum(self.terms)


@dataclass(frozen=True, eq=False)
class Mean:
    """The mean of some differences. Each statistic uses those in which it is defined."""

    differences: Sequence[Difference]

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.differences[0].steps

    @functools.cached_property
    def compared(self) -> list[Difference]:
        """Those that have a change in κ."""
        return [each for each in self.differences if each.span]

    @functools.cached_property
    def kappa(self) -> Interval:
        return self.kappa_of(slice(None))

    def kappa_of(self, part: slice) -> Interval:
        """From some of each difference's terms."""
        terms, n = (term for d in self.compared for term in d.terms[part]), len(self.compared)
        return weighted_sum((sign / n, curve, level) for sign, curve, level in terms)

    @property
    def span(self) -> tuple[float | None, float | None]:
        spans = np.array([each.span for each in self.compared])
        return tuple(spans.mean(axis=0).tolist()) if len(spans) else (None, None)

    @functools.cached_property
    def loc_10(self) -> Interval:
        return self.loc(PAPERS_SIDE)

    def loc(self, side: int) -> Interval:
        return self._of(lambda summary: rescale(summary.train.loc, side).interval)

    @property
    def accuracy(self) -> Interval:
        return self._of(lambda summary: summary.test_accuracy)

    def _of(self, statistic: Callable[[Summary], Interval]) -> Interval:
        summaries = {
            i: s for d in self.differences for i, s in zip(d.ids, d.summaries, strict=True)
        }
        values = {id: statistic(summary) for id, summary in summaries.items()}
        used = [d for d in self.differences if not any(math.isnan(values[i].value) for i in d.ids)]
        weights = defaultdict[str, float](float)
        for each in used:
            for id, sign in zip(each.ids, each.signs, strict=True):
                weights[id] += sign / len(used)
        return independent_sum((weight, values[id]) for id, weight in weights.items())

    def row(self) -> Row:
        step, *within = self.steps
        sides = (min(s.train.loc.n_per_side for s in d.summaries) for d in self.differences)
        side = min(filter(None, sides), default=0)  # One network has no LOC.
        return {
            "setting": step.setting,
            "within": within[0].setting if within else None,
            "pairs": len(self.differences),
            "pairs_compared": len(self.compared),
            "change_kappa": self.kappa,
            **dict(zip(("accuracy_from", "accuracy_to"), self.span, strict=True)),
            "n_per_side": side,
            "change": self.loc(side),
            "change_10": self.loc_10,
            "change_accuracy": self.accuracy,
        }


def left_out(evidence: Evidence, pair: Pair) -> str:
    """Why a pair says nothing about its setting. Empty if it does say something."""
    ends = pair.baseline, pair.condition
    if caveat := next(filter(None, (evidence.summaries[id].caveat for id in ends)), ""):
        return caveat
    whitened = evidence.study.conditions[pair.condition]
    return untested_whitening(evidence, whitened) if pair.axis == "whiten" else ""


@once
def differences(evidence: Evidence) -> list[Difference]:
    """The sound pairs, and then every two of them that a second setting sets apart."""
    conditions, summaries = evidence.study.conditions, evidence.summaries
    steps: dict[tuple[str, str], Step] = {}
    into = defaultdict(list)  # Each condition's baselines.
    for pair in (pair for pair in pairs(evidence) if not left_out(evidence, pair)):
        ends = pair.baseline, pair.condition
        steps[ends] = Step(pair.axis, *(conditions[id][pair.axis] for id in ends))
        into[pair.condition].append(pair.baseline)
    found: list[tuple[tuple[Step, ...], tuple[str, ...]]] = [((s,), e) for e, s in steps.items()]
    for d, baselines in into.items():
        for c, b in itertools.permutations(baselines, 2):
            own, other = steps[c, d], steps[b, d]
            for a in into.get(b, ()) if own.setting != other.setting else ():
                if steps[a, b] == own and steps.get((a, c)) == other:
                    found.append(((own, other), (a, b, c, d)))
    return [Difference(own, ids, tuple(summaries[id] for id in ids)) for own, ids in found]


def _means(evidence: Evidence, key: Callable[[Step], Hashable]) -> list[Mean]:
    groups = defaultdict(list)
    for each in differences(evidence):
        groups[*map(key, each.steps)].append(each)
    return [Mean(own) for own in groups.values()]


@once
def contrasts(evidence: Evidence) -> list[Mean]:
    """One for each step of a setting from one value to another, and for each two such steps."""
    return _means(evidence, lambda step: step)


@once
def ranking(evidence: Evidence) -> list[Mean]:
    """The main steps, largest change in κ first: each of a setting's choices, or a number's widest.

    A step is passed over if unsound conditions have left it under half the pairs of another.
    """
    found = []
    for axis in evidence.study.axes:
        own = [m for m in contrasts(evidence) if [step.setting for step in m.steps] == [axis]]
        values = evidence.study.values(axis)
        if own and not choices(axis) and not any(isinstance(value, str) for value in values):
            most = max(len(mean.differences) for mean in own)
            full = (mean for mean in own if 2 * len(mean.differences) >= most)
            own = [max(full, key=lambda mean: _width(mean.steps[0], values))]
        found += own
    return sorted(found, key=lambda mean: -np.nan_to_num(abs(mean.kappa.value), nan=-1))


def _width(step: Step, values: list[Value]) -> int:
    return values.index(step.after) - values.index(step.before)


def _contrast_rows(evidence: Evidence) -> Iterator[Row]:
    ranks = {mean: i for i, mean in enumerate(ranking(evidence), 1)}
    for mean in contrasts(evidence):
        values = (format_value(value) for step in mean.steps for value in step[1:])
        names = "before", "after", "within_before", "within_after"
        yield mean.row() | dict(zip(names, values, strict=False)) | {"rank": ranks.get(mean)}


_SETTING = text("setting", "The setting in which the conditions of each pair differ")
_WITHIN = text(
    "within",
    "Null for the setting's own effect. Otherwise the row is an interaction: the changes at "
    "this setting's later values, minus those at its first",
)
_CHANGES = [
    whole("pairs", "The pairs of sound conditions, or in an interaction the pairs of pairs"),
    whole("pairs_compared", "Those of them that share a range of accuracy, as change_kappa needs"),
    *interval("change_kappa", "The mean change in κ, at equal training accuracy"),
    number("accuracy_from", "The mean of the lowest accuracies at which they were compared"),
    number("accuracy_to", "The mean of the highest"),
    whole("n_per_side", "The networks in each half of the smallest ensemble"),
    *interval("change", "The mean change in LOC on the training split, at n_per_side"),
    *interval("change_10", "The mean change in LOC with 10 networks in each half"),
    *interval("change_accuracy", "The mean change in the final test accuracy"),
]

AXES = DerivedTable(
    "axes",
    "sweep, dataset and setting that varies, and for each interaction of two settings",
    [SWEEP, DATASET, DATA_ID, _SETTING, _WITHIN, *_CHANGES],
    per_study=lambda evidence: (m.row() for m in _means(evidence, lambda step: step.setting)),
    pools_conditions=True,
)

CONTRASTS = DerivedTable(
    "contrasts",
    "row of axes, and step from one of its setting's values to another",
    [
        SWEEP,
        DATASET,
        DATA_ID,
        _SETTING,
        text("before", "The setting's value in the baselines"),
        text("after", "Its value in the conditions that are compared with them"),
        _WITHIN,
        text("within_before", "In an interaction, the value of within in the first pairs"),
        text("within_after", "Its value in the second pairs"),
        whole("rank", "Its place among the findings, by the size of change_kappa, if it is one"),
        *_CHANGES,
    ],
    per_study=_contrast_rows,
    pools_conditions=True,
)
