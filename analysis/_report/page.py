"""The report's page. Its findings and figures need no other file, and `explorer/` adds the rest."""

import base64
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources

import jinja2
import pyarrow as pa

from pcbias._base.version import VERSION
from pcbias._base.words import count
from pcbias._store.ledger import Inventory, Row
from pcbias.analysis._claims.claim import tally
from pcbias.analysis._report.assessment import Assessment, Drawn
from pcbias.analysis._report.forecasts import Comparison
from pcbias.analysis._stats.interval import in_words, of_optional
from pcbias.analysis._tables.study import Study


@dataclass(frozen=True)
class Chapter:
    """One sweep's experiment, over all its datasets."""

    parts: list[Assessment]

    @property
    def sweep(self) -> str:
        return self.parts[0].study.sweep

    @property
    def figures(self) -> list[Drawn]:
        return [figure for part in self.parts for figure in part.figures]

    @functools.cached_property
    def claims(self) -> list[Row]:
        """A claim that no dataset could measure gets one row, which says so."""
        by_claim: dict[tuple[int, str], list[Row]] = {}
        for row in (row for part in self.parts for row in part.claims):
            by_claim.setdefault((row["place"], row["claim"]), []).append(row)
        kept = ([r for r in own if r["data_id"]] or own[:1] for _, own in sorted(by_claim.items()))
        return [row for own in kept for row in own]

    @functools.cached_property
    def tables(self) -> dict[str, tuple[str, pa.Table]]:
        merged = Assessment(self.parts[0].study, "")
        for name, (caption, table) in (item for part in self.parts for item in part.tables.items()):
            merged.add_table(name, caption, table)
        return merged.tables


def render_page(
    chapters: list[Chapter],
    comparisons: list[Comparison],
    laid_out: list[Assessment],
    explored: list[Study],
    inventory: Inventory,
    loc: list[Row],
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
    environment.globals.update(
        count=count,
        in_words=in_words,
        interval=of_optional,
        shown_columns=_shown_columns,
        tally=tally,
        troubles=lambda studies: list(_troubles(studies, inventory)),
    )
    return environment.get_template("report.html").render(
        claims=[row for chapter in chapters for row in chapter.claims],
        chapters=chapters,
        comparisons=comparisons,
        laid_out=laid_out,
        explored=explored,
        forecasts={row["condition"]: row for row in loc if row["split"] == "train"},
        losses=inventory.losses,
        labels={part.study.data_id: part.study.label for each in chapters for part in each.parts},
        version=VERSION,
    )


def _shown_columns(table: pa.Table) -> list[str]:
    """An interval's bounds are shown in its value's cell."""
    numbers = (column.name for column in table.schema if pa.types.is_floating(column.type))
    bounds = {name + end for name in numbers for end in ("_low", "_high")}
    return [name for name in table.column_names if name not in ("sweep", "condition", *bounds)]


def _troubles(studies: list[Study], inventory: Inventory) -> Iterator[tuple[str, ...]]:
    for study in studies:
        for id in study.conditions:
            yield from ((study.name(id), *trouble) for trouble in inventory.troubles(id))
