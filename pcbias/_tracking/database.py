"""Makes the store's own MLflow database, whole or not at all, and replaces one that is unusable."""

import itertools
import shutil
import uuid
import warnings

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from pcbias._tracking.backend import Backend, sqlite_uri


def make_usable(backend: Backend) -> None:
    """Hold the folder's lock."""
    if backend.is_intact() and _opens(backend):
        return
    backend.unmark()
    scratch = backend.folder / "unfinished"
    shutil.rmtree(scratch, ignore_errors=True)
    # MLflow migrates a database only the first time that a process opens its path.
    fresh = scratch / f"{uuid.uuid4().hex}.db"
    try:
        MlflowClient(sqlite_uri(fresh)).search_experiments()
        if backend.database.exists():
            _set_aside(backend)
        # SQLite would apply the old database's journal to the new one.
        backend.database.with_suffix(".db-journal").unlink(missing_ok=True)
        fresh.replace(backend.database)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _opens(backend: Backend) -> bool:
    """Not if its migration was cut short, or was another version's."""
    try:
        MlflowClient(backend.uri).search_experiments()
    except (MlflowException, SQLAlchemyError):
        return False
    return True


def _set_aside(backend: Backend) -> None:
    """It may hold the user's own tags and notes."""
    paths = (backend.folder / f"unusable-{number}.db" for number in itertools.count(1))
    kept = backend.database.rename(next(path for path in paths if not path.exists()))
    message = f"MLflow couldn't open its database, so it is rebuilt. The old one is now {kept}."
    warnings.warn(message, stacklevel=1)
