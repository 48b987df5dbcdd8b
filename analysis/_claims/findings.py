"""A study's results in plain sentences, and the caveats that a reader must know.

A direction is claimed only where intervals show one, the wording reflects the size, and weak or
unstable conditions are left out.
"""

import functools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pcbias._base.words import count, least_to_most
from pcbias._conditions.condition import BY_CHANNEL, Condition
from pcbias._conditions.naming import choices, describe
from pcbias._conditions.rules import Value, format_value
from pcbias._data.comparison import copies_in_words, unlike_splits
from pcbias._data.spectrum import CENTRED, effective_pcs, is_white, stored_name
from pcbias.analysis._stats.health import LEAST_GAIN, UNSTABLE, WEAK
from pcbias.analysis._stats.interval import TIED, Estimate
from pcbias.analysis._stats.loc import Change, networks_needed
from pcbias.analysis._tables.derived.comparisons import Effect, effects
from pcbias.analysis._tables.derived.conditions import counts
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.members import REPEATED
from pcbias.analysis._tables.study import Study

_SUBJECTS = {
    ("whiten", "zca"): "Whitening",
    ("labels", "shuffled"): "Shuffling the labels",
    ("amplify", "top"): "Amplifying the top PCs",
    ("amplify", "bottom"): "Amplifying the bottom PCs",
}
_PLAIN = ("none", "real", BY_CHANNEL)
# The word for how well networks agree, by the lowest LOC that earns it.
_DEGREES = {0.8: "closely", 0.5: "moderately", 0.2: "weakly", -1: "hardly at all"}
_UNCLEAR = "not clearly"
_SLIGHT = 0.05  # A smaller change in LOC is called slight.
_NEGLIGIBLE_VARIANCE = 0.01
_UNSOUND = {
    UNSTABLE: "The loss has risen, and ends above that of a guess. Try a lower lr.",
    WEAK: f"Training accuracy is never {LEAST_GAIN} above both its start and that of a constant "
    "answer, so there is too little learning to have an order. Try more epochs or a higher lr.",
}
_LEFT_OUT = (
    ("diverged", "diverged", "They are left out of the statistics. Try a lower lr."),
    (REPEATED, "repeated another", "Copies count once. Give each network a seed of its own."),
    ("failed", "failed", "`pcbias status` gives the reasons."),
    ("missing", "still to train", "Run the sweep again to finish it."),
)


class Finding(NamedTuple):
    lead: str
    detail: str
    axis: str | None = None  # The setting that it is about. Empty if it is about LOC at large.


def findings(evidence: Evidence) -> list[Finding]:
    return [*_agreement(evidence), *_settings(evidence), *_caveats(evidence)]


def _agreement(evidence: Evidence) -> Iterator[Finding]:
    locs = {id: s.train.loc for id, s in evidence.summaries.items() if not s.caveat}
    values = {id: loc.r for id, loc in locs.items() if loc.r is not None}
    if not values and any(s.train.loc.r is not None for s in evidence.summaries.values()):
        detail = "The tables have their LOC, but it doesn't describe networks that learn."
        yield Finding("No condition trained well enough to show an order of learning.", detail)
        return
    if not values:
        detail = "It needs two networks that finish training, and scores that aren't all tied."
        yield Finding("No condition has an LOC.", detail)
        return
    lowest, highest = min(values, key=values.__getitem__), max(values, key=values.__getitem__)

    def quoted(id: str) -> str:
        return f"{values[id]:.2f}{_where(evidence.study, id)}"

    sides = least_to_most(locs[id].n_per_side for id in values)
    size = f"{sides} network{'s' * (sides != '1')}"
    if len(values) == 1:
        detail = f"With {size} a side, LOC is {locs[lowest].interval}."
    else:
        detail = f"With {size} a side, LOC runs from {quoted(lowest)} to {quoted(highest)}."
    needed = [networks_needed(r, locs[id].n_per_side, 0.95) for id, r in values.items()]
    if finite := [n for n in needed if n is not None]:
        detail += f" To reach 0.95 takes about {count(statistics.median_high(finite), 'network')}"
        detail += " a side"
        if len(finite) > 1:
            detail += f" in the median condition, and {max(finite):,} at worst"
        detail += "."
    yield Finding(agreement_in_words([locs[id] for id in values]), detail, "")


def agreement_in_words(locs: list[Estimate]) -> str:
    found = Counter(map(_degree, locs))
    degrees = [degree for degree in (*_DEGREES.values(), _UNCLEAR) if found[degree]]
    if degrees == [_UNCLEAR]:
        return "The evidence doesn't show that networks agree on the order of learning."
    if len(degrees) == 1:
        where = f", in each of {len(locs):,} conditions" * (len(locs) > 1)
        if degrees == [_DEGREES[-1]]:
            return f"Networks hardly agree on the order of learning{where}."
        return f"Networks agree {degrees[0]} on the order of learning{where}."
    *first, last = (f"{degree} in {found[degree]:,}" for degree in degrees)
    parts = f"{', '.join(first)} and {last}"
    return f"Of {len(locs):,} conditions, networks agree on the order of learning {parts}."


def _degree(loc: Estimate) -> str:
    if loc.r is None or (loc.low or 0) <= 0:
        return _UNCLEAR
    return next(degree for least, degree in _DEGREES.items() if loc.r >= least)


def _settings(evidence: Evidence) -> Iterator[Finding]:
    study = evidence.study
    white = functools.cache(functools.partial(_white_under, evidence))
    for axis in sorted(study.axes, key=lambda axis: not choices(axis)):
        steps: dict[tuple[Value, Value], list[Effect]] = {}
        untested = ""
        for effect in (effect for effect in effects(evidence) if effect.pair.axis == axis):
            ends = (effect.pair.baseline, effect.pair.condition)
            before, after = (study.conditions[id] for id in ends)
            if axis == "whiten" and not before.transformed and (why := white(before.standardise)):
                untested = why
            elif effect.final and not any(evidence.summaries[id].caveat for id in ends):
                steps.setdefault((before[axis], after[axis]), []).append(effect)
        if untested:
            yield Finding(f"Whitening isn't tested{' in some pairs' * bool(steps)}.", untested)
        order = {value: i for i, value in enumerate(study.values(axis))}
        keys = sorted(steps, key=lambda step: (order.get(step[1], 0), len(steps[step])))
        for old, new in keys if choices(axis) else keys[-1:]:  # For a number, its widest step.
            subject = f"Changing {axis} from {format_value(old)} to {format_value(new)}"
            if old in _PLAIN:
                subject = _SUBJECTS.get((axis, str(new)), subject)
                subject = f"The transform {new}" if axis == "transform" else subject
            yield _effect(evidence, subject, steps[old, new])


def _effect(evidence: Evidence, subject: str, found: list[Effect]) -> Finding:
    study = evidence.study
    changes = [(effect.final, effect.pair) for effect in found if effect.final]
    largest, pair = max(changes, key=lambda item: abs(item[0].size.value))
    ends = f"from {largest.before:.2f} to {largest.after:.2f}"
    if len(changes) == 1:
        sentences = [f"It goes {ends}."]
    else:
        sentences = [f"The largest change is {ends}{_where(study, pair.condition, pair.axis)}."]

    by_rate = defaultdict(list)  # What the data's transforms do depends much on the step size.
    for change, each in changes:
        by_rate[study.conditions[each.condition].lr].append(change.size.value)
    if pair.axis != "lr" and len(by_rate) > 1:
        slow, fast = (
            f"{_median(by_rate[lr])} at lr={format_value(lr)}"
            for lr in (min(by_rate), max(by_rate))
        )
        sentences.append(f"It is typically {slow}, and {fast}.")
    if fastest := [effect.fastest for effect in found if effect.fastest]:
        sentences.append(f"On the fastest 20% it {change_in_words(fastest)}.")
    if matched := [effect.matched for effect in found if effect.matched]:
        some = "" if len(matched) == len(found) else ", where the two sides share one,"
        sentences.append(f"At matched training accuracy{some} it {change_in_words(matched)}.")
    elif all(effect.matched_accuracy is None for effect in found):
        sentences.append("No training accuracy is common to both sides, so none can be matched.")
    return Finding(
        f"{subject} {change_in_words([c for c, _ in changes])}.", " ".join(sentences), pair.axis
    )


def change_in_words(changes: list[Change]) -> str:
    """Such as `lowers LOC in 3 of 4 pairs (median -0.31)`."""
    if all(math.isnan(change.size.low) for change in changes):
        return "can't be judged, with too few networks for an interval"
    parts = []
    for verb, sign in (("lowers", -1), ("raises", 1)):
        if sizes := [abs(change.size.value) for change in changes if change.sign == sign]:
            parts.append(("slightly " * (statistics.median(sizes) < _SLIGHT) + verb, len(sizes)))
    parts.sort(key=lambda part: -part[1])
    narrow = all(change.size.low > -_SLIGHT and change.size.high < _SLIGHT for change in changes)
    neither = f"changes LOC by less than {_SLIGHT}" if narrow else "makes no clear change to LOC"
    if len(changes) == 1:
        return f"{f'{parts[0][0]} LOC' if parts else neither} ({changes[0].size:+.2f})"
    if not parts:
        text = f"{neither} in {'each' if narrow else 'any'} of {len(changes):,} pairs"
    else:
        share = "all" if parts[0][1] == len(changes) else f"{parts[0][1]:,} of"
        pairs = "both" if share == "all" and len(changes) == 2 else f"{share} {len(changes):,}"
        text = f"{parts[0][0]} LOC in {pairs} pairs"
        text += "".join(f" and {verb} it in {n:,}" for verb, n in parts[1:])
    return f"{text} (median {_median([change.size.value for change in changes])})"


def _median(sizes: list[float]) -> str:
    return f"{round(statistics.median(sizes), 2) + 0.0:+.2f}"  # Adding zero drops the sign of -0.


def _where(study: Study, id: str, without: str = "") -> str:
    """A condition inside a sentence. With many axes, those that do nothing are omitted."""
    condition = study.conditions[id]
    keys = [axis for axis in study.axes if axis != without]
    if len(keys) > 2:
        keys = [key for key in keys if condition.settings().get(key) not in _PLAIN]
    return f" ({describe(condition, keys).replace(' ', ', ')})" if keys else ""


def _caveats(evidence: Evidence) -> Iterator[Finding]:
    study, summaries = evidence.study, evidence.summaries
    for kind, why in _UNSOUND.items():
        if ids := [id for id, summary in summaries.items() if summary.caveat == kind]:
            yield Finding(
                f"Training is {kind} in {count(len(ids), 'condition')}, which no finding uses.",
                f"{why} The first is {study.name(ids[0])}.",
            )
    if shared := sum(summary.shared_start for summary in summaries.values()):
        yield Finding(
            f"The networks share their initial weights in {count(shared, 'condition')}.",
            "A shared initialisation raises LOC. Unless the weights are pretrained, "
            "look for a fixed seed in the code that builds the network.",
        )
    if study.outdated:
        yield Finding(
            f"An earlier release trained {count(len(study.outdated), 'condition')} in another way.",
            "They are listed as outdated=true, and are left out of the settings' effects.",
        )
    odd, why = unlike_splits(study.conditions, study.rows)
    if odd:
        lead = f"The test split is unlike the training split in {count(len(odd), 'condition')}."
        yield Finding(lead, f"{why} The first is {study.name(odd[0])}.")
    if copies := max(row.get("test_copies") or 0 for row in study.rows.values()):
        yield Finding("The splits overlap.", copies_in_words(copies, study.data["test"]))
    shares = [row["amplified_variance"] for row in study.rows.values()]
    if faint := [share for share in shares if share is not None and share < _NEGLIGIBLE_VARIANCE]:
        yield Finding(
            f"Amplification barely changes the data in {count(len(faint), 'condition')}.",
            f"The amplified PCs end up with at most {100 * max(faint):.2g}% of the variance. "
            "To make it a real test, give the share that they should have, as in amplify_to=0.5.",
        )
    splits = [summary.train for summary in summaries.values()]
    for scope, tied in (
        ("LOC", sum(s.loc.note == TIED for s in splits)),
        ("LOC on the fastest 20%", sum(s.fastest.note == TIED for s in splits)),
    ):
        if tied:
            yield Finding(
                f"{scope} is undefined in {count(tied, 'condition')}.",
                "The scores are all tied there, as when every network gets those examples right "
                "from the first epoch, so there is no order to agree on.",
            )
    states = counts(evidence).values()
    for state, verb, detail in _LEFT_OUT:
        if numbers := [row[state] for row in states if row[state]]:
            lead = f"{count(sum(numbers), 'member')} {verb}, in {count(len(numbers), 'condition')}."
            yield Finding(lead, detail)


def white_already(evidence: Evidence, condition: Condition) -> str:
    """Why whitening this condition's data tests nothing. Empty if it does test something."""
    return "" if condition.transformed else _white_under(evidence, condition.standardise)


def _white_under(evidence: Evidence, rule: str) -> str:
    """Why the data, standardised by this rule, need no whitening. Empty if they do need it."""
    data, basis = evidence.study.data, stored_name(CENTRED, rule)
    if not evidence.store.has_spectrum(data["data_id"], basis):
        return ""
    values = evidence.store.spectrum(data["data_id"], basis, directions=False).eigenvalues
    # Constant features don't count, and with few examples the rank doesn't show how many they are.
    q = len(values) if len(values) < data["train"] - 1 else math.prod(data["shape"])
    if not is_white(effective_pcs(values), data["train"], q):
        return ""
    why = "The standardised data are as good as white already, so whitening has nothing to remove."
    remedy = " If the features' own scales matter, keep them with standardise=global."
    return why + remedy * (rule == BY_CHANNEL)
