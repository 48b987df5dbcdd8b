"""Renders the report's page from the templates in `web/`. Its figures are embedded in it."""

import base64
import functools
import re
from collections.abc import Iterator

import jinja2
import pyarrow as pa

from pcbias._base.version import VERSION
from pcbias._base.words import count
from pcbias._conditions.rules import format_value
from pcbias._store.inventory import Inventory
from pcbias._store.schemas import Row
from pcbias.analysis._claims.claim import tally
from pcbias.analysis._claims.experiment import PAPERS
from pcbias.analysis._report.assessment import Assessment, ListedFigure
from pcbias.analysis._report.content import Content, place_of
from pcbias.analysis._report.explorer import reviews
from pcbias.analysis._report.stamps import ReportWriter
from pcbias.analysis._stats.interval import in_words, of_optional
from pcbias.analysis._tables.derived.forecasts import Comparison
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.selection import Selection
from pcbias.analysis._tables.study import Study

# A heading for the contents: its level, id and text. Users' text is escaped, so it can't be one.
_HEADING = re.compile(r'<h([23]) id="([^"]+)">([^<]*)')


def render_sweep(content: Content, writer: ReportWriter) -> Row:
    """A sweep's parts of the page, as JSON. They show those of its figures that `writer` has."""
    every_row = functools.cache(lambda name: content.table(name).to_pylist())

    def rows(name: str, study: Study) -> list[Row]:
        """A derived table's rows about the study's conditions."""
        return [row for row in every_row(name) if row["condition"] in study.conditions]

    def troubles(studies: list[Study]) -> list[tuple[str, ...]]:
        return list(_troubles(studies, content.selection.usable))

    def about(evidence: Evidence) -> Row:
        study = evidence.study
        return {"slug": study.slug, "title": study.title, "comparable": len(evidence.summaries) > 1}

    def title(study: Study, id: str) -> str:
        return study.title + f": {study.name(id)}" * (len(study.conditions) > 1)

    explored = {evidence.study.slug: about(evidence) for evidence in content.explored}
    audits = {r.condition: title(study, r.condition) for study, r in reviews(content)}
    render = functools.partial(
        _render, writer, rows=rows, troubles=troubles, explored=explored, audits=audits
    )
    return {
        "chapters": [
            {
                "sweep": chapter.sweep,
                "place": place_of(chapter.assessments[0].study.analysis),
                "html": render("chapter.html", chapter=chapter),
            }
            for chapter in content.chapters
        ],
        "laid_out": [
            {"place": _place(part), "html": render(part.layout.template, part=part)}
            for part in content.assessments
            if part.layout
        ],
        "explored": list(explored.values()),
        "audits": list(audits.items()),
    }


def _place(part: Assessment) -> int:
    """Chapters have places from -1. LOC comes before them, unless it only adds to one."""
    if part.study.analysis != part.experiment:
        return len(PAPERS)
    return -3 if part.layout and part.layout.context["answer"] else -2


def render_page(
    selection: Selection,
    sweeps: list[Row],
    claims: list[Row],
    predictions: list[tuple[Comparison, ListedFigure]],
    writer: ReportWriter,
) -> str:
    """`sweeps` are from `render_sweep`."""
    chapters, laid_out, explored, audits = (
        [part for sweep in sweeps for part in sweep[key]]
        for key in ("chapters", "laid_out", "explored", "audits")
    )
    parts = sorted(chapters + laid_out, key=lambda part: part["place"])
    findings = _render(
        writer,
        "findings.html",
        first=[part for part in parts if part["place"] < -1],
        rest=[part for part in parts if part["place"] >= -1],
        claims=claims,
        labels={study.data_id: study.label for study in selection.studies},
        losses=selection.inventory.losses,
        predictions=predictions,
    )
    return _render(
        writer,
        "report.html",
        audits=dict(audits),
        contents=_HEADING.findall(findings),
        explored=explored,
        findings=findings,
        version=VERSION,
    )


def _render(writer: ReportWriter, template: str, **values: object) -> str:
    def drawn(figures: list[ListedFigure]) -> list[ListedFigure]:
        return [each for each in figures if writer.has(f"{each.path}.png")]

    def image(figure: ListedFigure) -> str:
        return _data_uri(writer.read(f"{figure.path}.png"))

    def files(figure: ListedFigure) -> list[str]:
        return [suffix for suffix in ("png", "pdf", "csv") if writer.has(f"{figure.path}.{suffix}")]

    helpers = {"drawn": drawn, "files": files, "image": image}
    return _environment().get_template(template).render(values | helpers)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = _data_uri
    environment.globals.update(
        by_condition=lambda rows: {row["condition"]: row for row in rows},
        count=count,
        format_value=format_value,
        in_words=in_words,
        interval=of_optional,
        shown_columns=_shown_columns,
        tally=tally,
    )
    return environment


def _data_uri(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _shown_columns(table: pa.Table) -> list[str]:
    """All but the keys, and the bounds of intervals, which are shown in their value's cell."""
    numbers = (column.name for column in table.schema if pa.types.is_floating(column.type))
    bounds = {name + end for name in numbers for end in ("_low", "_high")}
    return [name for name in table.column_names if name not in ("sweep", "condition", *bounds)]


def _troubles(studies: list[Study], inventory: Inventory) -> Iterator[tuple[str, ...]]:
    for study in studies:
        for id in study.conditions:
            yield from ((study.name(id), *trouble) for trouble in inventory.troubles(id))
