"""What the grid and the comparison show of one study: its conditions, pairs and findings."""

from collections.abc import Container, Iterator

import numpy as np

from pcbias._conditions.rules import format_value
from pcbias._store.schemas import Row
from pcbias.analysis._report.content import Content
from pcbias.analysis._report.details import packed, rounded
from pcbias.analysis._stats.consistency import weighted_sum
from pcbias.analysis._stats.interval import UNDEFINED, Interval, of_optional
from pcbias.analysis._tables.derived.axes import Mean, ranking
from pcbias.analysis._tables.derived.comparisons import correlations
from pcbias.analysis._tables.derived.conditions import counts
from pcbias.analysis._tables.derived.consistency import matched_accuracy
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.summary import Summary

_CHANGES = [name + end for name in ("change_kappa", "change_10") for end in ("", "_low", "_high")]


def grid_data(content: Content, evidence: Evidence, detailed: list[str]) -> Row:
    """A condition is known by its place in `conditions`. Long tables are packed, row by row."""
    study, summaries = evidence.study, evidence.summaries
    places = {id: place for place, id in enumerate(study.conditions)}
    effects = [
        [study.axes.index(row["axis"]), places[row["baseline"]], places[row["condition"]]]
        + [row[key] for key in (*_CHANGES, "accuracy_from", "accuracy_to")]
        for row in content.table("effects").to_pylist()
        if row["condition"] in places
    ]
    correlated = [[places[c.a], places[c.b], *c.r] for c in correlations(evidence)]
    curves = [
        [places[id], curve.accuracy[i], *curve.kappa[i]]
        for id, summary in summaries.items()
        if (curve := summary.consistency)
        for i in curve.rising
    ]
    sound = [id for id in detailed if not summaries[id].caveat]
    return {
        "title": study.title,
        "axes": [[axis, list(map(format_value, study.values(axis)))] for axis in study.headings],
        "ranked": list(dict.fromkeys(mean.steps[0].setting for mean in ranking(evidence))),
        "conditions": list(_conditions(content, evidence, set(detailed))),
        "central": study.focus(sound or detailed, 1)[0],
        "accuracy": matched_accuracy(evidence),
        "curves": packed(np.array(curves, float)),
        "effects": packed(np.array(effects, float), "<f8"),
        "correlations": packed(np.array(correlated, float)),
        "findings": list(_findings(content, evidence, places)),
    }


def _conditions(content: Content, evidence: Evidence, detailed: Container[str]) -> Iterator[Row]:
    study, loc = evidence.study, content.table("loc").select(["condition", "split", "r_forecast"])
    forecasts = {r["condition"]: r["r_forecast"] for r in loc.to_pylist() if r["split"] == "train"}
    for id, count in counts(evidence).items():
        row: Row = {"id": id, "name": study.name(id), "at": study.row_of(id), "results": {}}
        row |= {"counts": count, "detailed": id in detailed}
        row["seeds"] = repr(study.conditions[id].seeded_by)
        if summary := evidence.summaries.get(id):
            results = _results(summary) | {"forecast": of_optional(forecasts.get(id), None, None)}
            row["results"] = dict(zip(results, rounded(list(results.values())), strict=True))
            row |= {"n": summary.train.loc.n_per_side, "caveat": summary.caveat}
            row["reliability"] = rounded(summary.reliability)
            row["span"] = summary.consistency and list(map(float, summary.consistency.span))
        yield row


def _results(summary: Summary) -> dict[str, Interval]:
    results = {"loc": summary.train.loc.interval, "loc_10": summary.loc_10.interval}
    results["fastest"] = summary.train.fastest.interval
    for split, own in summary.splits.items():
        value, half = own.accuracy[-1], own.accuracy_half_width[-1]
        results[f"{split}_accuracy"] = Interval(value, value - half, value + half)
        results |= {"test_loc": own.loc.interval} if split == "test" else {}
    return results


def _findings(content: Content, evidence: Evidence, places: dict[str, int]) -> Iterator[Row]:
    """One for each key. Several findings may rest on the same pairs."""
    own = (each for each in content.assessments if each.study is evidence.study)
    rows = [row for each in own for row in each.rows.get("findings", ()) if row.get("key")]
    for key, row in {row["key"]: row for row in rows}.items():
        found = {"key": key, "leads": [each["lead"] for each in rows if each["key"] == key]}
        if mean := row["mean"]:
            settings = [step.setting for step in mean.steps]
            yield found | {"settings": settings, "pairs": list(_pairs(mean, places))}
        else:
            yield found | {"conditions": [places[id] for id in row["conditions"]]}


def _pairs(mean: Mean, places: dict[str, int]) -> Iterator[Row]:
    """Each side's κ is its mean over the accuracies at which the finding compared them."""
    for each in mean.differences:
        for start in range(0, len(each.ids), 2):  # An interaction has two pairs.
            terms = [(1, curve, level) for _, curve, level in each.terms[start : start + 2]]
            levels = [weighted_sum([term]) for term in terms] or [UNDEFINED] * 2
            change = weighted_sum([(-1, *terms[0][1:]), terms[1]]) if terms else UNDEFINED
            ends = [places[id] for id in each.ids[start : start + 2]]
            *levels, change = rounded([*levels, change])
            yield {"ends": ends, "levels": levels, "change": change, "span": each.span}
