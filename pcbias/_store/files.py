"""Whole files under one root: a reader sees all of a file, or none of it."""

import contextlib
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from pcbias._base.defaults import cache_folder
from pcbias._base.errors import Error, InputError, first_line
from pcbias._spec.settings import digest

T = TypeVar("T")
_GROUP_BYTES = 2**26  # A row group is encoded in memory, at several times its size.


class Damaged(Error):
    """A file of the store is missing, or isn't what was written."""


def cache_for(root: str, endpoint: str | None = None) -> Path:
    """A folder on this machine for what can't be kept in the store at `root`."""
    return cache_folder() / "stores" / digest({"endpoint": endpoint, "path": root})


class Files(ABC):
    def __init__(self, root: str, local: Path) -> None:
        self._root = root
        self.local = local  # A folder on this machine: the root itself, or a cache for it.
        self._lock = FileLock(local / ".lock")

    def where(self, name: str = "") -> str:
        return f"{self._root}/{name}" if name else self._root

    @abstractmethod
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def sizes(self, folder: str) -> dict[str, int]:
        """The size of each file in a folder, which needn't exist."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a file, if it is there."""

    @abstractmethod
    def _open(self, name: str) -> pa.NativeFile: ...

    @abstractmethod
    def _replace(self, name: str, content: bytes) -> None: ...

    def writable(self, folder: str) -> bool:
        """Whether this process may make the folder, or write in it, as far as can be told."""
        return True

    def each(self, read: Callable[[str], T], names: Iterable[str]) -> Iterable[T]:
        """Read many small files, in order."""
        return map(read, names)

    def read(self, name: str) -> bytes:
        with self._open(name) as file:
            return file.read()

    def is_parquet(self, name: str) -> bool:
        """A quick check that catches truncation: Parquet ends with a magic number."""
        with self._open(name) as file:
            return file.size() > 8 and file.read_at(4, file.size() - 4) == b"PAR1"

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        with self.parquet(name) as file:
            return file.read(columns, use_threads=False)

    @contextlib.contextmanager
    def parquet(self, name: str) -> Iterator[pq.ParquetFile]:
        """A file to read from. What goes wrong in decoding it is raised as damage."""
        # Trouble in fetching the bytes is not damage, and no reason to recompute a file.
        try:
            content = pa.BufferReader(self.read(name))
        except FileNotFoundError as error:
            raise Damaged(f"{self.where(name)} is missing. Run its sweep again.") from error
        try:
            yield pq.ParquetFile(content, pre_buffer=False, page_checksum_verification=True)
        except (OSError, pa.ArrowException) as error:
            raise Damaged(
                f"{self.where(name)} is damaged ({first_line(error)}). "
                "Delete it and run the sweep again to recompute it."
            ) from error

    def write(self, name: str, content: bytes) -> None:
        """Create or replace a file. Hold the lock."""
        try:
            self._replace(name, content)
        except OSError as error:
            raise Error(
                f"Couldn't write {self.where(name)}: {error.strerror or first_line(error)}. What "
                "was stored is safe. Make room or grant access, and run the same command again."
            ) from error

    def write_table(self, name: str, table: pa.Table) -> int:
        """Write Parquet, and return its size."""
        buffer = io.BytesIO()
        # A dictionary costs time, and saves nothing, on measured values that never repeat.
        measured = pa.float32(), pa.large_binary()
        repeating = [f.name for f in table.schema if not (f.type in measured or f.type.num_fields)]
        pq.write_table(
            table,
            buffer,
            row_group_size=max(1, len(table) * _GROUP_BYTES // max(table.nbytes, _GROUP_BYTES)),
            compression="zstd",
            use_dictionary=repeating,
            write_page_checksum=True,
        )
        self.write(name, buffer.getvalue())
        return buffer.tell()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out. The lock is re-entrant, and dies with its process."""
        try:
            self.local.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except OSError as error:
            raise InputError(
                f"Can't write to the store at {self.local}: {error.strerror}. "
                "Use a folder that you can write to."
            ) from error
        try:
            yield
        finally:
            self._lock.release()


class Folder(Files):
    """On a local disk or a shared file system."""

    def __init__(self, location: str) -> None:
        root = Path(location).expanduser().absolute()
        super().__init__(str(root), root)

    def exists(self, name: str) -> bool:
        return os.path.exists(self.where(name))

    def sizes(self, folder: str) -> dict[str, int]:
        sizes = {}
        with contextlib.suppress(FileNotFoundError):
            for entry in list(os.scandir(self.where(folder))):
                with contextlib.suppress(FileNotFoundError):  # A writer has just renamed it.
                    sizes[entry.name] = entry.stat().st_size
        return sizes

    def writable(self, folder: str) -> bool:
        return os.access(self.where(folder if self.exists(folder) else ""), os.W_OK)

    def delete(self, name: str) -> None:
        (self.local / name).unlink(missing_ok=True)

    def _open(self, name: str) -> pa.NativeFile:
        return pa.OSFile(self.where(name))

    def _replace(self, name: str, content: bytes) -> None:
        path = self.local / name
        temporary = path.with_name(f".{path.name}.tmp")  # Parquet readers skip names with a dot.
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        except BaseException:
            temporary.unlink(missing_ok=True)
            raise
