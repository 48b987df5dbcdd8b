"""The tables `pooled` and `pooled_effects`: means over several draws of a subsample.

Each draw has its own examples and its own networks. So Student's interval over the draws covers
both, where every other interval covers the networks alone.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from pcbias._conditions.condition import Condition
from pcbias._store.schemas import Row
from pcbias.analysis._stats.consistency import shared_span
from pcbias.analysis._stats.interval import UNDEFINED, Interval
from pcbias.analysis._tables.declaration import SWEEP, DerivedTable, number, text, whole
from pcbias.analysis._tables.derived.comparisons import pairs
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.selection import Selection
from pcbias.analysis._tables.summary import Summary

# For each draw, the ids and summaries of the same conditions.
Found = list[tuple[Sequence[str], Sequence[Summary]]]


def _pools(selection: Selection) -> Iterator[list[Evidence]]:
    """The studies of a sweep that are draws of one source, by seed. Any shared ones come last."""
    store, by_slug = selection.store, {each.study.slug: each for each in selection.evidence}
    seeds = defaultdict[tuple[str, str], dict[str, int]](dict)
    for slug, each in by_slug.items():
        if store.has("draws", id := each.study.data_id):
            for row in store.table("draws", id).to_pylist():
                seeds[each.study.sweep, row["pool"]].setdefault(slug, row["subsample_seed"])
    # A seed that comes twice shows that the inputs were edited between runs.
    pools = {frozenset(own): own for own in seeds.values() if 1 < len({*own.values()}) == len(own)}
    pools = {slugs: own for slugs, own in pools.items() if not any(slugs < o for o in pools)}
    times = Counter(slug for slugs in pools for slug in slugs)
    for own in pools.values():
        yield [by_slug[slug] for _, _, slug in sorted((times[s], own[s], s) for s in own)]


def _same_in_each_draw(c: Condition) -> frozenset[object]:
    """The scores that a sampler ranks by are the draw's own."""
    return frozenset(item for item in c.settings().items() if item[0] != f"{c.sampler}.scores")


def _gathered(pool: list[Evidence], in_pairs: bool) -> Iterator[tuple[str, Found]]:
    """Each condition or pair that is sound in two draws or more, with the pair's axis."""
    found: dict[tuple[str, object], Found] = defaultdict(list)
    for each in pool:
        sets: list[tuple[str, Sequence[str]]] = [("", [id]) for id in each.summaries]
        if in_pairs:
            sets = [(pair.axis, [pair.baseline, pair.condition]) for pair in pairs(each)]
        for axis, ids in sets:
            summaries = [each.summaries[id] for id in ids]
            if not any(summary.caveat for summary in summaries):
                key = tuple(_same_in_each_draw(each.study.conditions[id]) for id in ids)
                found[axis, key].append((ids, summaries))
    return ((axis, own) for (axis, _), own in found.items() if len(own) > 1)


def _row(found: Found, signs: Sequence[int], names: Sequence[str]) -> Row:
    """`names` are the columns of κ, LOC and test accuracy, each a sum with these signs."""
    span = shared_span(*(summary.consistency for _, own in found for summary in own))

    def statistics(summary: Summary) -> list[float]:
        curve = summary.consistency
        kappa = curve.level(span).value if curve and span else math.nan
        return [kappa, summary.loc_10.interval.value, summary.test_accuracy.value]

    by_draw = np.array([np.dot(signs, list(map(statistics, own))) for _, own in found])
    means = (Interval.mean(own) if np.isfinite(own).all() else UNDEFINED for own in by_draw.T)
    about = {"condition": found[0][0][-1], "draws": len(found)}
    ends = dict(zip(("accuracy_from", "accuracy_to"), span or (), strict=False))
    return about | ends | dict(zip(names, means, strict=True))


def _condition_rows(selection: Selection) -> Iterator[Row]:
    for pool in _pools(selection):
        for _, found in _gathered(pool, in_pairs=False):
            yield {"sweep": pool[0].study.sweep} | _row(found, [1], ["kappa", "r_10", "accuracy"])


def _effect_rows(selection: Selection) -> Iterator[Row]:
    for pool in _pools(selection):
        for axis, found in _gathered(pool, in_pairs=True):
            pair = {"sweep": pool[0].study.sweep, "axis": axis, "baseline": found[0][0][0]}
            yield pair | _row(found, [-1, 1], ["change_kappa", "change_10", "change_accuracy"])


def _over_draws(name: str, meaning: str) -> list[pa.Field]:
    ends = {"low": "lower", "high": "upper"}.items()
    words = "The {} end of the 95% interval of {}, over draws of the data and their networks"
    return [number(name, meaning), *(number(f"{name}_{k}", words.format(v, name)) for k, v in ends)]


_ABOUT = [
    text("condition", "The condition's id in the first of those draws that no other pool has"),
    whole("draws", "The draws of the subsample in which training was sound"),
    number("accuracy_from", "The lowest training accuracy at which κ is taken, in every draw"),
    number("accuracy_to", "The highest"),
]

POOLED = DerivedTable(
    "pooled",
    "sweep and condition that it ran on several draws of a subsample",
    [
        SWEEP,
        *_ABOUT,
        *_over_draws("kappa", "The mean of κ over those accuracies"),
        *_over_draws("r_10", "LOC on the training split, with 10 networks in each half"),
        *_over_draws("accuracy", "The final test accuracy"),
    ],
    per_store=_condition_rows,
    pools_conditions=True,
)

POOLED_EFFECTS = DerivedTable(
    "pooled_effects",
    "row of effects that a sweep has on several draws of a subsample",
    [
        SWEEP,
        text("axis", "The setting in which the two conditions differ"),
        text("baseline", "The id of the condition with the setting's first sound value"),
        *_ABOUT,
        *_over_draws("change_kappa", "The condition's κ minus the baseline's, at equal accuracy"),
        *_over_draws("change_10", "The change in LOC with 10 networks in each half"),
        *_over_draws("change_accuracy", "The change in the final test accuracy"),
    ],
    per_store=_effect_rows,
    pools_conditions=True,
)
