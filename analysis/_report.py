"""Writes a store's `report` folder: tables, figures and the page."""

import contextlib
import functools
from pathlib import Path

import pyarrow as pa

from pcbias._settings import digest
from pcbias._store.ledger import Inventory, Row
from pcbias._store.store import Store
from pcbias._tables import SPLITS
from pcbias._version import hash_files
from pcbias.analysis import _analysis as rows
from pcbias.analysis._findings import findings
from pcbias.analysis._page import Section, render_page
from pcbias.analysis._study import Study, find_studies
from pcbias.analysis._summary import Summary


def write_report(store: Store, all_figures: bool = False) -> list[str]:
    """Bring the report up to date. Returns the store's damaged files, which it leaves out."""
    with store.report.locked():
        inventory, studies = store.survey(), find_studies(store)
        stamp = _stamp(studies, inventory)
        if not _is_current(store, stamp, all_figures):
            store.report.delete("stamp.txt")
            _write(store, studies, inventory, all_figures)
            store.report.write("stamp.txt", f"{stamp} {all_figures}".encode())
    return inventory.damaged


def read_table(store: Store, name: str) -> list[Row]:
    return store.report.read_table(f"{name}.parquet").to_pylist()


def _write(store: Store, studies: list[Study], inventory: Inventory, all_figures: bool) -> None:
    from pcbias.analysis._drawing import draw  # Matplotlib is slow to import.

    tables: dict[str, list[Row]] = {name: [] for name in rows.SCHEMAS}
    summaries: dict[str, Summary] = {}
    sections = []
    for study in studies:
        analysis = rows.analyse(study, store.ledger, inventory, summaries)
        found = findings(analysis)
        sections.append(Section(analysis, found, *draw(analysis, store, inventory, all_figures)))
        tables["effects"] += [rows.effect_row(study.sweep, effect) for effect in analysis.effects]
        tables["correlations"] += rows.correlation_rows(analysis)
        tables["counts"] += analysis.counts.values()
        keys = {"sweep": study.sweep, "data_id": study.data_id}
        tables["findings"] += [keys | finding._asdict() for finding in found]
    for id, summary in summaries.items():
        tables["loc"] += [rows.loc_row(id, summary, split) for split in SPLITS]
        tables["progress"] += rows.progress_rows(id, summary)
    for name, schema in rows.SCHEMAS.items():
        store.report.write_table(f"{name}.parquet", pa.Table.from_pylist(tables[name], schema))
    store.report.write("index.html", render_page(sections, inventory).encode())

    drawn = {id for section in sections for id in section.cards}
    for name in store.report.sizes("conditions"):
        if name.partition(".")[0] not in drawn:  # It would show an ensemble that has since grown.
            store.report.delete(f"conditions/{name}")


def _is_current(store: Store, stamp: str, all_figures: bool) -> bool:
    with contextlib.suppress(FileNotFoundError):
        written, _, has_all = store.report.read("stamp.txt").decode(errors="replace").partition(" ")
        whole = all(store.report.is_parquet(f"{name}.parquet") for name in rows.SCHEMAS)
        enough = has_all == "True" or not all_figures
        return written == stamp and enough and whole and store.report.exists("index.html")
    return False


def _stamp(studies: list[Study], inventory: Inventory) -> str:
    """Changes with the results, with what was asked for, and with the code that reports them."""
    members = {id: sorted(found.items()) for id, found in inventory.members.items() if found}
    asked = [list(study.rows.values()) for study in studies]
    return digest({"code": _code(), "asked": asked, "members": members, "bad": inventory.damaged})


@functools.cache
def _code() -> str:
    folder = Path(__file__).parent
    return hash_files([*folder.glob("*.py"), *folder.glob("*.html")])
