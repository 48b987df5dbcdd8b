"""The store's own MLflow database: creating and migrating it, and backing it up on S3."""

import contextlib
import itertools
import os
import secrets
import shutil
import sqlite3
import tempfile
import uuid
from pathlib import Path
from typing import Any

import mlflow.db
import sqlalchemy
from alembic.script import ScriptDirectory
from mlflow import MlflowClient
from mlflow.store import db_migrations
from sqlalchemy.exc import SQLAlchemyError

from pcbias._base.errors import Error, first_line
from pcbias._mlflow.backend import Backend, Warn, sqlite_uri
from pcbias._store.store import Store


def make_usable(backend: Backend, warn: Warn) -> None:
    """Create the database, migrate it to this MLflow's schema, or rebuild it if it is damaged.

    MLflow's migrations aren't atomic, so they run on a copy. The caller holds the folder's lock.
    """
    migrations = ScriptDirectory(Path(db_migrations.__file__).parent)
    revision = _revision(backend.database) if backend.is_intact() else None
    if revision == migrations.get_current_head():
        return
    if revision and revision not in (each.revision for each in migrations.walk_revisions()):
        raise Error(
            f"MLflow wasn't updated, because a later version than {mlflow.__version__} wrote "
            f"{backend.database}. The results are stored. Upgrade MLflow, and run `pcbias ui`."
        )
    backend.unmark()
    scratch = backend.folder / "unfinished"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        try:
            ready = _migrated(backend.database, scratch) if revision else None
            cause = "it is damaged"
        except SQLAlchemyError as error:
            ready, cause = None, first_line(error)
        if ready is None:
            ready = _migrated(None, scratch)
            if backend.database.exists():
                warn(
                    f"MLflow couldn't open its database ({cause}), so it is rebuilt. The old one, "
                    f"with your tags and notes, is now {_set_aside(backend)}."
                )
        # SQLite would apply the old database's journal to the new one.
        backend.database.with_suffix(".db-journal").unlink(missing_ok=True)
        ready.replace(backend.database)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _revision(database: Path) -> str | None:
    with contextlib.closing(sqlite3.connect(database)) as connection:
        if connection.execute("PRAGMA table_info(alembic_version)").fetchall():
            return connection.execute("SELECT max(version_num) FROM alembic_version").fetchone()[0]
    return None


def _migrated(original: Path | None, scratch: Path) -> Path:
    """A copy of a database, or an empty one, in this MLflow's schema."""
    path = scratch / f"{uuid.uuid4().hex}.db"  # MLflow caches each path that it has opened.
    if original:
        with (
            contextlib.closing(sqlite3.connect(original)) as source,
            contextlib.closing(sqlite3.connect(path)) as copy,
        ):
            source.backup(copy)
    # Each of hundreds of steps would wait for the disk, and the copy needs only the last.
    sqlalchemy.event.listen(sqlalchemy.Engine, "connect", _unsynchronised)
    try:
        mlflow.db.commands.main(["upgrade", sqlite_uri(path)], standalone_mode=False)
        MlflowClient(sqlite_uri(path)).search_experiments()
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "connect", _unsynchronised)
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return path


def _unsynchronised(connection: Any, _: object) -> None:
    if isinstance(connection, sqlite3.Connection):
        connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")


def _set_aside(backend: Backend) -> Path:
    paths = (backend.folder / f"unusable-{number}.db" for number in itertools.count(1))
    return backend.database.rename(next(path for path in paths if not path.exists()))


class Backup:
    """Copies the database of a store on S3 to its bucket, so that notes outlive the machine.

    Each machine has its own file there, so none overwrites another's notes.
    """

    def __init__(self, store: Store, backend: Backend) -> None:
        self._bucket, self._backend = store.mlflow_backups if backend.own else None, backend
        self._saved = self._bucket and backend.database.stat().st_mtime_ns

    def save(self) -> None:
        """Upload the database if it has changed. If that fails, the next call tries again."""
        database = self._backend.database
        if not self._bucket or (modified := database.stat().st_mtime_ns) == self._saved:
            return
        if not (name := self._backend.folder / "backup-name.txt").exists():
            name.write_text(f"{secrets.token_hex(8)}.db")
        with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(Error, sqlite3.Error):
            with contextlib.closing(sqlite3.connect(database)) as connection:
                connection.execute("VACUUM INTO ?", [str(copy := Path(scratch, "copy.db"))])
            self._bucket.write(name.read_text(), copy.read_bytes())
            self._saved = modified


def restore(store: Store, backend: Backend) -> None:
    """Fetch the newest backup, if this machine has no database. The caller holds the lock."""
    if not backend.own or backend.database.exists() or not (bucket := store.mlflow_backups):
        return
    if names := [name for name in bucket.sizes("") if name.endswith(".db")]:
        fetched = backend.folder / "fetched"
        fetched.write_bytes(bucket.read(max(names, key=bucket.modified)))
        fetched.replace(backend.database)
