"""What a user's function takes from outside its code. It is part of the function's identity."""

import functools
import hashlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pcbias._base.errors import InputError
from pcbias._conditions.user_code.variables import Variables


class File(NamedTuple):
    name: str  # Less the folders that it may be moved between.
    digest: str
    fetched: bool  # Whether it is in a library's cache, which each machine fills for itself.


@dataclass(frozen=True)
class Reads:
    files: Mapping[str, File] = field(default_factory=dict)  # By the path that the code gave.
    variables: Variables = field(default_factory=dict)  # Of the environment.
    modules: frozenset[str] = frozenset()  # Those that it imports by a computed name.
    functions: tuple[str, ...] = ()  # Hashes of the user's that it finds, as in a registry.

    def __bool__(self) -> bool:
        return bool(self.files or self.variables or self.modules or self.functions)

    def content(self) -> list[object]:
        """To hash. It is the same for a copy of the files in another folder."""
        files = sorted(self.files.items(), key=lambda item: (item[1].name, item[0]))
        return [
            [(file.name, file.digest) for _, file in files],
            sorted(item for item in self.variables.items() if item[1] is not None),
            [(name, sys.modules[name]) for name in sorted(self.modules)],
            self.functions,
        ]

    def for_workers(self) -> "Reads":
        """The part that isn't pickled with the code."""
        return Reads(self.files, self.variables)

    def check_files(self, name: str) -> None:
        """Refuse to run on any but those that the id was made from."""
        for path, file in self.files.items():
            state = state_of(path)
            if _known_digest(path, state) != file.digest if state else not file.fetched:
                raise InputError(
                    f"{name} reads {path}, which has changed since the run began, or isn't the "
                    "same on this worker. Run the sweep again. To send it to workers with the "
                    f"code, read it at the top of your file. If {name} writes it, give {name} a "
                    "version=."
                )


def state_of(path: str) -> tuple[int, ...] | None:
    """It changes when the file is written. None if there is no such file."""
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def digest_of(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _known_digest(path: str, state: tuple[int, ...]) -> str:
    return digest_of(path)
