"""Keeps a store's `report` folder up to date, and reads its tables."""

import contextlib
import functools
import hashlib
import json
import zlib
from collections.abc import Container
from pathlib import Path
from typing import Any, NamedTuple

from pcbias._base.errors import InputError
from pcbias._base.version import code_hash, hash_files
from pcbias._store.files import Files, Refused
from pcbias._store.inventory import Fault, Inventory, Row
from pcbias._store.store import Store
from pcbias.analysis._report.reuse import Record, Reuse
from pcbias.analysis._tables.study import Study, find_studies

_STAMP = "stamp.txt"  # What the folder shows, and a checksum of each file that pcbias wrote there.
_FOLDERS = "", "figures", "conditions", "explorer"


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
        there = _checksums(store.report, written.get("files", {}))
        usable = written and written["all_figures"] >= all_figures and written["files"] == there
        for thorough in (False, True):  # Every byte is checked only if there is work to do.
            inventory, studies = store.survey(thorough=thorough), find_studies(store)
            report = Report(studies, inventory.losses, stamp_of(store, studies, inventory))
            if usable and written["stamp"] == report.stamp:
                return report
        _rebuild(store, report, inventory, all_figures, written, there)
    return report


def _rebuild(
    store: Store,
    report: Report,
    inventory: Inventory,
    all_figures: bool,
    written: dict[str, Any],
    there: dict[str, int],
) -> None:
    """`there` has the checksums of the last report's files. No other file is deleted."""
    # Matplotlib is slow to import.
    from pcbias.analysis._report.assessment import Drawing
    from pcbias.analysis._report.content import compute, files_of

    def record(stamp: str, files: dict[str, int], made: Record) -> None:
        now = {"stamp": stamp, "all_figures": all_figures, "files": files, "made": made}
        folder.write(_STAMP, json.dumps(now, sort_keys=True).encode())

    folder, drawing = store.report, Drawing.ALL if all_figures else Drawing.USUAL
    folder.write(
        _STAMP, json.dumps(written).encode()
    )  # A read-only bucket refuses before the work.
    reuse = Reuse(folder, written.get("made"), there, [_code(), inventory.damaged])
    content = compute(store, report.studies, inventory, drawing, reuse)
    tables = {f"{name}.parquet": table for name, table in content.tables.items()}
    if written and (taken := (tables.keys() - there.keys()) & folder.sizes("").keys()):
        raise InputError(
            f"The report has a table for {folder.where(min(taken))}, where there is a file that it "
            "didn't write. Move that file."
        )
    record("", dict.fromkeys(tables, 0) | there, {})  # For the next report, if this is cut short.
    files = {}
    for path, file in files_of(store, content, drawing, reuse):
        files[path] = zlib.crc32(file)
        if there.get(path) != files[path]:
            folder.write(path, file)
    for path, table in tables.items():
        folder.write_table(path, table)
        files[path] = zlib.crc32(folder.read(path))
    for path in there.keys() - files.keys():
        folder.delete(path)
    made = {key: {path: files[path] for path in paths} for key, paths in reuse.paths.items()}
    record(report.stamp, files, made)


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
    # A file of `examples` grows as its scores are filled in.
    scored = store.files.sizes("examples"), store.files.sizes("loc_forecasts")
    # A condition's row may hold a NaN, which `digest` refuses.
    text = json.dumps([_code(), asked, scored, members, inventory.damaged], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _written(report: Files) -> dict[str, Any]:
    """Empty if the folder has no stamp, or a spoilt one."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        match json.loads(report.read(_STAMP)):
            case {
                "stamp": str(),
                "all_figures": bool(),
                "files": dict(),
                "made": dict(),
            } as written:
                return written
    return {}


def _checksums(report: Files, ours: Container[str]) -> dict[str, int]:
    """A stamp may come from anyone, so its paths count only if the report's folders list them."""
    listed = (
        f"{folder}/{name}".lstrip("/") for folder in _FOLDERS for name in report.sizes(folder)
    )
    paths = [path for path in listed if path in ours]
    checksums = report.each(lambda path: zlib.crc32(report.read(path)), paths)
    return dict(zip(paths, checksums, strict=True))


@functools.cache
def _code() -> str:
    folder = Path(__file__).parent.parent
    return (
        hash_files([p for kind in ("py", "html", "js", "css") for p in folder.rglob(f"*.{kind}")])
        + code_hash()
    )
