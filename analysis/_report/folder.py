"""Keeps a store's `report` folder up to date, and reads its tables."""

import contextlib
import functools
import hashlib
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
        stamp = stamp_of(store, studies, inventory)
        if not is_current(store, stamp, all_figures):
            # Matplotlib is slow to import.
            from pcbias.analysis._report.assessment import Drawing
            from pcbias.analysis._report.content import compute, write

            content = compute(
                store, studies, inventory, Drawing.ALL if all_figures else Drawing.USUAL
            )
            store.report.delete("stamp.txt")
            write(store, content, inventory)
            store.report.write("stamp.txt", f"{stamp} {all_figures}".encode())
    return Report(studies, inventory.damaged, stamp)


def figure_path(study: Study, name: str, condition: str | None = None) -> str:
    """Within the report's folder, less the suffix."""
    return f"conditions/{condition}" if condition else f"figures/{study.slug}-{name}"


def read_table(store: Store, name: str) -> list[Row]:
    return store.report.read_table(f"{name}.parquet").to_pylist()


def is_current(store: Store, stamp: str, all_figures: bool = False) -> bool:
    with contextlib.suppress(FileNotFoundError):
        written, _, has_all = store.report.read("stamp.txt").decode(errors="replace").partition(" ")
        whole = all(store.report.is_parquet(f"{name}.parquet") for name in SCHEMAS)
        enough = has_all == "True" or not all_figures
        return written == stamp and enough and whole and store.report.exists("index.html")
    return False


def stamp_of(store: Store, studies: list[Study], inventory: Inventory) -> str:
    """Changes with the results, with what was asked for, and with the code that reports them."""
    members = {id: sorted(found.items()) for id, found in inventory.members.items() if found}
    files = (store.files.read(f"assessments/{id}.parquet") for id in store.assessments())
    kept = [hashlib.sha256(file).hexdigest() for file in files]
    asked = [(study.data, list(study.rows.values())) for study in studies], store.forecasts(), kept
    return digest({"code": _code(), "asked": asked, "members": members, "bad": inventory.damaged})


@functools.cache
def _code() -> str:
    folder = Path(__file__).parent.parent
    return hash_files([*folder.rglob("*.py"), *folder.rglob("*.html")]) + code_hash()
