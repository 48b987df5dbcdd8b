"""Whole files under one root: a reader sees all of a file, or none of it."""

import contextlib
import io
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from pcbias._base.defaults import cache_folder
from pcbias._base.errors import Error, InputError, first_line
from pcbias._conditions.settings import digest
from pcbias._store import seal
from pcbias._store.columns import restored
from pcbias._store.lease import Overtaken

T = TypeVar("T")
_GROUP_BYTES = 2**26  # A row group is encoded in memory, at several times its size.
SET_ASIDE, LOCK = "set-aside", ".lock"
_SEE_STATUS = "`pcbias status` gives the remedy."


class Damaged(Error):
    """A file of the store is missing, or isn't what was written."""

    def __init__(self, message: str, path: str = "", missing: bool = False) -> None:
        super().__init__(message)
        self.path, self.missing = path, missing


class Refused(Error):
    """This process has no permission to write there."""


def cache_for(root: str, endpoint: str | None = None) -> Path:
    """A folder on this machine for what can't be kept in the store at `root`."""
    return cache_folder() / "stores" / digest({"endpoint": endpoint, "path": root})


class Files(ABC):
    def __init__(self, root: str, local: Path, cache: Path) -> None:
        self._root, self.cache = root, cache
        self.local = local  # A folder on this machine: the root itself, or else the cache.
        self._lock = FileLock(local / LOCK)

    def where(self, name: str = "") -> str:
        return f"{self._root}/{name}" if name else self._root

    @abstractmethod
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def sizes(self, folder: str, prefix: str = "") -> dict[str, int]:
        """The size of each file in a folder, which needn't exist. A subfolder's name ends in /."""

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

    def is_sound(self, name: str, required: Collection[str] = (), sealed: str = "") -> bool:
        """A check of every byte. A file from before seals is decoded, for its pages' checksums."""
        with contextlib.suppress(Damaged):
            content = self._fetch(name)
            if (verdict := seal.intact(content)) is not None:
                return verdict and sealed in ("", seal.of(content))
            with self._decoded(name, content, required) as file:
                for group in range(file.num_row_groups):
                    file.read_row_group(group, use_threads=False)
            return True
        return False

    def read_table(
        self, name: str, columns: list[str] | None = None, required: Collection[str] = ()
    ) -> pa.Table:
        with self.parquet(name, required) as file:
            return restored(file.read(columns, use_threads=False))

    def parquet(
        self, name: str, required: Collection[str] = ()
    ) -> contextlib.AbstractContextManager[pq.ParquetFile]:
        """A file to read from, with these columns. Trouble in decoding it is raised as damage."""
        if seal.intact(content := self._fetch(name)) is False:
            raise self.damaged(name, "its checksum differs")
        return self._decoded(name, content, required)

    def damaged(self, name: str, cause: str) -> Damaged:
        return Damaged(f"{self.where(name)} is damaged ({cause}). {_SEE_STATUS}", name)

    def _fetch(self, name: str) -> bytes:
        # Other trouble in fetching the bytes is not damage, and no reason to recompute a file.
        try:
            return self.read(name)
        except FileNotFoundError as error:
            raise Damaged(f"{self.where(name)} is missing. {_SEE_STATUS}", name, True) from error

    @contextlib.contextmanager
    def _decoded(
        self, name: str, content: bytes, required: Collection[str]
    ) -> Iterator[pq.ParquetFile]:
        try:
            reader = pa.BufferReader(content)
            file = pq.ParquetFile(reader, pre_buffer=False, page_checksum_verification=True)
            if required and (absent := set(required) - set(file.schema_arrow.names)):
                raise self.damaged(name, f"it has no column {min(absent)}")
            yield file
        except (OSError, UnicodeError, pa.ArrowException) as error:
            raise self.damaged(name, first_line(error)) from error

    def set_aside(self, name: str) -> None:
        """Keep a copy of a file that is about to be written over. Hold the lock."""
        content, stem = self.read(name), name.removesuffix(".parquet").replace("/", "-")
        self.write(f"{SET_ASIDE}/{stem}-{zlib.crc32(content):08x}.parquet", content)

    def write(self, name: str, content: bytes) -> None:
        """Create or replace a file. Hold the lock."""
        with self._writing(name):
            self._replace(name, content)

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

    def write_table(self, name: str, table: pa.Table) -> tuple[int, str]:
        """Write Parquet, and return its size and its seal."""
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
        self.write(name, content := seal.sealed(buffer.getbuffer()))
        return len(content), seal.of(content)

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
