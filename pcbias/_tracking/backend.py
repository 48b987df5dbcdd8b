"""Where MLflow's data go: SQLite inside the store, or what $MLFLOW_TRACKING_URI names."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from pcbias._store.store import Store

_SHOWN = "report-stamp.txt"


@dataclass(frozen=True)
class Backend:
    uri: str
    folder: Path  # Holds the lock, and the figures unless a server keeps them.
    own: bool  # The database is the one in that folder.

    @classmethod
    def of(cls, store: Store) -> "Backend":
        folder = store.mlflow_folder()
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        return cls(uri or f"sqlite:///{quote(str(folder / 'mlflow.db'))}", folder, own=not uri)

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

    def shows(self, stamp: str) -> bool:
        """Whether the store's own database was last brought up to date with this report."""
        files = self.folder / "mlflow.db", self.folder / _SHOWN
        return self.own and all(map(Path.exists, files)) and files[1].read_bytes() == stamp.encode()

    def mark(self, stamp: str) -> None:
        if self.own:
            (self.folder / _SHOWN).write_text(stamp)
