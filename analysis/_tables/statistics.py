"""Everything that is computed about one study, and its rows in the report's tables."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from pcbias._store.ledger import Inventory, Ledger, Row
from pcbias.analysis._stats.interval import UNDEFINED, as_columns
from pcbias.analysis._stats.loc import Estimate, networks_needed
from pcbias.analysis._tables.compare import Change, Correlation, Effect, correlations, effects
from pcbias.analysis._tables.repeats import REPEATED
from pcbias.analysis._tables.study import Study
from pcbias.analysis._tables.summary import Summary, grouped_accessibility, summarise


@dataclass(frozen=True)
class Statistics:
    study: Study
    summaries: dict[str, Summary]  # Of the conditions that have a usable member.
    effects: list[Effect]
    correlations: list[Correlation]
    counts: dict[str, Row]


def analyse(
    study: Study, ledger: Ledger, inventory: Inventory, known: dict[str, Summary]
) -> Statistics:
    """`known` holds the summaries so far, since sweeps share conditions, and gains this study's."""
    counts = {}
    for id, condition in study.conditions.items():
        records = condition.traits.records
        members = inventory.measured(id, records)
        if members and id not in known and "predictions" in records:
            known[id] = summarise(ledger, id, members, condition)
        counts[id] = count_row(study, id, inventory)
    summaries = {id: known[id] for id in study.conditions if id in known}
    between = correlations(
        study, summaries, lambda id: grouped_accessibility(ledger, id, summaries[id].members).filled
    )
    return Statistics(study, summaries, effects(study, summaries), between, counts)


def count_row(study: Study, id: str, inventory: Inventory) -> Row:
    states = inventory.counts(study.rows[id])
    return {
        "sweep": study.sweep,
        "condition": id,
        "members": len(inventory.measured(id, study.conditions[id].traits.records)),
        "diverged": len(inventory.in_state(id, "diverged")),
        REPEATED: len(inventory.in_state(id, REPEATED)),
        "failed": states["failed"],
        "missing": states["missing"],
    }


def loc_row(id: str, summary: Summary, split: str) -> Row:
    s = summary.splits[split]

    def needed(r: float | None, target: float) -> int | None:
        return None if r is None or r < 1e-6 else networks_needed(r, s.loc.n_per_side, target)

    return {
        "condition": id,
        "split": split,
        "members": len(summary.members),
        "n_per_side": s.loc.n_per_side,
        **columns("r", s.loc),
        "n_fastest_per_side": s.fastest.n_per_side,
        "n_fastest_choosers": len(summary.members) - 2 * s.fastest.n_per_side,
        **columns("r_fastest", s.fastest),
        "n_for_95": needed(s.loc.r, 0.95),
        "n_for_95_low": needed(s.loc.high, 0.95),
        "n_for_95_high": needed(s.loc.low, 0.95),
        "n_for_99": needed(s.loc.r, 0.99),
        "accuracy": s.accuracy[-1],
        "caveat": summary.caveat,
    }


def progress_rows(id: str, summary: Summary) -> Iterator[Row]:
    for split, s in summary.splits.items():
        for epoch, (accuracy, half) in enumerate(
            zip(s.accuracy, s.accuracy_half_width, strict=True)
        ):
            row = {"condition": id, "split": split, "epoch": epoch}
            row |= {"loss": s.loss[epoch], "accuracy": accuracy}
            if len(summary.members) > 1:
                row |= {"accuracy_low": accuracy - half, "accuracy_high": accuracy + half}
            if split == "train" and epoch in summary.bimodality:
                found = zip(
                    ("bimodality", "bimodality_null"), summary.bimodality[epoch], strict=True
                )
                row |= {key: value for key, value in found if not math.isnan(value)}
            yield row | columns("r", s.so_far.get(epoch, Estimate(0)))


def effect_row(sweep: str, effect: Effect) -> Row:
    pair, matched = effect.pair, effect.matched
    return {
        "sweep": sweep,
        "axis": pair.axis,
        "baseline": pair.baseline,
        "condition": pair.condition,
        "n_per_side": effect.final.n_per_side if effect.final else None,
        **_change_columns("change", effect.final),
        **_change_columns("change_fastest", effect.fastest),
        **_change_columns("change_matched", matched),
        "matched_accuracy": effect.matched_accuracy,
        "r_matched_baseline": matched.before if matched else None,
        "r_matched": matched.after if matched else None,
    }


def correlation_rows(analysis: Statistics) -> Iterator[Row]:
    for c in analysis.correlations:
        n_a, n_b = (len(analysis.summaries[id].members) for id in (c.a, c.b))
        row = {"sweep": analysis.study.sweep, "condition_a": c.a, "condition_b": c.b}
        yield row | {"n_a": n_a, "n_b": n_b} | as_columns("r", c.r) | {"ceiling": c.ceiling}


def columns(name: str, estimate: Estimate) -> Row:
    return as_columns(name, estimate.interval) | {f"{name}_note": estimate.note}


def _change_columns(name: str, change: Change | None) -> Row:
    return as_columns(name, change.size if change else UNDEFINED)
