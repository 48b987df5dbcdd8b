"""What an encoder has computed on this machine. Anything damaged reads as absent."""

import contextlib
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from pcbias._base.environment import cache_folder
from pcbias._base.errors import Error

T = TypeVar("T")

# Trouble with the disk or another process, which is no reason to discard the file.
_NOT_DAMAGE = ("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_FULL", "SQLITE_IOERR")


class Cache:
    def __init__(self, revision: str) -> None:
        self._path = cache_folder() / "embeddings" / f"{revision}.sqlite"

    def get(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        select = "SELECT CAST(value AS BLOB), CAST(checksum AS INTEGER) FROM kept WHERE key = ?"
        wanted = set(keys)
        return self._transact(
            lambda database: {
                key: value
                for key in wanted
                for value, checksum in database.execute(select, [key])
                if value is not None and zlib.crc32(key + value) == checksum
            }
        )

    def put(self, values: Mapping[bytes, bytes]) -> None:
        rows = [(key, value, zlib.crc32(key + value)) for key, value in values.items()]
        self._transact(
            lambda database: database.executemany("REPLACE INTO kept VALUES (?, ?, ?)", rows)
        )

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            try:
                return self._attempt(work)
            except (sqlite3.DatabaseError, UnicodeError) as error:
                if getattr(error, "sqlite_errorname", "").startswith(_NOT_DAMAGE):
                    raise
                self._path.unlink(missing_ok=True)
                return self._attempt(work)
        except (sqlite3.Error, OSError) as error:
            raise Error(
                f"Can't keep embeddings in {self._path}: {error}. Make room or grant access, or "
                "name another folder with $PCBIAS_CACHE."
            ) from error

    def _attempt(self, work: Callable[[sqlite3.Connection], T]) -> T:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self._path, timeout=60)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS kept (key PRIMARY KEY, value, checksum)")
            return work(database)
