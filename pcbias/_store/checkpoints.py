"""The latest checkpoint of each block that is still training."""

import hashlib
import re
from collections.abc import Sequence

from pcbias._base.version import code_hash
from pcbias._conditions.condition import digest
from pcbias._store.files import Files

FOLDER = "checkpoints"
NAME = re.compile(r"[0-9a-f]{16}-\d{5}-[0-9a-f]{16}\.bin")
_DIGEST = hashlib.sha256().digest_size


class Checkpoints:
    """A checkpoint only saves time, so one that is damaged or outdated counts as absent."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._names = set(files.sizes(FOLDER))

    def save(
        self, id: str, members: Sequence[int], measured: Sequence[str], content: bytes
    ) -> None:
        name = _name(id, members, measured)
        with self._files.locked():
            self._files.write(f"{FOLDER}/{name}", hashlib.sha256(content).digest() + content)
        self._names.add(name)

    def load(self, id: str, members: Sequence[int], measured: Sequence[str]) -> bytes | None:
        if (name := _name(id, members, measured)) not in self._names:
            return None
        try:
            return read(self._files, name)
        except FileNotFoundError:  # Another sweep has finished the block.
            return None

    def discard(self, id: str, members: Sequence[int]) -> None:
        """Delete those of the blocks that start at these members, whichever code wrote them."""
        prefixes = tuple(f"{id}-{member:05d}-" for member in members)
        for name in [name for name in self._names if name.startswith(prefixes)]:
            self._files.delete(f"{FOLDER}/{name}")
            self._names.remove(name)


def read(files: Files, name: str) -> bytes | None:
    """None if it is damaged."""
    stored = files.read(f"{FOLDER}/{name}")
    content = stored[_DIGEST:]
    return content if hashlib.sha256(content).digest() == stored[:_DIGEST] else None


def _name(id: str, members: Sequence[int], measured: Sequence[str]) -> str:
    """A checkpoint serves only the same members, measurements and code."""
    fit = digest({"members": list(members), "measured": list(measured), "code": code_hash()})
    return f"{id}-{members[0]:05d}-{fit}.bin"
