"""Files on a local disk or a shared file system."""

import contextlib
import os
from pathlib import Path

import pyarrow as pa

from pcbias._store.files import Files, cache_for


class Folder(Files):
    def __init__(self, location: str) -> None:
        root = Path(location).expanduser().absolute()
        super().__init__(str(root), root, cache_for(str(root)))

    def exists(self, name: str) -> bool:
        return os.path.exists(self.where(name))

    def sizes(self, folder: str, prefix: str = "") -> dict[str, int]:
        sizes = {}
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            for entry in [e for e in os.scandir(self.where(folder)) if e.name.startswith(prefix)]:
                with contextlib.suppress(FileNotFoundError):  # A writer has just renamed it.
                    sizes[entry.name + "/" * entry.is_dir()] = entry.stat().st_size
        return sizes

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
