"""Keeps a store's `report` folder up to date, and reads its tables."""

import contextlib
import functools
from pathlib import Path
from typing import NamedTuple

from pcbias._base.version import code_hash, hash_files
from pcbias._spec.settings import digest
from pcbias._store.ledger import Inventory, Row
from pcbias._store.store import Store
from pcbias.analysis._read.study import Study, find_studies
from pcbias.analysis._report.schemas import SCHEMAS


class Report(NamedTuple):
    studies: list[Study]
    damaged: list[str]  # The store's files that it leaves out.
    stamp: str


def write_report(store: Store, all_figures: bool = False) -> Report:
    """Rebuild the report if the store has changed."""
    with store.report.locked():
        inventory, studies = store.survey(), find_studies(store)
        stamp = _stamp(studies, inventory, store.forecasts())
        if not _is_current(store, stamp, all_figures):
            from pcbias.analysis._report.content import build  # Matplotlib is slow to import.

            store.report.delete("stamp.txt")
            build(store, studies, inventory, all_figures)
            store.report.write("stamp.txt", f"{stamp} {all_figures}".encode())
    return Report(studies, inventory.damaged, stamp)


def read_table(store: Store, name: str) -> list[Row]:
    return store.report.read_table(f"{name}.parquet").to_pylist()


def _is_current(store: Store, stamp: str, all_figures: bool) -> bool:
    with contextlib.suppress(FileNotFoundError):
        written, _, has_all = store.report.read("stamp.txt").decode(errors="replace").partition(" ")
        whole = all(store.report.is_parquet(f"{name}.parquet") for name in SCHEMAS)
        enough = has_all == "True" or not all_figures
        return written == stamp and enough and whole and store.report.exists("index.html")
    return False


def _stamp(studies: list[Study], inventory: Inventory, forecasts: list[str]) -> str:
    """Changes with the results, with what was asked for, and with the code that reports them."""
    members = {id: sorted(found.items()) for id, found in inventory.members.items() if found}
    asked = [(study.data, list(study.rows.values())) for study in studies], forecasts
    return digest({"code": _code(), "asked": asked, "members": members, "bad": inventory.damaged})


@functools.cache
def _code() -> str:
    folder = Path(__file__).parent.parent
    return hash_files([*folder.rglob("*.py"), *folder.rglob("*.html")]) + code_hash()
