"""What has been worked out from a store's own files, kept so that nobody works it out again.

The folder can be deleted at any time. A value is used only under the stamp that it was kept with,
and one that is damaged, or can't be written, is simply absent.
"""

import contextlib
import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pcbias._base.errors import Error
from pcbias._base.version import code_hash
from pcbias._store.files import Damaged, Entry, Files

FOLDER = ".memo"
_FEW = 8  # So many files are quicker to read than the memo of their whole folder.


class Memo:
    """Its values are JSON. It writes nothing unless it is made `writable`."""

    def __init__(self, files: Files) -> None:
        self._files, self.writable = files, False
        self._folders: dict[str, dict[str, list[Any]]] = {}  # Each file's version and content.
        self._changed: set[str] = set()

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        before, self.writable = self.writable, True
        try:
            yield
            self.save()
        finally:
            self.writable = before

    def get(self, name: str, stamp: str) -> Any:
        """None if there is no such value."""
        with contextlib.suppress(OSError, ValueError, zlib.error):
            stated, _, packed = self._files.read(f"{FOLDER}/{name}").partition(b"\n")
            if stated == stamp.encode():
                return json.loads(zlib.decompress(packed))
        return None

    def put(self, name: str, stamp: str, value: object) -> None:
        if self.writable:
            self.put_packed(name, packed(stamp, value))

    def put_packed(self, name: str, content: bytes) -> None:
        if self.writable:
            with contextlib.suppress(Error):
                self._files.write(f"{FOLDER}/{name}", content)

    def forget(self, name: str) -> None:
        if self.writable:
            with contextlib.suppress(OSError):
                self._files.delete(f"{FOLDER}/{name}")

    def small_files(
        self,
        folder: str,
        listed: Mapping[str, Entry],
        parse: Callable[[str], Any],
        verify: Callable[[str], bool] = lambda _: False,
    ) -> dict[str, Any]:
        """What `parse` makes of each listed file, or else its `Damaged`. Don't change the values.

        A file is parsed only if its version is new. If `verify` holds of its name, its bytes are
        checked too.
        """
        if len(listed) > _FEW and folder not in self._folders:
            self._folders[folder] = self.get(folder, code_hash()) or {}
        known = self._folders.get(folder, {})

        def read(name: str) -> Any:
            version, content = known.get(name, ("", None))
            if version and version == listed[name].version:
                if not verify(name) or self._files.is_sound(f"{folder}/{name}"):
                    return content
                del known[name]
            try:
                content = parse(name)
            except Damaged as error:
                return error
            if listed[name].version and folder in self._folders:
                known[name] = [listed[name].version, content]
                self._changed.add(folder)
            return content

        return dict(zip(listed, self._files.each(read, listed), strict=True))

    def save(self) -> None:
        """Keep what `small_files` has read."""
        while self._changed:
            folder = self._changed.pop()
            self.put(folder, code_hash(), dict(self._folders[folder]))


def packed(stamp: str, value: object) -> bytes:
    """For `put_packed`, so that another process can do this work."""
    return stamp.encode() + b"\n" + zlib.compress(json.dumps(value).encode(), 1)
