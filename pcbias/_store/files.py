"""Whole files under one folder: a reader sees all of a file, or none of it."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from pcbias._errors import Error, InputError, first_line


class Damaged(Error):
    """A file of the store is missing, or isn't what was written."""


class Files:
    def __init__(self, location: str) -> None:
        if "://" in location or not location:
            raise InputError(f"The store must be a folder, not {location!r}. Give a local path.")
        self.root = Path(location).expanduser().absolute()
        self._lock = FileLock(self.root / ".lock")

    def where(self, name: str = "") -> str:
        return str(self.root / name)

    def exists(self, name: str) -> bool:
        return os.path.exists(self.root / name)

    def sizes(self, folder: str) -> dict[str, int]:
        """The size of each file in a folder, which needn't exist."""
        sizes = {}
        with contextlib.suppress(FileNotFoundError):
            for entry in list(os.scandir(self.root / folder)):
                with contextlib.suppress(FileNotFoundError):  # A writer has just renamed it.
                    sizes[entry.name] = entry.stat().st_size
        return sizes

    def read(self, name: str) -> bytes:
        return (self.root / name).read_bytes()

    def is_parquet(self, name: str) -> bool:
        """A quick check that catches truncation: Parquet ends with a magic number."""
        with (self.root / name).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 4))
            return file.read() == b"PAR1"

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        try:
            with pq.ParquetFile(self.where(name), page_checksum_verification=True) as file:
                return file.read(columns, use_threads=False)
        except PermissionError:  # Not damage, and no reason to recompute the file.
            raise
        except (OSError, pa.ArrowInvalid) as error:
            raise Damaged(
                f"{self.where(name)} is damaged ({first_line(error)}). "
                "Delete it and run the sweep again to recompute it."
            ) from error

    def write(self, name: str, content: bytes) -> None:
        """Create or replace a file. Hold the lock."""
        path = self.root / name
        temporary = path.with_name(f".{path.name}.tmp")  # Parquet readers skip names with a dot.
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        except OSError as error:
            with contextlib.suppress(OSError):
                temporary.unlink()
            raise Error(
                f"Couldn't write {path}: {error.strerror}. What was stored is safe. "
                "Make room or grant access, and run the same command again."
            ) from error

    def write_table(self, name: str, table: pa.Table) -> int:
        """Write Parquet, and return its size."""
        buffer = io.BytesIO()
        plain = {"weights", "distance", "direction", "thumbnail"}  # Values that never repeat.
        repeating = [column for column in table.column_names if column not in plain]
        pq.write_table(
            table, buffer, compression="zstd", use_dictionary=repeating, write_page_checksum=True
        )
        self.write(name, buffer.getvalue())
        return buffer.tell()

    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out. The lock is re-entrant, and dies with its process."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except OSError as error:
            raise InputError(
                f"Can't write to the store at {self.root}: {error.strerror}. "
                "Use a folder that you can write to."
            ) from error
        try:
            yield
        finally:
            self._lock.release()
