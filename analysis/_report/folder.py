"""Writes a store's `report` folder, and reads its tables back."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pcbias._store.files import Damaged, Refused
from pcbias._store.inventory import Fault
from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias.analysis._claims.experiment import built_in_names
from pcbias.analysis._report.assessment import MOST_ALIKE, ListedFigure
from pcbias.analysis._report.section import (
    Computed,
    Recalled,
    Section,
    draw,
    memo_name,
    whole_table,
)
from pcbias.analysis._report.stamps import ReportWriter, Stamps, read_record
from pcbias.analysis._tables.derived import derived_tables
from pcbias.analysis._tables.derived.forecasts import Comparison, comparisons
from pcbias.analysis._tables.joining import Joiner, own_columns
from pcbias.analysis._tables.selection import Selection
from pcbias.analysis._tables.study import Study, find_studies

Read = Callable[[str], list[Row]]  # One of the report's tables, by its name.


class Report(NamedTuple):
    studies: list[Study]
    losses: list[Fault]  # The store's files that it leaves out.
    stamp: str
    sweeps: dict[str, str]  # Each one's stamp.


def write_report(
    store: Store, all_figures: bool = False, answer: Callable[[Report, Read], object] | None = None
) -> Report:
    """Bring the report up to date. `all_figures` also draws a figure for each condition.

    `answer` is called as soon as the numbers are known, before any figure is drawn.
    """
    with store.remembering():
        with contextlib.suppress(Refused):
            return _update(store, all_figures, answer)
        store.report = store.cached_report()  # A bucket doesn't say first that it is read-only.
        return _update(store, all_figures, answer)


def read_table(store: Store, name: str, conditions: list[str] | None = None) -> list[Row]:
    """A table of a report that has just been written, or its rows about some conditions."""
    table = own_columns(store.report.read_table(f"{name}.parquet"))
    if conditions is not None:
        table = table.filter(pc.is_in(table["condition"], pa.array(conditions, pa.string())))
    return table.to_pylist()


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


def _update(
    store: Store, all_figures: bool, answer: Callable[[Report, Read], object] | None
) -> Report:
    with store.report.locked():
        writer, recall = ReportWriter(store.report), functools.cache(store.memo.get)

        def kept(sweep: str, stamp: str) -> Row | None:
            found = recall(memo_name(sweep), stamp) if writer.holds(stamp) else None
            return found if found and found["all_figures"] >= all_figures else None

        rows = store.conditions()
        studies, inventory, checked = find_studies(store, rows), store.inventory(), set[str]()
        sweeps = {study.sweep: [s for s in studies if s.sweep == study.sweep] for study in studies}
        while True:  # Every byte is checked, but only of the conditions that are to be read.
            stamps = Stamps(selection := Selection(store, inventory, rows, studies))
            by_sweep = {sweep: stamps.of_sweep(own) for sweep, own in sweeps.items()}
            report = Report(studies, inventory.losses, stamps.of_all(), by_sweep)
            if writer.is_current(report.stamp, all_figures):
                if answer:
                    answer(report, functools.partial(read_table, store))
                return report
            stale = (s for s in studies if not kept(s.sweep, by_sweep[s.sweep]))
            wanted = set(rows) if store.forecasts() else {id for s in stale for id in s.conditions}
            if wanted <= checked:
                break
            checked |= wanted
            inventory = store.inventory(thorough=True, within=checked)

        writer.start()
        sections: list[Section] = [
            Recalled(own, found, writer, by_sweep[sweep])
            if (found := kept(sweep, by_sweep[sweep]))
            else Computed(selection.of_studies(own), stamps, writer, all_figures)
            for sweep, own in sweeps.items()
        ]
        table = functools.cache(lambda name: whole_table(name, sections, selection))
        if answer:
            answer(report, lambda name: table(name).to_pylist())
        _write(writer, selection, stamps, sections, table, all_figures)
        writer.finish(report.stamp, all_figures)
    return report


def _write(
    writer: ReportWriter,
    selection: Selection,
    stamps: Stamps,
    sections: list[Section],
    table: Callable[[str], pa.Table],
    all_figures: bool,
) -> None:
    from pcbias.analysis._report.page import render_page  # A reader needs no templates.

    # The kept ones go first, so that no other draws again a figure that they share.
    pages = {s: s.write() for s in sorted(sections, key=lambda s: isinstance(s, Computed))}
    predictions = list(_predictions(writer, selection, stamps, all_figures))
    declared = (name for name, each in derived_tables().items() if each.in_report)
    names, joiner = {*declared, *(name for s in sections for name in s.names)}, Joiner(selection)
    writer.write_tables({name: joiner.joined(table(name)) for name in names})
    parts, claims = [pages[section] for section in sections], table("claims").to_pylist()
    writer.write(
        {"index.html": render_page(selection, parts, claims, predictions, writer).encode()}
    )


def _predictions(
    writer: ReportWriter, selection: Selection, stamps: Stamps, all_figures: bool
) -> Iterator[tuple[Comparison, ListedFigure]]:
    """Draws each forecast in closed form against the trained ensembles."""
    if not (store := selection.store).forecasts():
        return
    from pcbias.analysis._figures.forecasts import PREDICTION_CAPTION, prediction

    for place, comparison in enumerate(comparisons(store, selection.usable)):
        id, main = comparison.forecast, place < MOST_ALIKE
        figure = ListedFigure("prediction", f"figures/prediction-{id}", PREDICTION_CAPTION, main)
        stamp = stamps.of(comparison.title, comparison.rows, stamps.of_condition(id), figure.path)
        drawing = functools.partial(prediction, store, selection.usable, comparison)
        draw(writer, stamp, figure, drawing if main or all_figures else None)
        yield comparison, figure
