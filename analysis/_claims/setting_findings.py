"""What each setting does to the order of learning, in sentences, with the largest effect first.

The words follow the change in κ, which compares at equal accuracy. LOC is given beside it, at the
paper's size. A direction is claimed only where the interval shows one.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from pcbias._base.words import count
from pcbias._conditions.condition import BY_CHANNEL, OUTDATED
from pcbias._conditions.rules import format_value
from pcbias._conditions.user_code.code import short_name
from pcbias.analysis._claims.outputs import Finding
from pcbias.analysis._stats.consistency import SLIGHT
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._tables.derived.axes import Mean, Step, contrasts, left_out, ranking
from pcbias.analysis._tables.derived.comparisons import pairs
from pcbias.analysis._tables.evidence import Evidence

_SUBJECTS = {
    ("whiten", "zca"): "Whitening",
    ("labels", "shuffled"): "Shuffling the labels",
    ("amplify", "top"): "Amplifying the top PCs",
    ("amplify", "bottom"): "Amplifying the bottom PCs",
}
PLAIN = ("none", "real", BY_CHANNEL)  # The values at which a setting does nothing.
_MOST_INTERACTIONS = 3
_SHORT = 0.25  # A side that gains under this share of the other's accuracy stops far short of it.


def setting_findings(evidence: Evidence) -> Iterator[Finding]:
    for rank, mean in enumerate(ranking(evidence), 1):
        (step,) = mean.steps
        yield Finding(f"{subject(step)} {_headline(mean)}", _detail(mean), key_of(mean), rank, mean)
    yield from _cut_short(evidence)
    yield from _interactions(evidence)
    yield from _not_compared(evidence)


def subject(step: Step) -> str:
    """Such as `Whitening`, or `Changing depth from 2 to 5`."""
    before, after = (short_name(format_value(value)) for value in step[1:])
    if before == after:  # Two versions of a user's part.
        before, after = map(format_value, step[1:])
    named = _SUBJECTS.get((step.setting, after))
    named = f"The transform {after}" if step.setting == "transform" else named
    return (
        named if named and before in PLAIN else f"Changing {step.setting} from {before} to {after}"
    )


def key_of(mean: Mean) -> str:
    """Such as `whiten:none:zca`."""
    return ":".join(format_value(part) for step in mean.steps for part in step)


def change_in_words(change: Interval) -> str:
    """What a change in κ does to the order. The size is judged as it is printed."""
    if math.isnan(change.low):
        return "can't be judged with so few networks"
    if change.low > 0 or change.high < 0:
        slightly = "slightly " * (round(abs(change.value), 3) < SLIGHT)
        return f"makes the order {slightly}{'more' if change.low > 0 else 'less'} consistent"
    if change.low > -SLIGHT and change.high < SLIGHT:
        return "hardly changes the order"
    return "makes no clear change to the order"


def effect_in_words(mean: Mean) -> str:
    """A sentence without its subject or its numbers."""
    if mean.compared:
        return change_in_words(mean.kappa) + " on average" * all(clear_pairs(mean))
    if _has_one_network(mean):
        return "can't be judged with one network"
    return "can't be judged at equal accuracy, since the two sides share too little"


def _has_one_network(mean: Mean) -> bool:
    return any(not s.consistency for each in mean.differences for s in each.summaries)


def _headline(mean: Mean) -> str:
    words, loc = effect_in_words(mean), f"LOC {mean.loc_10:+.2f}"
    if mean.compared:
        return f"{words} (κ {mean.kappa:+.3f}, {loc})."
    return f"{words}." if _has_one_network(mean) else f"{words} ({loc})."


def clear_pairs(mean: Mean) -> tuple[int, int]:
    """How many pairs clearly lower κ, and how many raise it, by more than a slight amount."""
    each = [pair.change for pair in mean.compared]
    return (
        sum(change.high < 0 and change.value <= -SLIGHT for change in each),
        sum(change.low > 0 and change.value >= SLIGHT for change in each),
    )


def _detail(mean: Mean) -> str:
    sentences, n = [], len(mean.compared)
    if n == 1:
        before, after = (level.value for _, _, level in mean.compared[0].terms)
        sentences.append(f"κ goes from {before:.3f} to {after:.3f}, {_over(mean)}.")
    elif n:
        lower, higher = clear_pairs(mean)
        sentences.append(
            f"That is the mean of {n:,} pairs, each compared at equal accuracy, typically "
            f"{_over(mean)}. κ clearly falls by {SLIGHT} or more in {lower:,}, and rises by as "
            f"much in {higher:,}."
        )
    if n and (apart := len(mean.differences) - n):
        sentences.append(
            f"It leaves out {count(apart, 'pair')} with too little accuracy in common."
        )
    if not math.isnan((accuracy := mean.accuracy).value):
        sentences.append(f"The final test accuracy changes by {accuracy:+.3f}.")
    return " ".join([*sentences, "LOC is for 10 networks a side, and depends on the pace too."])


def _over(mean: Mean) -> str:
    return "over training accuracies from {:.2f} to {:.2f}".format(*mean.span)


def cut_short(mean: Mean) -> tuple[float, float] | None:
    """The two sides' last accuracies, if the one with the higher κ stops far sooner."""
    if not abs(mean.kappa.value) >= SLIGHT:
        return None
    spans = np.mean([[curve.span for _, curve, _ in d.terms] for d in mean.compared], axis=0)
    (start, stop), (_, further) = spans[::-1] if mean.kappa.value > 0 else spans
    return (stop, further) if stop - start < _SHORT * (further - start) else None


def _cut_short(evidence: Evidence) -> Iterator[Finding]:
    for mean in ranking(evidence):
        if ends := cut_short(mean):
            yield Finding(
                f"{subject(mean.steps[0])} may change κ only through convergence: the more "
                f"consistent networks stop at an accuracy of {ends[0]:.2f}, and the others go on "
                f"to {ends[1]:.2f}.",
                "Networks become one classifier as they near the best accuracy within reach.",
                key_of(mean),
                mean=mean,
            )


def _interactions(evidence: Evidence) -> Iterator[Finding]:
    """The largest among the ranked steps. Their intervals are widened for the number looked at."""
    ranks = {mean.steps[0]: i for i, mean in enumerate(ranking(evidence))}
    # Each is listed twice, once for either setting.
    tried = [
        mean
        for mean in contrasts(evidence)
        if len(mean.steps) == 2
        and ranks.get(mean.steps[0], math.inf) < ranks.get(mean.steps[1], -1)
    ]
    wider = ndtri(0.025 / max(len(tried), 1)) / ndtri(0.025)
    clear = [
        mean
        for mean in tried
        if SLIGHT <= abs(mean.kappa.value) > wider * (mean.kappa.high - mean.kappa.value)
    ]
    for mean in sorted(clear, key=lambda mean: -abs(mean.kappa.value))[:_MOST_INTERACTIONS]:
        step, (other, *values) = mean.steps
        changes = -mean.kappa_of(slice(2)).value, mean.kappa_of(slice(2, 4)).value
        first, second = (
            f"{change:+.3f} at {other}={short_name(format_value(value))}"
            for change, value in zip(changes, values, strict=True)
        )
        what = subject(step)
        yield Finding(
            f"The effect of {what[0].lower()}{what[1:]} depends on {other}: κ changes by {first}, "
            f"and by {second}, {_over(mean)}.",
            f"The difference is {mean.kappa:+.3f}. Each four conditions are compared over the "
            "accuracies that they all reach.",
            key_of(mean),
            mean=mean,
        )


def _not_compared(evidence: Evidence) -> Iterator[Finding]:
    """The settings that vary and have no finding, and the whitening that tests nothing."""
    study, ranked = evidence.study, {mean.steps[0].setting for mean in ranking(evidence)}
    caveats = {summary.caveat for summary in evidence.summaries.values()}
    reasons = {(pair.axis, left_out(evidence, pair)) for pair in pairs(evidence)}
    if untested := sorted(why for _, why in reasons if why and why not in caveats):
        where = " in some pairs" * ("whiten" in ranked)
        yield Finding(f"Whitening isn't tested{where}.", " ".join(untested))
        ranked.add("whiten")
    paired = {pair.axis for pair in study.pairs}
    # A setting that only some conditions have, such as amplify_to, goes with the one that adds it.
    general = [a for a in study.axes if all(a in c.settings() for c in study.conditions.values())]
    if alone := [axis for axis in general if axis not in paired and axis != OUTDATED]:
        yield Finding(
            f"No two conditions differ only in {' or in '.join(alone)}, so there is no finding on "
            f"{'it' if len(alone) == 1 else 'those'}.",
            "Cross the settings in one Grid, or set any two conditions side by side with "
            "results.compare(a, b).",
        )
    for axis in (axis for axis in study.axes if axis in paired - ranked):
        yield Finding(
            f"There is no finding on {axis}.",
            "Each of its pairs has a condition that is weak or unstable, or that lost its members.",
        )
