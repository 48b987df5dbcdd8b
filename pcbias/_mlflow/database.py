"""Makes or migrates the store's own MLflow database, whole or not at all."""

import contextlib
import itertools
import shutil
import sqlite3
import uuid
from pathlib import Path

import mlflow.db
from alembic.script import ScriptDirectory
from mlflow import MlflowClient
from mlflow.store import db_migrations
from sqlalchemy.exc import SQLAlchemyError

from pcbias._base.errors import Error, first_line
from pcbias._mlflow.backend import Backend, Warn, sqlite_uri


def make_usable(backend: Backend, warn: Warn) -> None:
    """Hold the folder's lock. A migration isn't atomic, so it is made on a copy."""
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
    path = scratch / f"{uuid.uuid4().hex}.db"  # MLflow remembers each path that it has opened.
    if original:
        with (
            contextlib.closing(sqlite3.connect(original)) as source,
            contextlib.closing(sqlite3.connect(path)) as copy,
        ):
            source.backup(copy)
    mlflow.db.commands.main(["upgrade", sqlite_uri(path)], standalone_mode=False)
    MlflowClient(sqlite_uri(path)).search_experiments()
    return path


def _set_aside(backend: Backend) -> Path:
    paths = (backend.folder / f"unusable-{number}.db" for number in itertools.count(1))
    return backend.database.rename(next(path for path in paths if not path.exists()))
