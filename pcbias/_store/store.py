"""A folder of results: its format version, and the tables that describe what was asked for."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._data.spectrum import Spectrum
from pcbias._store import checkpoints
from pcbias._store.bucket import Bucket
from pcbias._store.files import Damaged, Files, Folder, cache_for
from pcbias._store.format import MARKER, in_schema, make_room, read_marker, write_marker
from pcbias._store.ledger import Inventory, Ledger, Row
from pcbias._store.schemas import DESCRIPTIONS, SCHEMAS, build, from_rows, to_array

_REPORT, _MLFLOW = "report", "mlflow"


class Store:
    """With `create` it is opened for writing: made if it isn't there, and upgraded if it is old."""

    def __init__(self, location: str, create: bool = False) -> None:
        self.files = _open(location)
        self.ledger = Ledger(self.files)
        if self.files.exists(MARKER):
            read_marker(self.files)  # Before the lock, so that a newer store stays untouched.
        elif not create:
            raise InputError(
                f"There is no store at {self.files.where()}. "
                "Name the folder that a sweep wrote to, or start one with `pcbias run loc`."
            )
        if create:
            with self.files.locked():
                self._create()
                make_room(self.files)

    @staticmethod
    def exists(location: str) -> bool:
        return _open(location).exists(MARKER)

    @functools.cached_property
    def report(self) -> Files:
        """The report's folder. It has a lock of its own, so that sweeps don't wait for a report."""
        if self.files.writable(_REPORT):
            return _open(self.files.where(_REPORT))
        return Folder(str(cache_for(self.files.where()) / _REPORT))

    def mlflow_folder(self) -> Path:
        writable = self.files.writable(_MLFLOW)
        return (self.files.local if writable else cache_for(self.files.where())) / _MLFLOW

    def _create(self) -> None:
        if self.files.exists(MARKER):
            return
        if taken := [name for name in (*SCHEMAS, _REPORT, _MLFLOW) if self.files.exists(name)]:
            raise InputError(
                f"{self.files.where()} isn't a store, and pcbias would write into its "
                f"{taken[0]!r}. Choose another folder with --store."
            )
        write_marker(self.files, SCHEMAS["conditions"])

    def survey(self, repair: bool = False) -> Inventory:
        """What is stored and what is damaged. A repair clears the way to recompute the rest."""
        with self.files.locked() if repair else contextlib.nullcontext():
            # A table whose first commit was cut short is in no commit record, but a sweep names it.
            asked = (
                {name for row in self.sweeps() for name in row["measurements"]} if repair else ()
            )
            inventory = self.ledger.survey(repair, asked)
            paths = self._description_paths()
            for path, whole in zip(
                paths, self.files.each(self.files.is_parquet, paths), strict=True
            ):
                if not whole:
                    inventory.damaged.append(path)
                    if repair:
                        self.files.delete(path)
            inventory.damaged += sorted(set(map(_condition_path, inventory.members)) - set(paths))
            for table in (*SCHEMAS, *inventory.tables, checkpoints.FOLDER) if repair else ():
                for name in self.files.sizes(table):
                    if name.startswith(".") and name.endswith(".tmp"):
                        self.files.delete(f"{table}/{name}")
        return inventory

    def add(self, table: str, id: str, make: Callable[[], pa.Table]) -> None:
        """Describe a condition or dataset in a table, unless that has been done."""
        self._add(f"{table}/{id}.parquet", make)

    def replace(self, table: str, id: str, content: pa.Table) -> None:
        with self.files.locked():
            self.files.write_table(f"{table}/{id}.parquet", content)

    def has(self, table: str, id: str) -> bool:
        return self.files.exists(f"{table}/{id}.parquet")

    def described(self, table: str, id: str, columns: list[str] | None = None) -> pa.Table:
        return self.files.read_table(f"{table}/{id}.parquet", columns)

    def has_forecast(self, id: str) -> bool:
        return self.has("forecasts", id) and self.has("forecast_pcs", id)

    def assessments(self) -> list[str]:
        """The ids of those that are stored."""
        return [Path(path).stem for path in self._paths("assessments")]

    def forecasts(self) -> list[str]:
        """The conditions that have one."""
        return [id for path in self._paths("forecasts") if self.has_forecast(id := Path(path).stem)]

    def datasets(self) -> dict[str, Row]:
        return {row["data_id"]: row for row in self._rows(self._paths("datasets"))}

    def add_descriptions(self, source: "Store", skip: list[str]) -> None:
        """Copy what another store says of conditions and datasets, and this one lacks."""
        for path in sorted({*source._description_paths()} - {*self._description_paths(), *skip}):
            if not path.startswith("sweeps/"):
                self._add(path, functools.partial(source.files.read_table, path))

    def add_sweep(self, name: str, rows: list[Row]) -> None:
        """Record what a sweep asks for. Its conditions from earlier runs stay part of it."""
        path = f"sweeps/{name}.parquet"
        with self.files.locked():
            before = self.files.read_table(path).to_pylist() if self.files.exists(path) else []
            analysis = rows[0]["analysis"]  # A sweep has one: the latest that it named.
            earlier = (row | {"analysis": analysis, "latest": False} for row in before)
            now = ({"latest": True} | row for row in rows)
            merged = list({row["condition"]: row for row in (*earlier, *now)}.values())
            if merged != before:
                self.files.write_table(path, from_rows("sweeps", merged))

    def add_spectrum(self, data_id: str, basis: str, compute: Callable[[str], Spectrum]) -> None:
        """Decompose a dataset once, so that members trained at any time share one basis."""

        def table() -> pa.Table:
            found = compute(basis)
            return build(
                "spectra",
                found.rank,
                data_id=data_id,
                basis=basis,
                pc=np.arange(1, found.rank + 1),
                eigenvalue=found.eigenvalues,
                direction=found.directions,
            )

        self._add(f"spectra/{data_id}-{basis}.parquet", table)

    def spectrum(self, data_id: str, basis: str, directions: bool = True) -> Spectrum:
        with self.files.parquet(f"spectra/{data_id}-{basis}.parquet") as file:
            values = to_array(file.read(["eigenvalue"], use_threads=False)["eigenvalue"])
            rows, done = np.empty((len(values), 0)), 0
            # A group at a time, because the directions may take a gigabyte.
            for group in range(file.num_row_groups * directions):
                part = to_array(file.read_row_group(group, ["direction"], False)["direction"])
                rows = rows if done else np.empty((len(values), part.shape[1]))
                rows[done : done + len(part)] = part
                done += len(part)
        pa.default_memory_pool().release_unused()
        return Spectrum(values, rows)

    def conditions(self, ids: Iterable[str] | None = None) -> dict[str, Row]:
        """The rows of all conditions, or of these."""
        paths = self._paths("conditions") if ids is None else map(_condition_path, ids)
        return {row["condition"]: row for row in self._rows(paths)}

    def sweeps(self) -> list[Row]:
        return list(self._rows(self._paths("sweeps")))

    def _add(self, path: str, make: Callable[[], pa.Table]) -> None:
        """Write a file whose content follows from its name, unless it is there."""
        if not self.files.exists(path):
            table = make()
            with self.files.locked():
                if not self.files.exists(path):
                    if path.startswith("conditions/"):
                        table = in_schema(table, make_room(self.files, table.schema))
                    self.files.write_table(path, table)

    def _paths(self, table: str) -> list[str]:
        names = sorted(self.files.sizes(table))
        return [f"{table}/{n}" for n in names if n.endswith(".parquet") and not n.startswith(".")]

    def _description_paths(self) -> list[str]:
        return [path for table in DESCRIPTIONS for path in self._paths(table)]

    def _rows(self, paths: Iterable[str]) -> Iterator[Row]:
        def read(path: str) -> list[Row]:
            with contextlib.suppress(Damaged):  # `survey` names it.
                return self.files.read_table(path).to_pylist()
            return []

        return itertools.chain.from_iterable(self.files.each(read, paths))


def _condition_path(id: str) -> str:
    return f"conditions/{id}.parquet"


def _open(location: str) -> Files:
    if location.startswith("s3://"):
        return Bucket(location)
    if "://" in location or not location:
        raise InputError(f"The store must be a folder or s3://BUCKET/FOLDER, not {location!r}.")
    return Folder(location)
