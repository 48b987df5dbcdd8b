"""Where MLflow's data go: SQLite inside the store, or what $MLFLOW_TRACKING_URI names."""

import contextlib
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from pcbias._base.errors import Error, InputError, first_line
from pcbias._store.store import Store

Warn = Callable[[str], object]
PORTABLE = "mlflow-artifacts:/"  # Resolved by the server, so it survives a move of the store.
VIEW = "pcbias"  # The name of the saved view of an experiment's table.
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_LOCKED_FOR = 20.0  # Seconds to wait for a lock on the database.
_DATABASE, _SHOWN = "mlflow.db", "report-stamp.txt"
_CHOICES = "Give an MLflow server's address or sqlite:///PATH, or unset it to use the store's own."


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


@dataclass(frozen=True)
class Backend:
    uri: str
    folder: Path  # Holds the lock, and the figures unless a server keeps them.
    own: bool  # Whether the database is the store's own, in that folder.

    @classmethod
    def of(cls, store: Store) -> "Backend":
        folder = store.mlflow_folder()
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        if uri and re.match(r"databricks(-uc)?($|:)", uri):  # Its experiments are workspace paths.
            raise InputError(
                f"MLFLOW_TRACKING_URI names Databricks, which pcbias doesn't write to. {_CHOICES}"
            )
        if uri and (uri.startswith("file:") or ":" not in uri):
            raise InputError(
                f"MLFLOW_TRACKING_URI names a folder, {uri}, and MLflow no longer writes to those. "
                + _CHOICES
            )
        return cls(uri or sqlite_uri(folder / _DATABASE), folder, own=not uri)

    @property
    def is_server(self) -> bool:
        return not self.uri.startswith(_DATABASES)

    @property
    def name(self) -> str:
        """The URI, without any password."""
        return re.sub(r"//[^/]*@", "//", self.uri)

    @property
    def artifacts(self) -> Path:
        return self.folder / "artifacts"

    @property
    def database(self) -> Path:
        return self.folder / _DATABASE

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Turn any error into ours. MLflow passes on those of its storage, such as botocore's."""
        try:
            yield
        except Error:
            raise
        except Exception as error:
            raise Error(
                f"MLflow at {self.name} wasn't updated: {first_line(error)}. The results are "
                "stored. Fix the cause, and `pcbias ui` catches up."
            ) from error

    def is_intact(self) -> bool:
        """Whether the store's own database is there, and passes SQLite's check."""
        if not (self.database.exists() and self.database.stat().st_size):
            return False
        try:
            with contextlib.closing(
                sqlite3.connect(self.database, timeout=_LOCKED_FOR)
            ) as connection:
                return connection.execute("PRAGMA quick_check").fetchall() == [("ok",)]
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                return False
            raise Error(  # It may be intact, so it must not be set aside.
                f"MLflow wasn't updated, because another program has locked {self.database}. The "
                "results are stored, and `pcbias ui` catches up."
            ) from error
        except (sqlite3.DatabaseError, UnicodeError):
            return False

    def shows(self, stamp: str) -> bool:
        """Whether the store's own database shows the report with this stamp, and is unchanged.

        It lets a finished sweep skip the import of MLflow, which takes seconds.
        """
        with contextlib.suppress(FileNotFoundError):
            shown = self.own and (self.folder / _SHOWN).read_bytes() == self._state(stamp)
            return shown and self.is_intact()
        return False

    def mark(self, stamp: str) -> None:
        """Record that the database now shows the report with this stamp."""
        if self.own:
            (self.folder / _SHOWN).write_bytes(self._state(stamp))

    def unmark(self) -> None:
        (self.folder / _SHOWN).unlink(missing_ok=True)

    def _state(self, stamp: str) -> bytes:
        images = (path for path in self.artifacts.rglob("*.*") if path.suffix in (".png", ".svg"))
        figures = sum(path.stat().st_size for path in images)
        return f"{stamp} {figures} {self.database.stat().st_mtime_ns}".encode()
