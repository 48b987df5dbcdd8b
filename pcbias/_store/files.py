"""The files under one root, and its lock. A reader sees all of a file, or none of it.

`Folder` keeps them on a disk. `Bucket`, in s3.py, keeps them on S3.
"""

import contextlib
import os
import stat
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from pcbias._base.environment import cache_folder
from pcbias._base.errors import Error, InputError, first_line
from pcbias._conditions.condition import digest
from pcbias._store import parquet
from pcbias._store.schemas import explained

T = TypeVar("T")
SET_ASIDE, LOCK = "set-aside", ".lock"
_SEE_STATUS = "`pcbias status` gives the remedy."

_CLOCK_TICK = 2 * 10**9  # Nanoseconds, on the coarsest file systems.


class Entry(NamedTuple):
    """A file in a listing."""

    size: int
    version: str  # It changes whenever the file does. Empty if that can't be promised yet.


class Damaged(Error):
    """A file of the store is missing, or isn't what was written."""

    def __init__(self, message: str, path: str = "", missing: bool = False) -> None:
        super().__init__(message)
        self.path, self.missing = path, missing


class Refused(Error):
    """This process has no permission to write there."""


class Overtaken(OSError):
    """Another machine has changed a file since this one read it."""


class Migration(Protocol):
    """Reads the files that this release didn't write. See migrate.py."""

    def upgraded(self, name: str, table: pa.Table, has_checksum: bool) -> pa.Table: ...

    def is_sound(self, content: bytes, required: Collection[str]) -> bool: ...


def cache_for(root: str, endpoint: str | None = None) -> Path:
    """A folder on this machine for what can't be kept in the store at `root`."""
    return cache_folder() / "stores" / digest({"endpoint": endpoint, "path": root})


def encoded(folder: str, table: pa.Table) -> bytes:
    """The bytes of a file of this table. Any process can make them."""
    return parquet.encode(explained(folder, table))


class Files(ABC):
    def __init__(self, root: str, local: Path, cache: Path) -> None:
        self._root, self.cache = root, cache
        self.local = local  # A folder on this machine: the root itself, or else the cache.
        self.migration: Migration | None = None
        self._lock = FileLock(local / LOCK)

    def where(self, name: str = "") -> str:
        return f"{self._root}/{name}" if name else self._root

    @abstractmethod
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def entries(self, folder: str, prefix: str | tuple[str, ...] = "") -> dict[str, Entry]:
        """Each file in a folder, which needn't exist. A subfolder's name ends in /."""

    @abstractmethod
    def modified(self, name: str) -> int:
        """When a file was written there, in nanoseconds since 1970."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a file, if it is there."""

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def _ending(self, name: str, length: int) -> bytes:
        """A file's last bytes, or all of a shorter one."""

    @abstractmethod
    def _replace(self, name: str, content: bytes) -> None: ...

    def sizes(self, folder: str, prefix: str = "") -> dict[str, int]:
        return {name: entry.size for name, entry in self.entries(folder, prefix).items()}

    def writable(self, folder: str) -> bool:
        """Whether this process may make the folder, or write in it, as far as can be told."""
        return True

    def each(self, read: Callable[[str], T], names: Iterable[str]) -> Iterable[T]:
        """Read many small files, in order."""
        return map(read, names)

    def is_parquet(self, name: str) -> bool:
        """A quick check that catches truncation: Parquet ends with a magic number."""
        with contextlib.suppress(FileNotFoundError):
            return self._ending(name, 12)[8:] == b"PAR1"
        return False

    def is_sound(self, name: str, required: Collection[str] = (), checksum: str = "") -> bool:
        """Check every byte of a table's file. `checksum` is the one that it should have."""
        try:
            content = self.read(name)
        except FileNotFoundError:
            return False
        if parquet.is_intact(content):
            return checksum in ("", parquet.checksum_of(content))
        return self.migration is not None and self.migration.is_sound(content, required)

    def read_table(
        self, name: str, columns: list[str] | None = None, required: Collection[str] = ()
    ) -> pa.Table:
        with self._opened(name, required) as (file, has_checksum):
            table = parquet.in_own_schema(file.read(columns, use_threads=False))
        if self.migration and columns is None:
            return self.migration.upgraded(name, table, has_checksum)
        return table

    @contextlib.contextmanager
    def open_table(self, name: str) -> Iterator[pq.ParquetFile]:
        """The file as other readers see it, to read a part at a time."""
        with self._opened(name) as (file, _):
            yield file

    @contextlib.contextmanager
    def _opened(
        self, name: str, required: Collection[str] = ()
    ) -> Iterator[tuple[pq.ParquetFile, bool]]:
        try:
            content = self.read(name)
        except FileNotFoundError as error:  # Other errors, such as the network's, aren't damage.
            raise Damaged(f"{self.where(name)} is missing. {_SEE_STATUS}", name, True) from error
        if (intact := parquet.is_intact(content)) is False:
            raise self.damaged(name, "its checksum differs")
        try:
            with parquet.opened(content, required) as file:
                yield file, bool(intact)
        except parquet.Unreadable as error:
            raise self.damaged(name, str(error)) from error

    def damaged(self, name: str, cause: str) -> Damaged:
        return Damaged(f"{self.where(name)} is damaged ({cause}). {_SEE_STATUS}", name)

    def write(self, name: str, content: bytes) -> None:
        """Create or replace a file. Hold the lock."""
        with self._writing(name):
            self._replace(name, content)

    def write_table(self, name: str, table: pa.Table | bytes) -> tuple[int, str]:
        """A table, or what `encoded` made of it. Returns the size and checksum. Hold the lock."""
        if isinstance(table, pa.Table):
            # The report's tables are in no folder, and have their meanings already.
            table = encoded(name.partition("/")[0], table) if "/" in name else parquet.encode(table)
        self.write(name, table)
        return len(table), parquet.checksum_of(table)

    def set_aside(self, name: str) -> None:
        """Keep a copy of a file that is about to be written over. Hold the lock."""
        content, stem = self.read(name), name.removesuffix(".parquet").replace("/", "-")
        self.write(f"{SET_ASIDE}/{stem}-{zlib.crc32(content):08x}.parquet", content)

    @contextlib.contextmanager
    def _writing(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "Run" if isinstance(error, Overtaken) else "Make room or grant access, and run"
            raise (Refused if isinstance(error, PermissionError) else Error)(
                f"Couldn't write {self.where(name)}: {error.strerror or first_line(error)}. What "
                f"was stored is safe. {remedy} the same command again."
            ) from error

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out. The lock is re-entrant, and doesn't outlast its process."""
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
        super().__init__(str(root), root, cache_for(str(root)))

    def exists(self, name: str) -> bool:
        return os.path.exists(self.where(name))

    def entries(self, folder: str, prefix: str | tuple[str, ...] = "") -> dict[str, Entry]:
        found, path, settled = {}, self.where(folder), time.time_ns() - _CLOCK_TICK
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            for name in [name for name in os.listdir(path) if name.startswith(prefix)]:
                try:
                    about = os.stat(f"{path}/{name}")
                except FileNotFoundError:  # A writer has just renamed it.
                    continue
                size, when = about.st_size, about.st_mtime_ns
                version = f"{size} {when}" if when < settled else ""
                found[name + "/" * stat.S_ISDIR(about.st_mode)] = Entry(size, version)
        return found

    def modified(self, name: str) -> int:
        return os.stat(self.where(name)).st_mtime_ns

    def writable(self, folder: str) -> bool:
        return os.access(self.where(folder if self.exists(folder) else ""), os.W_OK)

    def delete(self, name: str) -> None:
        (self.local / name).unlink(missing_ok=True)

    def read(self, name: str) -> bytes:
        with self._open(name) as file:
            return file.read()

    def _ending(self, name: str, length: int) -> bytes:
        with self._open(name) as file:
            file.seek(max(0, file.size() - length))
            return file.read()

    def _open(self, name: str) -> pa.NativeFile:
        try:
            return pa.OSFile(self.where(name))
        except NotADirectoryError as error:
            raise FileNotFoundError(*error.args) from error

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
