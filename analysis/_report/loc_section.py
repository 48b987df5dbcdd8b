"""What `loc.html` shows of a study, besides its figures."""

from dataclasses import dataclass

from pcbias._conditions.naming import format_value
from pcbias._store.ledger import Row
from pcbias.analysis._claims.caveats import Finding
from pcbias.analysis._figures.overview import Examples
from pcbias.analysis._tables.statistics import Statistics, effect_row, loc_row


@dataclass(frozen=True)
class LocSection:
    analysis: Statistics
    findings: list[Finding]
    examples: Examples | None

    def conditions(self) -> list[Row]:
        """A row of the main table for each condition."""
        study, rows = self.analysis.study, []
        for id in study.conditions:
            summary = self.analysis.summaries.get(id)
            rows.append(
                {
                    "id": id,
                    "name": study.name(id),
                    "axes": study.row_of(id),
                    "counts": self.analysis.counts[id],
                    "train": summary and loc_row(id, summary, "train"),
                    "test": summary and "test" in summary.splits and loc_row(id, summary, "test"),
                }
            )
        return rows

    def effects(self) -> list[Row]:
        study, rows = self.analysis.study, []
        for effect in self.analysis.effects:
            pair = effect.pair
            ends = (study.conditions[id] for id in (pair.baseline, pair.condition))
            step = " → ".join(format_value(condition[pair.axis]) for condition in ends)
            where = study.name(pair.condition, without=pair.axis)
            rows.append(effect_row(study.sweep, effect) | {"step": step, "where": where})
        return rows
