"""Decides which of the report's files must be written again.

A stamp is a hash of some stored results, and of the code that reports them. `stamp.txt` lists each
file that pcbias wrote, with its checksum and the stamp of the results that it shows. A file is
made again when that stamp changes, or when it fails its checksum. So a finished sweep computes
nothing when it is run again, and a new sweep doesn't redraw the figures of the others.
"""

import contextlib
import functools
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._store.files import Files
from pcbias.analysis._tables.remembered import stamp_of
from pcbias.analysis._tables.selection import Selection
from pcbias.analysis._tables.study import Study

RECORD = "stamp.txt"
_FOLDERS = "", "figures", "conditions", "explorer"


class Stamps:
    """The stamps of a selection, and of its studies and conditions."""

    def __init__(self, selection: Selection) -> None:
        self._selection, self._revisions = selection, selection.store.revisions()
        self.of_condition = functools.cache(self._of_condition)
        self._of_studies: dict[str, str] = {}

    def of(self, *shown: object) -> str:
        return stamp_of(self._selection.inventory.damaged, shown)

    def of_data(self, study: Study) -> str:
        return self.of(study.data, self._revisions.get(study.data_id))

    def _of_condition(self, id: str) -> str:
        """Of its members, its forecasts and its dataset's scores."""
        selection, revisions = self._selection, self._revisions
        members, data_id = selection.inventory.members[id], selection.rows[id]["data_id"]
        return self.of(id, sorted(members.items()), revisions.get(id), revisions.get(data_id))

    def of_study(self, study: Study) -> str:
        if (key := f"{study.sweep} {study.data_id}") not in self._of_studies:
            conditions = list(map(self.of_condition, study.conditions))
            about = study.label, study.data, list(study.rows.values())
            self._of_studies[key] = self.of(*about, conditions)
        return self._of_studies[key]

    def of_sweep(self, studies: list[Study]) -> str:
        assessed = (self._revisions.get(f"{study.sweep}-{study.data_id}") for study in studies)
        return self.of("sweep", *map(self.of_study, studies), *assessed)

    def of_all(self) -> str:
        studies, members = self._selection.studies, self._selection.inventory.members
        asked = {id for study in studies for id in study.conditions}
        others = (id for id in self._selection.rows if id not in asked and members[id])
        stamps = *map(self.of_study, studies), *map(self.of_condition, others)
        return self.of(stamps, self._revisions)


class ReportWriter:
    """Writes one version of the report over the last. The caller holds the folder's lock."""

    def __init__(self, folder: Files) -> None:
        self._folder, self._last = folder, read_record(folder)
        paths = own_files(folder)
        checksums = folder.each(lambda path: zlib.crc32(folder.read(path)), paths)
        self._found = dict(zip(paths, checksums, strict=True))  # The last version's files.
        self._intact = {p for p in paths if self._found[p] == self._last["files"][p]}
        self._checksums: dict[str, int] = {}  # This version's, so far.
        self._stamps: dict[str, list[str]] = {}  # The paths that each stamp covers.
        self._collected: set[str] = set()

    def is_current(self, stamp: str, all_figures: bool) -> bool:
        """Whether the folder has the whole report with this stamp."""
        last = self._last
        same = last.get("stamp") == stamp and last["all_figures"] >= all_figures
        return same and last["files"] == self._found

    def holds(self, stamp: str) -> bool:
        """Whether the last version has all the files of this stamp, and they are intact."""
        paths = self._last.get("stamps", {}).get(stamp)
        return paths is not None and all(path in self._intact for path in paths)

    def keep(self, stamp: str) -> bool:
        """Keep the last version's files with this stamp. False if they must be written again."""
        if stamp not in self._stamps:
            if not self.holds(stamp):
                return False
            self._stamps[stamp] = self._last["stamps"][stamp]
            self._checksums |= {path: self._found[path] for path in self._stamps[stamp]}
        self._collected.update(self._stamps[stamp])
        return True

    def write(self, files: Mapping[str, bytes], stamp: str = "") -> None:
        """Files with no stamp are made for every version of the report."""
        for path, content in files.items():
            self._checksums[path] = zlib.crc32(content)
            if self._found.get(path) != self._checksums[path]:
                self._folder.write(path, content)
                self._found[path] = self._checksums[path]
                self._intact.discard(path)
        self._collected.update(files)
        if stamp:
            self._stamps[stamp] = list(files)

    def has(self, path: str) -> bool:
        """Whether this version has the file yet."""
        self._collected.update([path] if path in self._checksums else [])
        return path in self._checksums

    @contextlib.contextmanager
    def collecting(self, stamp: str) -> Iterator[None]:
        """Gives a further stamp to all the files that are written, kept or found meanwhile."""
        self._collected = set()
        yield
        self._stamps[stamp] = sorted(self._collected)

    def read(self, path: str) -> bytes:
        return self._folder.read(path)

    def start(self) -> None:
        """Write to the folder once, so that a read-only bucket refuses before any work is done."""
        self._record(self._last)

    def write_tables(self, tables: Mapping[str, pa.Table]) -> None:
        paths = {f"{name}.parquet": table for name, table in tables.items()}
        self._claim(paths)
        for path, table in paths.items():
            self._folder.write_table(path, table)
            self._checksums[path] = zlib.crc32(self._folder.read(path))

    def finish(self, stamp: str, all_figures: bool) -> None:
        """Delete what only the last version had, and record this one."""
        for path in self._found.keys() - self._checksums.keys():
            self._folder.delete(path)
        # A file that was kept under its sweep's stamp still has its own.
        last = self._last.get("stamps", {})
        kept = {s: last[s] for s in last if self.holds(s) and last[s]}
        kept = {s: paths for s, paths in kept.items() if all(p in self._checksums for p in paths)}
        files = {"files": self._checksums, "stamps": kept | self._stamps}
        self._record({"stamp": stamp, "all_figures": all_figures} | files)

    def _claim(self, paths: Iterable[str]) -> None:
        """An experiment names its tables freely, so a user's own file may have such a name."""
        new = {*paths} - self._found.keys()
        if self._last and (taken := new & self._folder.sizes("").keys()):
            raise InputError(
                f"The report would overwrite {self._folder.where(min(taken))} with one of its "
                "tables, and it didn't write that file. Move the file."
            )
        # Recorded first, so that they count as ours even if this version is never finished.
        files = dict.fromkeys(new, 0) | self._found | self._checksums
        self._record({"stamp": "", "all_figures": False, "files": files, "stamps": self._stamps})

    def _record(self, record: dict[str, Any]) -> None:
        self._folder.write(RECORD, json.dumps(record, sort_keys=True).encode())


def read_record(folder: Files) -> dict[str, Any]:
    """The content of `stamp.txt`. It is empty if that file is absent or damaged."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        match json.loads(folder.read(RECORD)):
            case {"stamp": str(), "all_figures": bool(), "files": dict()} as record:
                return record
    return {}


def own_files(folder: Files) -> list[str]:
    """The report's files that exist. A record may come from anyone, so no other path is trusted."""
    recorded = read_record(folder).get("files", {})
    listed = (f"{each}/{name}".lstrip("/") for each in _FOLDERS for name in folder.sizes(each))
    return [path for path in listed if path in recorded]
