"""Writes a store's `report` folder, and reads its tables back."""

import contextlib
import functools
from typing import Any, NamedTuple

import pyarrow as pa

from pcbias._store.files import Damaged, Refused
from pcbias._store.inventory import Fault
from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias.analysis._claims.experiment import built_in_names
from pcbias.analysis._report.assessment import MOST_ALIKE, ListedFigure
from pcbias.analysis._report.content import Content
from pcbias.analysis._report.stamps import ReportWriter, Stamps, read_record
from pcbias.analysis._tables.derived import derived_tables
from pcbias.analysis._tables.derived.forecasts import comparisons
from pcbias.analysis._tables.joining import Joiner, own_columns
from pcbias.analysis._tables.selection import Selection
from pcbias.analysis._tables.study import Study, find_studies


class Report(NamedTuple):
    studies: list[Study]
    losses: list[Fault]  # The store's files that it leaves out.
    stamp: str


def write_report(store: Store, all_figures: bool = False) -> Report:
    """Bring the report up to date. `all_figures` also draws a figure for each condition."""
    with contextlib.suppress(Refused):
        return _update(store, all_figures)
    store.report = store.cached_report()  # A bucket doesn't say beforehand that it is read-only.
    return _update(store, all_figures)


def read_table(store: Store, name: str) -> list[Row]:
    """A table of a report that has just been written."""
    return own_columns(store.report.read_table(f"{name}.parquet")).to_pylist()


def current_table(name: str, selection: Selection) -> pa.Table | None:
    """A table from the report's folder, if the report has it and shows exactly this selection."""
    declared = derived_tables().get(name)
    users = any(study.analysis not in built_in_names() for study in selection.studies)
    if users and (not declared or declared.from_experiments):
        return None  # The folder has the outputs of a user's latest run, and this may be another.
    folder, path = selection.store.report, f"{name}.parquet"
    record = read_record(folder)
    if path in record.get("files", ()) and record["stamp"] == Stamps(selection).of_all():
        with contextlib.suppress(Damaged):
            return own_columns(folder.read_table(path))
    return None


def _update(store: Store, all_figures: bool) -> Report:
    with store.report.locked():
        writer = ReportWriter(store.report)
        for thorough in (False, True):  # Every byte is checked only if there is work to do.
            inventory, rows = store.inventory(thorough=thorough), store.conditions()
            selection = Selection(store, inventory, rows, find_studies(store, rows))
            stamps = Stamps(selection)
            report = Report(selection.studies, inventory.losses, stamps.of_all())
            if writer.is_current(report.stamp, all_figures):
                return report
        writer.start()
        _write(writer, selection, stamps, all_figures)
        writer.finish(report.stamp, all_figures)
    return report


def _write(writer: ReportWriter, selection: Selection, stamps: Stamps, all_figures: bool) -> None:
    # These import Matplotlib, which is slow.
    from pcbias.analysis._figures import forecasts, style
    from pcbias.analysis._report.explorer import write_explorer
    from pcbias.analysis._report.page import render_page

    def draw(shown: str, figure: ListedFigure, drawing: Any) -> None:
        """`shown` is the stamp of its results. A single condition's figure is a small PNG."""
        stamp = stamps.of(shown, figure.path, figure.caption)
        done = writer.has(f"{figure.path}.png") or writer.keep(stamp)  # Sweeps share conditions.
        if not done and (figure.main or all_figures):
            small = bool(figure.condition)
            files = style.render(drawing, dpi=100 if small else style.DPI, pdf=not small)
            writer.write({f"{figure.path}.{suffix}": files[suffix] for suffix in files}, stamp)

    content = Content(selection, lambda study: functools.partial(draw, stamps.of_study(study)))
    for assessment in content.assessments:
        writer.write(assessment.images)
    store, inventory, predictions = selection.store, selection.usable, []
    for place, comparison in enumerate(comparisons(store, inventory)):
        id, caption = comparison.forecast, forecasts.PREDICTION_CAPTION
        figure = ListedFigure("prediction", f"figures/prediction-{id}", caption, place < MOST_ALIKE)
        shown = stamps.of(comparison.title, comparison.rows, stamps.of_condition(id))
        draw(shown, figure, functools.partial(forecasts.prediction, store, inventory, comparison))
        predictions.append((comparison, figure))
    joiner = Joiner(selection)
    writer.write_tables({name: joiner.joined(table) for name, table in content.tables.items()})
    write_explorer(writer, stamps, content, all_figures)
    writer.write({"index.html": render_page(content, predictions, writer).encode()})
