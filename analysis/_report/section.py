"""One sweep's part of the report: its rows of every table, its files and its part of the page.

The store's memo keeps it, so a sweep that hasn't changed costs a later report almost nothing.
"""

import base64
import functools
from collections.abc import Sequence
from typing import Any, Protocol

import pyarrow as pa

from pcbias._store.schemas import Row, stacked
from pcbias.analysis._report.assessment import ListedFigure
from pcbias.analysis._report.content import Content, place_of
from pcbias.analysis._report.stamps import ReportWriter, Stamps
from pcbias.analysis._tables.derived import derived_tables
from pcbias.analysis._tables.selection import Selection
from pcbias.analysis._tables.study import Study

_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd")


class Section(Protocol):
    studies: list[Study]

    @property
    def names(self) -> Sequence[str]:
        """Of its tables."""

    def table(self, name: str) -> pa.Table: ...

    def write(self) -> Row:
        """Give the writer its files. Returns what `page.render_sweep` made."""


def memo_name(sweep: str) -> str:
    return f"sections/{sweep}"


class Recalled:
    """A section as the last report had it."""

    def __init__(self, studies: list[Study], kept: Row, writer: ReportWriter, stamp: str) -> None:
        self.studies, self._kept, self._writer, self._stamp = studies, kept, writer, stamp

    @property
    def names(self) -> Sequence[str]:
        return list(self._kept["tables"])

    def table(self, name: str) -> pa.Table:
        return pa.ipc.open_stream(base64.b64decode(self._kept["tables"][name])).read_all()

    def write(self) -> Row:
        self._writer.keep(self._stamp)
        return self._kept["page"]


class Computed:
    """Its experiments run at once, and their figures wait for `write`."""

    def __init__(
        self, selection: Selection, stamps: Stamps, writer: ReportWriter, all_figures: bool
    ) -> None:
        self.studies, self._selection = selection.studies, selection
        self._stamps, self._writer, self._all_figures = stamps, writer, all_figures
        self._figures: list[tuple[str, ListedFigure, Any]] = []
        self._content = Content(selection, lambda study: functools.partial(self._list, study))

    @property
    def names(self) -> Sequence[str]:
        return self._content.names

    def table(self, name: str) -> pa.Table:
        return self._content.table(name)

    def write(self) -> Row:
        from pcbias.analysis._report.explorer import write_explorer
        from pcbias.analysis._report.page import render_sweep

        writer, content, sweep = self._writer, self._content, self.studies[0].sweep
        with writer.collecting(stamp := self._stamps.of_sweep(self.studies)):
            while self._figures:
                draw(writer, *self._figures.pop(0))
            for assessment in content.assessments:
                writer.write(assessment.images)
            write_explorer(writer, self._stamps, content, self._all_figures)
            page = render_sweep(content, writer)
        tables = {name: _as_text(self.table(name)) for name in self.names}
        kept = {"all_figures": self._all_figures, "page": page, "tables": tables}
        self._selection.store.memo.put(memo_name(sweep), stamp, kept)
        return page

    def _list(self, study: Study, figure: ListedFigure, drawing: Any) -> None:
        stamp = self._stamps.of(self._stamps.of_study(study), figure.path, figure.caption)
        self._figures.append((stamp, figure, drawing if figure.main or self._all_figures else None))


def draw(writer: ReportWriter, stamp: str, figure: ListedFigure, drawing: Any) -> None:
    """Keep the figure if it is current, or else draw it. A single condition's is a small PNG."""
    if writer.has(f"{figure.path}.png") or writer.keep(stamp):  # Sweeps share conditions.
        return
    if drawing is not None:
        from pcbias.analysis._figures import style  # Matplotlib is slow to import.

        small = bool(figure.condition)
        files = style.render(
            drawing, dpi=100 if small else style.DPI, pdf=not small, data=figure.data
        )
        writer.write({f"{figure.path}.{suffix}": files[suffix] for suffix in files}, stamp)


def _as_text(table: pa.Table) -> str:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=_COMPRESSED) as stream:
        stream.write_table(table)
    return base64.b64encode(sink.getvalue()).decode()


def whole_table(name: str, sections: Sequence[Section], selection: Selection) -> pa.Table:
    """A table of the report, from all its sections. A condition's own rows come once."""
    declared = derived_tables().get(name)
    if declared and declared.per_store:
        return declared.compute(selection)
    if not declared or name == "claims":  # These are in the order of the page.
        sections = sorted(sections, key=lambda section: place_of(section.studies[0].analysis))
    parts, seen = [declared.schema.empty_table()] if declared else [], set[str]()
    for part in (section.table(name) for section in sections if name in section.names):
        if declared and declared.per_condition:
            ids = part["condition"].to_pylist()
            part = part.filter(pa.array([id not in seen for id in ids], pa.bool_()))
            seen.update(ids)
        parts.append(part)
    return stacked(parts).combine_chunks()
