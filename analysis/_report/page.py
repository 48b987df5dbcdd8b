"""Renders the report's page from the templates in `web/`. Its figures are embedded in it."""

import base64
import functools
from collections.abc import Iterator

import jinja2
import pyarrow as pa

from pcbias._base.version import VERSION
from pcbias._base.words import count
from pcbias._conditions.rules import format_value
from pcbias._store.inventory import Inventory
from pcbias._store.schemas import Row
from pcbias.analysis._claims.claim import tally
from pcbias.analysis._report.assessment import ListedFigure
from pcbias.analysis._report.content import Content
from pcbias.analysis._report.stamps import ReportWriter
from pcbias.analysis._stats.interval import in_words, of_optional
from pcbias.analysis._tables.derived.forecasts import Comparison
from pcbias.analysis._tables.study import Study


def render_page(
    content: Content, predictions: list[tuple[Comparison, ListedFigure]], writer: ReportWriter
) -> str:
    """It shows those of the listed figures that `writer` has."""
    selection, chapters = content.selection, content.chapters
    every_row = functools.cache(lambda name: content.tables[name].to_pylist())

    def rows(name: str, study: Study) -> list[Row]:
        """A derived table's rows about the study's conditions."""
        own = (row for row in every_row(name) if row["condition"] in study.conditions)
        return [row for row in own if row.get("sweep", study.sweep) == study.sweep]

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["drawn"] = lambda figure: writer.has(f"{figure.path}.png")
    environment.filters["data_uri"] = _data_uri
    environment.globals.update(
        by_condition=lambda rows: {row["condition"]: row for row in rows},
        count=count,
        format_value=format_value,
        image=lambda figure: _data_uri(writer.read(f"{figure.path}.png")),
        in_words=in_words,
        interval=of_optional,
        rows=rows,
        shown_columns=_shown_columns,
        tally=tally,
        troubles=lambda studies: list(_troubles(studies, selection.usable)),
    )
    return environment.get_template("report.html").render(
        chapters=chapters,
        claims=[row for chapter in chapters for row in chapter.claims],
        explored=[evidence.study for evidence in content.explored],
        labels={study.data_id: study.label for study in selection.studies},
        laid_out=[each for each in content.assessments if each.layout],
        losses=selection.inventory.losses,
        predictions=predictions,
        version=VERSION,
    )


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
