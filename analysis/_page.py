"""The self-contained HTML page."""

import base64
from dataclasses import dataclass
from importlib import resources

import jinja2

from pcbias._settings import spell
from pcbias._store.ledger import Inventory, Row, spans
from pcbias._version import VERSION
from pcbias._words import count
from pcbias.analysis._analysis import Analysis, effect_row, loc_row
from pcbias.analysis._findings import Finding, in_words


@dataclass(frozen=True)
class Section:
    analysis: Analysis
    findings: list[Finding]
    figures: dict[str, bytes]  # PNGs by name.
    cards: dict[str, bytes]  # PNGs by condition.

    def conditions(self) -> list[Row]:
        """A row of the main table for each condition."""
        study, rows = self.analysis.study, []
        for id in study.conditions:
            summary = self.analysis.summaries.get(id)
            rows.append(
                {
                    "id": id,
                    "name": study.name(id),
                    "axes": study.cells(id),
                    "counts": self.analysis.counts[id],
                    "train": summary and loc_row(id, summary, "train"),
                    "test": summary and loc_row(id, summary, "test"),
                }
            )
        return rows

    def effects(self) -> list[Row]:
        study, rows = self.analysis.study, []
        for effect in self.analysis.effects:
            pair = effect.pair
            ends = (study.conditions[id] for id in (pair.baseline, pair.condition))
            step = " → ".join(spell(getattr(condition, pair.axis)) for condition in ends)
            where = study.name(pair.condition, without=pair.axis)
            rows.append(effect_row(study.sweep, effect) | {"step": step, "where": where})
        return rows

    def troubles(self, inventory: Inventory) -> list[tuple[str, str, str, str]]:
        return [
            (
                self.analysis.study.name(id),
                state,
                spans([r["member"] for r in rows]),
                rows[0]["reason"],
            )
            for id in self.analysis.study.conditions
            for state in ("diverged", "failed")
            if (rows := inventory.in_state(id, state))
        ]


def render_page(sections: list[Section], inventory: Inventory) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["png"] = lambda png: (
        "data:image/png;base64," + base64.b64encode(png).decode()
    )
    template = environment.from_string(
        resources.files("pcbias.analysis").joinpath("report.html").read_text(encoding="utf-8")
    )
    return template.render(
        sections=sections, inventory=inventory, in_words=in_words, count=count, version=VERSION
    )
