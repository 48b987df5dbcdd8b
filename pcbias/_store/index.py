"""A recorded condition's index: the member that has each fingerprint, and the next free number.

It lets a member be stored without reading the others. It is only a view of the commit records:
what it says is checked against them, and it is rebuilt from them if it is missing or spoilt.
Entries are spread over up to 256 shards, and `head.json` has each shard's checksum.
"""

import contextlib
import json
import zlib
from collections import defaultdict

from pcbias._conditions.settings import digest
from pcbias._store.files import Files

FOLDER, _HEAD = "index", "head"


class Index:
    def __init__(self, files: Files, condition: str) -> None:
        self._files, self._folder = files, f"{FOLDER}/{condition}"
        self._shards: dict[str, dict[str, int]] = {}
        self._changed: set[str] = set()
        self._checksums: dict[str, int] = {}
        self.next = 0  # No number below it is free.
        self.sound = False  # As far as it has been read.
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
            head = json.loads(self._read(_HEAD))
            if head.pop("check") == digest(head):
                self.next, self._checksums, self.sound = head["next"], head["shards"], True

    def exists(self) -> bool:
        return self._files.exists(self._folder)

    def get(self, key: str) -> int | None:
        return self._shard(key[:2]).get(key)

    def put(self, key: str, member: int) -> None:
        if self.get(key) != member:
            self._shards[key[:2]][key] = member
            self._changed.add(key[:2])

    def entries(self) -> dict[str, int]:
        """Those of every shard that is sound."""
        shards = self._files.each(self._shard, list(self._checksums))
        return {key: member for shard in shards for key, member in shard.items()}

    def reset(self, entries: dict[str, int], next: int) -> None:
        shards: dict[str, dict[str, int]] = defaultdict(dict)
        for key, member in entries.items():
            shards[key[:2]][key] = member
        self._shards, self._changed, self._checksums = dict(shards), set(shards), {}
        self.next, self.sound = next, True

    def save(self) -> None:
        """Hold the lock."""
        for name in sorted(self._changed):
            content = json.dumps(self._shards[name]).encode()
            self._files.write(f"{self._folder}/{name}.json", content)
            self._checksums[name] = zlib.crc32(content)
        self._changed.clear()
        head = {"next": self.next, "shards": self._checksums}
        content = json.dumps(head | {"check": digest(head)}).encode()
        self._files.write(f"{self._folder}/{_HEAD}.json", content)

    def _shard(self, name: str) -> dict[str, int]:
        if name not in self._shards:
            self._shards[name] = {}
            if name in self._checksums:
                if zlib.crc32(content := self._read(name)) == self._checksums[name]:
                    self._shards[name] = json.loads(content)
                else:
                    self.sound = False
        return self._shards[name]

    def _read(self, name: str) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            return self._files.read(f"{self._folder}/{name}.json")
        return b""
