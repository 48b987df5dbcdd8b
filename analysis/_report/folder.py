"""Keeps a store's `report` folder up to date, and reads its tables."""

import contextlib
import functools
import hashlib
import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from pcbias._base.version import code_hash, hash_files
from pcbias._store.files import Files, Refused
from pcbias._store.inventory import Fault, Inventory, Row
from pcbias._store.store import Store
from pcbias.analysis._read.study import Study, find_studies

_STAMP = "stamp.txt"  # What the folder shows, and a checksum of each of its files.


class Report(NamedTuple):
    studies: list[Study]
    losses: list[Fault]  # The store's files that it leaves out.
    stamp: str


def write_report(store: Store, all_figures: bool = False) -> Report:
    """Rebuild the report if the store has changed, or if a file of the report has."""
    with contextlib.suppress(Refused):
        return _update(store, all_figures)
    store.report = store.cached_report()  # A bucket doesn't say beforehand that it is read-only.
    return _update(store, all_figures)


def _update(store: Store, all_figures: bool) -> Report:
    with store.report.locked():
        written = _written(store.report)
        usable = written and written["all_figures"] >= all_figures
        usable = usable and written["files"].items() <= _checksums(store.report).items()
        for thorough in (False, True):  # Every byte is checked only if there is work to do.
            inventory, studies = store.survey(thorough=thorough), find_studies(store)
            report = Report(studies, inventory.losses, stamp_of(store, studies, inventory))
            if usable and written["stamp"] == report.stamp:
                return report
        store.report.write(_STAMP, b"")
        _rebuild(store, studies, inventory, all_figures)
        now = {"stamp": report.stamp, "all_figures": all_figures, "files": _checksums(store.report)}
        store.report.write(_STAMP, json.dumps(now).encode())
    return report


def _rebuild(store: Store, studies: list[Study], inventory: Inventory, all_figures: bool) -> None:
    # Matplotlib is slow to import.
    from pcbias.analysis._report.assessment import Drawing
    from pcbias.analysis._report.content import compute, write

    content = compute(store, studies, inventory, Drawing.ALL if all_figures else Drawing.USUAL)
    for path in _figures(store.report):  # Any that isn't drawn again would be out of date.
        store.report.delete(path)
    write(store, content, inventory)


def figure_path(study: Study, name: str, condition: str | None = None) -> str:
    """Within the report's folder, less the suffix."""
    return f"conditions/{condition}" if condition else f"figures/{study.slug}-{name}"


def read_table(store: Store, name: str) -> list[Row]:
    return store.report.read_table(f"{name}.parquet").to_pylist()


def is_current(store: Store, stamp: str) -> bool:
    return _written(store.report).get("stamp") == stamp


def stamp_of(store: Store, studies: list[Study], inventory: Inventory) -> str:
    """Changes with the results, with what was asked for, and with the code that reports them."""
    members = {id: sorted(found.items()) for id, found in inventory.members.items() if found}
    files = (store.files.read(f"assessments/{id}.parquet") for id in store.assessments())
    kept = [hashlib.sha256(file).hexdigest() for file in files]
    asked = [(study.data, list(study.rows.values())) for study in studies], store.forecasts(), kept
    # A condition's row may hold a NaN, which `digest` refuses.
    text = json.dumps([_code(), asked, members, inventory.damaged], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _written(report: Files) -> dict[str, Any]:
    """Empty if the folder is unfinished, or if its stamp is spoilt."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        match json.loads(report.read(_STAMP)):
            case {"stamp": str(), "all_figures": bool(), "files": dict()} as written:
                return written
    return {}


def _figures(report: Files) -> list[str]:
    paths = (f"{folder}/{n}" for folder in ("figures", "conditions") for n in report.sizes(folder))
    return [path for path in paths if path.endswith((".png", ".pdf"))]


def _checksums(report: Files) -> dict[str, int]:
    paths = [name for name in report.sizes("") if name.endswith((".parquet", ".html"))]
    paths += _figures(report)
    checksums = report.each(lambda path: zlib.crc32(report.read(path)), paths)
    return dict(zip(paths, checksums, strict=True))


@functools.cache
def _code() -> str:
    folder = Path(__file__).parent.parent
    return hash_files([*folder.rglob("*.py"), *folder.rglob("*.html")]) + code_hash()
