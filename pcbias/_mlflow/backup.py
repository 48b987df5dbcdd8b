"""Keeps the MLflow database of a store on S3 in its bucket, so that notes outlive the machine.

Each machine has a file of its own there, so none writes over another's notes.
"""

import contextlib
import secrets
import sqlite3
import tempfile
from pathlib import Path

from pcbias._base.errors import Error
from pcbias._mlflow.backend import Backend
from pcbias._store.files import Files

_FOLDER = "mlflow"


def restore(files: Files, backend: Backend) -> None:
    """A machine that has no database starts from the newest. Hold the folder's lock."""
    if _is_wanted(files, backend) and not backend.database.exists():
        names = [f"{_FOLDER}/{name}" for name in files.sizes(_FOLDER) if name.endswith(".db")]
        if names:
            fetched = backend.folder / "fetched"
            fetched.write_bytes(files.read(max(names, key=files.modified)))
            fetched.replace(backend.database)


class Backup:
    def __init__(self, files: Files, backend: Backend) -> None:
        self._files, self._backend = files, backend
        self._saved = self._state()

    def save(self) -> None:
        """If the database has changed. If the bucket refuses it, the next call tries again."""
        if (state := self._state()) == self._saved:
            return
        if not (name := self._backend.folder / "backup-name.txt").exists():
            name.write_text(f"{_FOLDER}/{secrets.token_hex(8)}.db")
        with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(Error, sqlite3.Error):
            with contextlib.closing(sqlite3.connect(self._backend.database)) as database:
                database.execute("VACUUM INTO ?", [str(copy := Path(scratch, "copy.db"))])
            self._files.write(name.read_text(), copy.read_bytes())
            self._saved = state

    def _state(self) -> int | None:
        wanted = _is_wanted(self._files, self._backend)
        return self._backend.database.stat().st_mtime_ns if wanted else None


def _is_wanted(files: Files, backend: Backend) -> bool:
    return backend.own and files.where().startswith("s3://")
