"""A folder of results: its format version, and the tables that describe what was asked for."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._data.spectrum import Spectrum
from pcbias._store import activity, ages, checkpoints, descriptions, index
from pcbias._store.cache import cached
from pcbias._store.examples import CRITICAL, NAMING, NEIGHBOURLY, is_filled, with_columns
from pcbias._store.files import SET_ASIDE, Damaged, Files, T
from pcbias._store.folder import Folder
from pcbias._store.format import MARKER, in_schema, make_room, read_marker, write_marker
from pcbias._store.inventory import Inventory, Row
from pcbias._store.ledger import Ledger, is_users
from pcbias._store.ranges import NAME
from pcbias._store.runs import Runs
from pcbias._store.schemas import DESCRIPTIONS, SCHEMAS, build, to_array
from pcbias._store.survey import members_of, take_survey

_REPORT, _MLFLOW = "report", "mlflow"


class Store:
    """With `create` it is opened for writing: made if it isn't there, and upgraded if it is old."""

    def __init__(self, location: str, create: bool = False) -> None:
        self.files = _open(location)
        self.ledger = Ledger(self.files)
        self._wary = False  # Whether reading has met damage.
        # Before the lock, so that a newer store stays untouched.
        if not (_is_store(self.files) or create):
            raise InputError(
                f"There is no store at {self.files.where()}: it has neither a sound {MARKER} nor "
                "any table. Name the folder that a sweep wrote to, or start one with "
                "`pcbias run loc`."
            )
        if create:
            with self.files.locked():
                self._create()
                make_room(self.files)

    @staticmethod
    def exists(location: str) -> bool:
        return _is_store(_open(location))

    @functools.cached_property
    def report(self) -> Files:
        """The report's folder. It has a lock of its own, so that sweeps don't wait for a report."""
        if self.files.writable(_REPORT):
            return _open(self.files.where(_REPORT))
        return self.cached_report()

    def cached_report(self) -> Files:
        """Where the report of a read-only store goes."""
        return Folder(str(self.files.cache / _REPORT))

    def mlflow_folder(self) -> Path:
        writable = self.files.writable(_MLFLOW)
        return (self.files.local if writable else self.files.cache) / _MLFLOW

    def _create(self) -> None:
        if _is_store(self.files):
            return
        if taken := list(filter(self.files.exists, (*SCHEMAS, MARKER, _REPORT, _MLFLOW))):
            raise InputError(
                f"{self.files.where()} isn't a store, and pcbias would write into its "
                f"{taken[0]!r}. Choose another folder with --store."
            )
        write_marker(self.files, SCHEMAS["conditions"])

    def survey(
        self, repair: bool = False, thorough: bool = False, within: Collection[str] | None = None
    ) -> Inventory:
        """What is stored, and what is at fault. A thorough survey checks every byte.

        A repair is thorough, and clears the way to train again what is lost. `within` keeps both
        to some conditions, and to their data.
        """
        if repair or thorough or self._wary:
            with self.files.locked() if repair else contextlib.nullcontext():
                found = take_survey(self.files, repair, True, within)
            return Inventory(lambda _: found)
        return Inventory(lambda id: members_of(self.files, id) if id else take_survey(self.files))

    def warn_of_losses(self, inventory: Inventory) -> None:
        """For a reader that has no page or terminal of its own to name them on."""
        if losses := inventory.losses:
            more = f" `pcbias status` names {len(losses) - 1:,} more." * (len(losses) > 1)
            message = f"Results may be left out. {losses[0].in_words(self.files.where())}{more}"
            warnings.warn(message, stacklevel=2)

    def despite_damage(self, read: Callable[[], T]) -> T:
        """Read again with thorough surveys, if `read` meets damage that a quick one can't see."""
        with contextlib.suppress(Damaged):
            return read()
        self._wary = True
        return read()

    def add(self, table: str, id: str, make: Callable[[], pa.Table]) -> None:
        """Describe a condition or dataset in a table, unless that has been done."""
        self._add(f"{table}/{id}.parquet", make)

    def replace(self, table: str, id: str, content: pa.Table) -> None:
        with self.files.locked():
            self._write(f"{table}/{id}.parquet", content)

    def has(self, table: str, id: str) -> bool:
        """Whether it is there, and sound."""
        return descriptions.is_sound(self.files, f"{table}/{id}.parquet")

    def described(self, table: str, id: str, columns: list[str] | None = None) -> pa.Table:
        return self.files.read_table(f"{table}/{id}.parquet", columns)

    def has_scores(self, data_id: str, group: Sequence[str]) -> bool:
        """Whether a group of the columns of `examples` has been computed."""
        return is_filled(self.described("examples", data_id, list(group[:1]))[0])

    def add_scores(self, data_id: str, columns: pa.Table) -> None:
        """Set some columns of `examples`."""
        with self.files.locked():
            before = self.described("examples", data_id)
            if (now := with_columns(before, columns)) != before:
                self.replace("examples", data_id, now)

    def has_forecast(self, id: str) -> bool:
        return self.has("forecasts", id) and self.has("forecast_pcs", id)

    def assessments(self) -> list[str]:
        """The ids of those that are stored."""
        ids = (Path(path).stem for path in self._paths("assessments"))
        return [id for id in ids if self.has("assessments", id)]

    def forecasts(self) -> list[str]:
        """The conditions that have one."""
        return [id for path in self._paths("forecasts") if self.has_forecast(id := Path(path).stem)]

    def datasets(self) -> dict[str, Row]:
        return {row["data_id"]: row for row in self._rows(self._paths("datasets"))}

    def add_descriptions(self, source: "Store") -> None:
        """Copy what another store says of data, conditions and sweeps, if it is new or newer."""
        # Conditions go last, so that each has its data's descriptions if the copy is cut short.
        for table in (*sorted({*DESCRIPTIONS} - {*ages.DATED, "sweeps"}), *ages.DATED):
            for path in source._paths(table):
                if not descriptions.is_sound(source.files, path):
                    continue
                if table in ages.DATED:
                    self._keep_newer(source, path)
                else:
                    self._add(path, functools.partial(source.files.read_table, path))
        for id, group in itertools.product(source.datasets(), (CRITICAL, NEIGHBOURLY)):
            theirs = source.has("examples", id) and source.has_scores(id, group)
            if theirs and not self.has_scores(id, group):
                self.add_scores(id, source.described("examples", id, list(group)))
        for name in (Path(path).stem for path in source._paths("sweeps")):
            with self.files.locked():
                Runs(self.files, name).merge(Runs(source.files, name))

    def _keep_newer(self, source: "Store", path: str) -> None:
        theirs, id = source.files.read_table(path), Path(path).stem
        made = ages.made(source.files, path, theirs)
        with self.files.locked():
            sound = descriptions.is_sound(self.files, path)
            if sound and ages.made(self.files, path, self.files.read_table(path)) >= made:
                return
            if path.startswith("datasets/") and source.has("examples", id):  # Its names go with it.
                self.add_scores(id, source.described("examples", id, list(NAMING)))
            self._write(path, theirs, made)

    def add_sweep(self, name: str, rows: list[Row]) -> None:
        """Record what a sweep asks for. Its conditions from earlier runs stay part of it."""
        with self.files.locked():
            Runs(self.files, name).add(rows)

    def add_spectrum(self, data_id: str, basis: str, compute: Callable[[], Spectrum]) -> None:
        """Decompose a dataset once, so that members trained at any time share one basis."""

        def table() -> pa.Table:
            found = compute()
            return build(
                "spectra",
                found.rank,
                data_id=data_id,
                basis=basis,
                pc=np.arange(1, found.rank + 1),
                eigenvalue=found.eigenvalues,
                direction=found.directions,
            )

        name = f"{data_id}-{basis}"
        self.add("spectra", name, lambda: cached(f"spectra-{name}", table))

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
        rows = self._rows(self._paths("sweeps"))
        return [row | {"latest": row["latest"] or _recorded(row)} for row in rows]

    def _add(self, path: str, make: Callable[[], pa.Table]) -> None:
        """Write a file whose content follows from its name, unless it is there and sound."""
        if not descriptions.is_sound(self.files, path):
            table = make()
            with self.files.locked():
                if not descriptions.is_sound(self.files, path):
                    self._write(path, table)

    def _write(self, path: str, table: pa.Table, made: int | None = None) -> None:
        """Hold the lock. `made` is the date of a copy's original."""
        if made is not None:
            table = ages.dated(table, made)
        elif path.partition("/")[0] in ages.DATED:
            table = ages.successor(self.files, path, table)
        if path.startswith("conditions/"):
            table = in_schema(table, make_room(self.files, table.schema))
        self.files.write_table(path, table)

    def _paths(self, table: str) -> list[str]:
        names = (name for name in self.files.sizes(table) if descriptions.is_ours(table, name))
        return sorted(f"{table}/{name}" for name in names)

    def _rows(self, paths: Iterable[str]) -> Iterator[Row]:
        def read(path: str) -> list[Row]:
            with contextlib.suppress(Damaged):  # `survey` names it.
                return descriptions.read_small(self.files, path).to_pylist()
            return []

        return itertools.chain.from_iterable(self.files.each(read, paths))


def is_reserved(name: str) -> bool:
    """Whether a store may use this name at its top. It leaves out built-in measurements."""
    working = activity.FOLDER, checkpoints.FOLDER, index.FOLDER, SET_ASIDE
    return name in (*SCHEMAS, *working, MARKER, _REPORT, _MLFLOW) or is_users(name)


def _recorded(asked: Row) -> bool:
    """A Recorder asks for no number of members. All its configs count as the latest run's."""
    return not asked["members"]


def _condition_path(id: str) -> str:
    return f"conditions/{id}.parquet"


def _is_store(files: Files) -> bool:
    """Tables that were copied without the marker are known by their files' names."""
    return read_marker(files) is not None or any(
        NAME.fullmatch(name) or descriptions.is_ours("conditions", name)
        for table in ("conditions", "members", "accessibility")
        for name in files.sizes(table)
    )


def _open(location: str) -> Files:
    if location.startswith("s3://"):
        from pcbias._store.bucket import Bucket  # boto3 is slow to import.

        return Bucket(location)
    if "://" in location or not location:
        raise InputError(f"The store must be a folder or s3://BUCKET/FOLDER, not {location!r}.")
    return Folder(location)
