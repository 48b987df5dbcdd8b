"""Where MLflow's data go: SQLite inside the store, or what $MLFLOW_TRACKING_URI names."""

import contextlib
import os
import re
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from pcbias._store.store import Store

_DATABASE, _SHOWN = "mlflow.db", "report-stamp.txt"


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


@dataclass(frozen=True)
class Backend:
    uri: str
    folder: Path  # Holds the lock, and the figures unless a server keeps them.
    own: bool  # The database is the one in that folder.

    @classmethod
    def of(cls, store: Store) -> "Backend":
        folder = store.mlflow_folder()
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        return cls(uri or sqlite_uri(folder / _DATABASE), folder, own=not uri)

    @property
    def is_server(self) -> bool:
        return not self.uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))

    @property
    def name(self) -> str:
        """The URI, less any password."""
        return re.sub(r"//[^/]*@", "//", self.uri)

    @property
    def artifacts(self) -> Path:
        return self.folder / "artifacts"

    @property
    def database(self) -> Path:
        return self.folder / _DATABASE

    def is_intact(self) -> bool:
        """Whether the store's own database is there, and passes SQLite's check."""
        if not (self.database.exists() and self.database.stat().st_size):
            return False
        try:
            with contextlib.closing(sqlite3.connect(self.database, timeout=60)) as connection:
                return connection.execute("PRAGMA quick_check").fetchall() == [("ok",)]
        except (sqlite3.DatabaseError, UnicodeError):
            return False

    def shows(self, stamp: str) -> bool:
        """Whether the store's own folder is as it was when it was brought up to this report."""
        with contextlib.suppress(FileNotFoundError):
            shown = self.own and (self.folder / _SHOWN).read_bytes() == self._state(stamp)
            return shown and self.is_intact()
        return False

    def mark(self, stamp: str) -> None:
        if self.own:
            (self.folder / _SHOWN).write_bytes(self._state(stamp))

    def unmark(self) -> None:
        (self.folder / _SHOWN).unlink(missing_ok=True)

    def _state(self, stamp: str) -> bytes:
        figures = sum(path.stat().st_size for path in self.artifacts.rglob("*.png"))
        return f"{stamp} {figures}".encode()
