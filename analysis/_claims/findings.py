"""A study's results in plain sentences. Each claims a direction only where intervals show one."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pcbias._base.words import count, least_to_most
from pcbias._spec.naming import choices, describe, format_value
from pcbias._spec.rules import Value
from pcbias.analysis._read.compare import Change, Effect
from pcbias.analysis._read.statistics import Statistics
from pcbias.analysis._read.study import Study
from pcbias.analysis._stats.interval import TIED
from pcbias.analysis._stats.loc import networks_needed

_SUBJECTS = {
    ("whiten", "zca"): "Whitening",
    ("labels", "shuffled"): "Shuffling the labels",
    ("amplify", "top"): "Amplifying the top PCs",
    ("amplify", "bottom"): "Amplifying the bottom PCs",
}
_PLAIN = ("none", "real")
_NEGLIGIBLE_VARIANCE = 0.01


class Finding(NamedTuple):
    lead: str
    detail: str


def findings(analysis: Statistics) -> list[Finding]:
    return [*_agreement(analysis), *_settings(analysis), *_caveats(analysis)]


def _agreement(analysis: Statistics) -> Iterator[Finding]:
    locs = {id: summary.train.loc for id, summary in analysis.summaries.items()}
    values = {id: loc.r for id, loc in locs.items() if loc.r is not None}
    if not values:
        detail = "It needs two networks that finish training, and scores that aren't all tied."
        yield Finding("No condition has an LOC.", detail)
        return
    lowest, highest = min(values, key=values.__getitem__), max(values, key=values.__getitem__)

    def quoted(id: str) -> str:
        return f"{values[id]:.2f}{_where(analysis.study, id)}"

    sides = least_to_most(locs[id].n_per_side for id in values)
    size = f"{sides} network{'s' * (sides != '1')}"
    agreeing = sum((locs[id].low or 0) > 0 for id in values)
    if agreeing == 0:
        lead = "The evidence doesn't show that networks agree on the order of learning."
    elif len(locs) == 1:
        lead = "Networks agree on the order of learning."
    else:
        share = "all" if agreeing == len(locs) else f"{agreeing} of"
        lead = f"Networks agree on the order of learning in {share} {len(locs):,} conditions."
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
    yield Finding(lead, detail)


def _settings(analysis: Statistics) -> Iterator[Finding]:
    study = analysis.study
    for axis in sorted(study.axes, key=lambda axis: not choices(axis)):
        steps: dict[tuple[Value, Value], list[Effect]] = {}
        for effect in analysis.effects:
            if effect.pair.axis == axis and effect.final:
                ends = (effect.pair.baseline, effect.pair.condition)
                old, new = (study.conditions[id][axis] for id in ends)
                steps.setdefault((old, new), []).append(effect)
        order = {value: i for i, value in enumerate(study.values(axis))}
        keys = sorted(steps, key=lambda step: (order.get(step[1], 0), len(steps[step])))
        for old, new in keys if choices(axis) else keys[-1:]:  # A number's widest step.
            subject = f"Changing {axis} from {format_value(old)} to {format_value(new)}"
            if old in _PLAIN:
                subject = _SUBJECTS.get((axis, str(new)), subject)
                subject = f"The transform {new}" if axis == "transform" else subject
            yield _effect(analysis, subject, steps[old, new])


def _effect(analysis: Statistics, subject: str, effects: list[Effect]) -> Finding:
    study = analysis.study
    changes = [(effect.final, effect.pair) for effect in effects if effect.final]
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
    if fastest := [effect.fastest for effect in effects if effect.fastest]:
        sentences.append(f"On the fastest 20% it {_summary(fastest)}.")
    if matched := [effect.matched for effect in effects if effect.matched]:
        some = "" if len(matched) == len(effects) else ", where the two sides share one,"
        sentences.append(f"At matched training accuracy{some} it {_summary(matched)}.")
    elif all(effect.matched_accuracy is None for effect in effects):
        sentences.append("No training accuracy is common to both sides, so none can be matched.")
    return Finding(f"{subject} {_summary([c for c, _ in changes])}.", " ".join(sentences))


def _summary(changes: list[Change]) -> str:
    """Such as `lowers LOC in 3 of 4 pairs (median change -0.31)`."""
    if all(math.isnan(change.size.low) for change in changes):
        return "can't be judged, with too few networks for an interval"
    signs = [change.sign for change in changes]
    parts = [(verb, signs.count(s)) for verb, s in (("lowers", -1), ("raises", 1)) if s in signs]
    parts.sort(key=lambda part: -part[1])
    median = _median([change.size.value for change in changes])
    if len(changes) == 1:
        return f"{parts[0][0] if parts else 'makes no clear change to'} LOC ({median})"
    if not parts:
        text = f"makes no clear change to LOC in any of {len(changes):,} pairs"
    else:
        share = "all" if parts[0][1] == len(changes) else f"{parts[0][1]:,} of"
        pairs = "both" if share == "all" and len(changes) == 2 else f"{share} {len(changes):,}"
        text = f"{parts[0][0]} LOC in {pairs} pairs"
        text += "".join(f" and {verb} it in {n:,}" for verb, n in parts[1:])
    return f"{text} (median {median})"


def _median(sizes: list[float]) -> str:
    return f"{round(statistics.median(sizes), 2) + 0.0:+.2f}"  # Adding zero drops the sign of -0.


def _where(study: Study, id: str, without: str = "") -> str:
    """A condition inside a sentence. With many axes, those at their plain value go unsaid."""
    condition = study.conditions[id]
    keys = [axis for axis in study.axes if axis != without]
    if len(keys) > 2:
        keys = [key for key in keys if condition.settings().get(key) not in _PLAIN]
    return f" ({describe(condition, keys).replace(' ', ', ')})" if keys else ""


def _caveats(analysis: Statistics) -> Iterator[Finding]:
    study = analysis.study
    shares = [row["amplified_variance"] for row in study.rows.values()]
    if weak := [share for share in shares if share is not None and share < _NEGLIGIBLE_VARIANCE]:
        yield Finding(
            f"Amplification barely changes the data in {count(len(weak), 'condition')}.",
            f"The amplified PCs end up with at most {100 * max(weak):.2g}% of the variance. "
            "A larger amplify_strength or amplify_share would make it a real test.",
        )
    splits = [summary.train for summary in analysis.summaries.values()]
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
    for state, verb, detail in (
        ("diverged", "diverged", "They are left out of the statistics. Try a lower lr."),
        ("failed", "failed", "`pcbias status` gives the reasons."),
        ("missing", "still to train", "Run the sweep again to finish it."),
    ):
        if numbers := [row[state] for row in analysis.counts.values() if row[state]]:
            lead = f"{count(sum(numbers), 'member')} {verb}, in {count(len(numbers), 'condition')}."
            yield Finding(lead, detail)
