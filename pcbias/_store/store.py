"""`Store`: how the rest of pcbias reads and writes results, without knowing their files."""

import contextlib
import functools
import hashlib
import secrets
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from pcbias._base.errors import Error, InputError
from pcbias._conditions.condition import digest
from pcbias._conditions.user_code.code import short_name
from pcbias._data.spectrum import Spectrum
from pcbias._store import (
    checkpoints,
    columns,
    datasets,
    descriptions,
    memo,
    migrate,
    parquet,
    running,
)
from pcbias._store.check import check_conditions, check_store
from pcbias._store.commit import (
    FILE_NAME,
    CommitRecord,
    by_file,
    commit_trained,
    rows_of,
    with_files,
)
from pcbias._store.descriptions import assessment_id, path_of, spectrum_id, stored_ids
from pcbias._store.files import SET_ASIDE, Damaged, Files, Folder, T
from pcbias._store.inventory import Inventory
from pcbias._store.parcel import Parcel
from pcbias._store.readme import write_readme
from pcbias._store.recorded import INDEX, Placed, RecordedEnsemble, fingerprinted
from pcbias._store.runs import RunLog
from pcbias._store.schemas import SCHEMAS, BlockResults, Row, from_rows
from pcbias._store.sweeps import add_run

_REPORT, _MLFLOW, _IDENTITY = "report", "mlflow", "store-id.txt"
_LARGEST_PARCEL = 3e8  # Bytes.


class Store:
    """With `create` it is opened for writing: made if it isn't there, and upgraded if it is old."""

    def __init__(self, location: str, create: bool = False) -> None:
        self.files = _open(location)  # Only for the modules of this folder.
        self.files.migration = migrate.EarlierFormats(self.files)
        self.location = self.files.where()
        self.on_s3 = not isinstance(self.files, Folder)
        self.memo = memo.Memo(self.files)
        self.memo.writable = create
        self.running = running.Running(self.files)
        self._first_files = columns.FirstFiles(self.files)
        self._met_damage = False
        self._run: tuple[RunLog, Sequence[str]] | None = None
        self._frozen_sweeps: list[Row] | None = None
        self._frozen_assessments: dict[str, list[Row]] = {}
        # Before the lock is taken, so that a store of a newer format stays untouched.
        if not (_is_store(self.files) or create):
            raise InputError(
                f"There is no store at {self.location}: it has neither a sound {migrate.MARKER} "
                "nor any table. Name the folder that a sweep wrote to, or start one with "
                "`pcbias run loc`."
            )
        if create:
            with self.files.locked():
                if not _is_store(self.files):
                    _create(self.files)
                migrate.add_columns(self.files)
                write_readme(self.files)

    @staticmethod
    def exists(location: str) -> bool:
        return _is_store(_open(location))

    def remembering(self) -> contextlib.AbstractContextManager[None]:
        """Lets a reader add to the memo."""
        return self.memo.writing()

    # Members

    encoded = staticmethod(with_files)

    def commit(self, results: BlockResults) -> None:
        """Add the trained members and measurements that are new. The stored ones never change."""
        with self.files.locked(), self._first_files.widened_for(results):
            self._note(results.condition, commit_trained(self.files, results))

    def commit_recorded(
        self,
        results: BlockResults,
        member: int | None = None,
        replica: dict[str, str] | None = None,
        curves: pa.Table | None = None,
    ) -> Placed:
        """Store one recorded run, unless it is there: as `member`, if that number is free.

        A run is recognised by its tables. One that diverged keeps none, so give its `curves`. In a
        process group, `replica` has this process's `rank` and a digest of the `weights`.
        """
        (row,) = results.members
        row = fingerprinted(row, results.tables, replica, curves)
        with self.files.locked():
            ensemble = RecordedEnsemble(self.files, results.condition)
            placed = ensemble.commit(row, results.tables, member)
            self._note(results.condition, ensemble.added)
            return placed

    @contextlib.contextmanager
    def logging(self, run: RunLog, planned: Sequence[str] = ()) -> Iterator[None]:
        """Give the run a row of `runs`, if any member is committed meanwhile.

        With the `planned` conditions, the row is written at the first commit as well as at the end,
        so that it survives a kill.
        """
        self._run = run, planned
        try:
            yield
        except BaseException:
            with contextlib.suppress(Error):  # The first error says more.
                self._end_run(run)
            raise
        self._end_run(run)

    def _note(self, condition: str, members: int) -> None:
        if self._run and members:
            run, planned = self._run
            first = not run.stored
            run.stored[condition] += members
            if first and planned:
                self.replace("runs", run.id, run.table(unfinished=planned))

    def _end_run(self, run: RunLog) -> None:
        self._run = None
        if run.stored:
            self.replace("runs", run.id, run.table())

    def runs(self) -> pa.Table:
        """Oldest first. It leaves out damaged files, which `status` names."""

        def read(id: str) -> list[Row]:
            with contextlib.suppress(Damaged):
                path = path_of("runs", id)
                return self.files.read_table(path, required=SCHEMAS["runs"].names).to_pylist()
            return []

        found = self.files.each(read, stored_ids(self.files, "runs"))
        return from_rows("runs", [row for rows in found for row in rows]).sort_by("time")

    def holds_recorded(self, condition: str, member: int) -> bool:
        """Whether it is stored whole. One whose files are damaged can be recorded again."""
        return RecordedEnsemble(self.files, condition).holds(member)

    def read_members(
        self, table: str, condition: str, members: list[int], columns: list[str] | None = None
    ) -> Iterator[pa.Table]:
        """These members' rows in order, a file at a time, so that memory stays bounded."""
        for name, own in by_file(condition, members).items():
            yield rows_of(self.files.read_table(f"{table}/{name}", columns), own)

    def parcel(self, condition: str, members: int, tables: Collection[str]) -> Parcel | None:
        """The first members of a trained condition, in these tables. None if they are too large."""
        records = [CommitRecord(self.files, name) for name in by_file(condition, range(members))]
        sizes = {
            record.path(table): size
            for record in records
            for table, size in record.sizes.items()
            if short_name(table) in tables
        }
        if sum(sizes.values()) > _LARGEST_PARCEL:
            return None
        rows = {member: row for record in records for member, row in record.rows.items()}
        return Parcel(rows, dict(zip(sizes, self.files.each(self.files.read, sizes), strict=True)))

    def unify_columns(self, tables: Iterable[str]) -> None:
        """Give each user's measurement one schema. It reads all their files, so call it once."""
        for table in filter(columns.is_users, tables):
            with self.files.locked():
                columns.unify(self.files, table)

    def checkpoints(self) -> checkpoints.Checkpoints:
        return checkpoints.Checkpoints(self.files)

    # What is stored, and what is damaged

    def inventory(self, thorough: bool = False, within: Collection[str] | None = None) -> Inventory:
        """A quick inventory is read when it is first used. A thorough one checks every byte.

        `within` keeps the thorough part to some conditions, and their data.
        """
        if thorough or self._met_damage:
            found = check_store(self.files, self.memo, thorough=True, within=within)
            return Inventory(lambda: found)
        return Inventory(functools.partial(check_store, self.files, self.memo))

    def inventory_of(self, conditions: Collection[str]) -> Inventory:
        """A quick inventory of these conditions' members, which reads nothing of the others."""
        if self._met_damage:
            return self.inventory(within=conditions)
        return Inventory(functools.partial(check_conditions, self.files, self.memo, conditions))

    def repair(self, within: Collection[str] | None = None) -> Inventory:
        """Take a thorough inventory, and clear trained members' damaged and uncommitted rows."""
        with self.files.locked():
            found = check_store(self.files, self.memo, thorough=True, within=within, repair=True)
        return Inventory(lambda: found)

    def despite_damage(self, read: Callable[[], T]) -> T:
        """If `read` meets damage that a quick inventory missed, retry it with thorough ones."""
        with contextlib.suppress(Damaged):
            return read()
        self._met_damage = True
        return read()

    def warn_of_losses(self, inventory: Inventory) -> None:
        """Warn in Python, for callers that have no page or terminal to list the losses on."""
        if losses := inventory.losses:
            more = f" `pcbias status` names {len(losses) - 1:,} more." * (len(losses) > 1)
            message = f"Results may be left out. {losses[0].in_words(self.location)}{more}"
            warnings.warn(message, stacklevel=2)

    # The tables with a file for each condition or dataset, under its id

    def has(self, table: str, id: str) -> bool:
        """Whether the file is there, and sound."""
        return descriptions.is_sound(self.files, table, id)

    def table(self, table: str, id: str, columns: list[str] | None = None) -> pa.Table:
        return self.files.read_table(path_of(table, id), columns)

    def tables_of(self, table: str, conditions: Iterable[Row]) -> list[pa.Table]:
        """The sound files of a table that describe these conditions, or their data."""
        ids = descriptions.ids_for(table, conditions)
        return [self.table(table, id) for id in ids if self.has(table, id)]

    def add(
        self, table: str, id: str, content: pa.Table | bytes | Callable[[], pa.Table | bytes]
    ) -> None:
        """Write a file, unless it is there and sound. A function is called only if it isn't."""
        if callable(content):
            if self.has(table, id):
                return
            content = content()
        with self.files.locked():
            if not self.has(table, id):
                self.replace(table, id, content)

    def replace(
        self, table: str, id: str, content: pa.Table | bytes, date: int | None = None
    ) -> None:
        """`date` is for a copy, which keeps its original's."""
        with self.files.locked():
            if table in descriptions.DATED:
                date = self._next_date(table, id) if date is None else date
                content = descriptions.dated(content, date)
            if table == "conditions":
                assert not isinstance(content, bytes)
                schema = migrate.add_columns(self.files, content.schema)
                content = migrate.with_columns(content, schema)
            self.files.write_table(path_of(table, id), content)

    def _next_date(self, table: str, id: str) -> int:
        with contextlib.suppress(Damaged):
            return descriptions.now_after(descriptions.date_of(self.table(table, id)) or 0)
        return descriptions.now_after()

    def conditions(self, ids: Iterable[str] | None = None) -> dict[str, Row]:
        """The rows of all conditions, or of these."""
        return {row["condition"]: row for row in self._rows("conditions", ids)}

    def has_forecast(self, id: str) -> bool:
        return self.has("forecasts", id) and self.has("forecast_pcs", id)

    def forecasts(self) -> list[str]:
        """The conditions that have a forecast."""
        return list(filter(self.has_forecast, stored_ids(self.files, "forecasts")))

    def _rows(self, table: str, ids: Iterable[str] | None = None) -> list[Row]:
        """It leaves out damaged files, which the inventory names."""
        listed = descriptions.listing(self.files, table)
        if ids is not None:
            listed = {name: listed[name] for id in ids if (name := f"{id}.parquet") in listed}
        return descriptions.rows_of_each(self.files, self.memo, table, listed)[0]

    # Datasets

    def datasets(self) -> dict[str, Row]:
        return {row["data_id"]: row for row in self._rows("datasets")}

    def groups(self, data_id: str) -> list[str | None] | None:
        """Each example's latest group, with the training split first. None if it has none."""
        stored = self.has("groups", data_id)
        return self.table("groups", data_id)["group"].to_pylist() if stored else None

    def has_spectrum(self, data_id: str, basis: str) -> bool:
        return self.has("spectra", spectrum_id(data_id, basis))

    def spectrum(self, data_id: str, basis: str, directions: bool = True) -> Spectrum:
        with self.files.open_table(path_of("spectra", spectrum_id(data_id, basis))) as file:
            return datasets.read_spectrum(file, directions)

    def spectrum_file(self, data_id: str, basis: str) -> bytes:
        """For a process that can't reach the store, which calls `spectrum_in`."""
        return self.files.read(path_of("spectra", spectrum_id(data_id, basis)))

    @staticmethod
    def spectrum_in(content: bytes) -> Spectrum:
        with parquet.opened(content) as file:
            return datasets.read_spectrum(file, directions=True)

    def has_scores(self, data_id: str, group: Sequence[str]) -> bool:
        """Whether a group of the columns of `examples` has been computed."""
        return datasets.is_filled(self.table("examples", data_id, list(group[:1]))[0])

    def update_examples(self, data_id: str, columns: pa.Table) -> None:
        with self.files.locked():
            before = self.table("examples", data_id)
            if (now := datasets.with_columns(before, columns)) != before:
                self.replace("examples", data_id, now)

    # Sweeps, and the outputs of users' experiments

    def sweeps(self) -> list[Row]:
        return self._rows("sweeps") if self._frozen_sweeps is None else self._frozen_sweeps

    def add_sweep(self, name: str, rows: list[Row]) -> None:
        """Record what a run of a sweep asks for. Conditions of its earlier runs stay part of it."""
        with self.files.locked():
            add_run(self.files, name, rows)

    def assessment(self, sweep: str, data_id: str) -> list[Row]:
        """Its rows of `assessments`. Empty if the file is missing or damaged."""
        id = assessment_id(sweep, data_id)
        with contextlib.suppress(Damaged):
            return self._frozen_assessments.get(id) or self.table("assessments", id).to_pylist()
        return []

    def set_assessment(self, sweep: str, data_id: str, rows: list[Row]) -> None:
        if rows != self.assessment(sweep, data_id):
            self.replace(
                "assessments", assessment_id(sweep, data_id), from_rows("assessments", rows)
            )

    def freeze(self, sweeps: Collection[str]) -> None:
        """From now on, ignore later runs' changes to `sweeps`, and to these sweeps' assessments."""
        self._frozen_sweeps = self.sweeps()
        for id in stored_ids(self.files, "assessments"):
            sweep, _, data_id = id.rpartition("-")
            if sweep in sweeps:
                self._frozen_assessments[id] = self.assessment(sweep, data_id)

    # The report and MLflow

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
        return self.local_folder(_MLFLOW)

    def local_folder(self, name: str) -> Path:
        """For a view. It is on this machine: in the cache, if the store is on S3 or read-only."""
        return (self.files.local if self.files.writable(name) else self.files.cache) / name

    @functools.cached_property
    def mlflow_backups(self) -> Files | None:
        """Where a store on S3 keeps copies of MLflow's database. None for a store on a disk."""
        return _open(self.files.where(_MLFLOW)) if self.on_s3 else None

    def revisions(self) -> dict[str, object]:
        """Values that change with what can be added late, and are equal in a copy of the store.

        They are by id: a dataset's for its scores and groups, a condition's for its forecasts, and
        an assessment's for its outputs.
        """
        found: dict[str, list[object]] = defaultdict(list)
        # A file of `examples` grows with its scores.
        for table in ("examples", "draws", "loc_forecasts", "kappa_forecasts"):
            for name, size in sorted(self.files.sizes(table).items()):
                found[name.removesuffix(".parquet")].append(size)
        for id in self.forecasts():
            found[id].append("forecast")
        for table in ("groups", "assessments"):
            for id in stored_ids(self.files, table):
                found[id].append(hashlib.sha256(self.files.read(path_of(table, id))).hexdigest())
        return dict(found)

    def identity(self) -> str:
        """It hashes the location and a random id, since machines share paths and copies ids."""
        files = self.files
        if not files.exists(_IDENTITY):
            with contextlib.suppress(Error), files.locked():  # A read-only store goes by its path.
                if not files.exists(_IDENTITY):
                    files.write(_IDENTITY, secrets.token_hex(8).encode())
        random_id = files.read(_IDENTITY).hex() if files.exists(_IDENTITY) else ""
        return digest({"id": random_id, "at": self.location})


def is_reserved(name: str) -> bool:
    """Whether a store may use this name at its top. It leaves out built-in measurements."""
    folders = *SCHEMAS, running.FOLDER, checkpoints.FOLDER, INDEX, SET_ASIDE, _REPORT, _MLFLOW
    return name in (*folders, migrate.MARKER, memo.FOLDER, _IDENTITY) or columns.is_users(name)


def _create(files: Files) -> None:
    if taken := list(filter(files.exists, (*SCHEMAS, migrate.MARKER, _REPORT, _MLFLOW))):
        raise InputError(
            f"{files.where()} isn't a store, and pcbias would write into its {taken[0]!r}. "
            "Choose another folder with --store."
        )
    migrate.write_marker(files, SCHEMAS["conditions"])


def _is_store(files: Files) -> bool:
    """Tables that were copied without `format.json` are known by their files' names."""
    return migrate.read_marker(files) is not None or any(
        FILE_NAME.fullmatch(name) or descriptions.is_ours("conditions", name)
        for table in ("conditions", "members", "accessibility")
        for name in files.sizes(table)
    )


def _open(location: str) -> Files:
    if location.startswith("s3://"):
        from pcbias._store.s3 import Bucket  # boto3 is slow to import.

        return Bucket(location)
    if "://" in location or not location:
        raise InputError(f"The store must be a folder or s3://BUCKET/FOLDER, not {location!r}.")
    return Folder(location)
