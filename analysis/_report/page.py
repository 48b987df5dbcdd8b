"""The self-contained HTML page."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources

import jinja2

from pcbias._base.version import VERSION
from pcbias._base.words import count
from pcbias._spec.settings import format_value
from pcbias._store.ledger import Inventory, Row, spans
from pcbias.analysis._claims.findings import Finding, in_words, tally, with_bounds
from pcbias.analysis._drawing import Examples
from pcbias.analysis._read.statistics import Analysis, effect_row, loc_row
from pcbias.analysis._read.study import Study
from pcbias.analysis._report.assessment import Experiment
from pcbias.analysis._report.forecasts import Comparison


@dataclass(frozen=True)
class Section:
    analysis: Analysis
    findings: list[Finding]
    figures: dict[str, bytes]  # PNGs by name.
    cards: dict[str, bytes]  # PNGs by condition.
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
                    "axes": study.cells(id),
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
            step = " → ".join(format_value(getattr(condition, pair.axis)) for condition in ends)
            where = study.name(pair.condition, without=pair.axis)
            rows.append(effect_row(study.sweep, effect) | {"step": step, "where": where})
        return rows


def render_page(
    experiments: list[Experiment],
    comparisons: list[Comparison],
    sections: list[Section],
    inventory: Inventory,
) -> str:
    folder = resources.files("pcbias.analysis._report")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: folder.joinpath(name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["png"] = lambda png: (
        "data:image/png;base64," + base64.b64encode(png).decode()
    )
    environment.tests["bound"] = lambda name: name.endswith(("_low", "_high"))
    environment.globals.update(
        count=count,
        in_words=in_words,
        with_bounds=with_bounds,
        tally=tally,
        troubles=lambda studies: list(_troubles(studies, inventory)),
    )
    return environment.get_template("report.html").render(
        claims=[row for experiment in experiments for row in experiment.claims],
        experiments=experiments,
        comparisons=comparisons,
        sections=sections,
        damaged=inventory.damaged,
        version=VERSION,
    )


def _troubles(studies: list[Study], inventory: Inventory) -> Iterator[tuple[str, str, str, str]]:
    for study in studies:
        for id in study.conditions:
            for state in ("diverged", "failed"):
                if rows := inventory.in_state(id, state):
                    yield (
                        study.name(id),
                        state,
                        spans([r["member"] for r in rows]),
                        rows[0]["reason"],
                    )
