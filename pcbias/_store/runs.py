"""The `runs` table: the command, data and code behind the members that each run stored.

A run has a file of its own under a random id, so writers never meet, and `collect` only copies.
"""

import contextlib
import datetime
import functools
import importlib.metadata
import json
import os
import platform
import secrets
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from pcbias._base.credentials import scrubbed, scrubbed_command
from pcbias._base.version import VERSION, code_hash
from pcbias._conditions.data import Data
from pcbias._store.schemas import from_rows

_LIBRARIES = "torch", "numpy", "scipy", "pyarrow"
_WORDS = {"python", "pcbias", "run"}  # In a command.


class RunLog:
    """One run, and what it has stored so far."""

    def __init__(
        self, sweep: str, data: Mapping[str, Data], source: str, command: Sequence[str] | None
    ) -> None:
        """`data` is by `data_id`. `command` is one that pcbias parsed, or None for this program."""
        self.id = secrets.token_hex(8)
        self.stored: Counter[str] = Counter()  # Members, by condition.
        self._row = {
            "run": self.id,
            "sweep": sweep,
            "time": datetime.datetime.now(datetime.UTC),
            "command": scrubbed_command(command or ["python", *sys.argv], _WORDS | {sweep}),
            "folder": _folder(),
            "host": platform.node(),
            "code": code_hash(),
            "versions": _versions(),
            "data": json.dumps({id: _arguments(data[id]) for id in data}, ensure_ascii=False),
            "source": source,
        }

    def table(self, unfinished: Iterable[str] | None = None) -> pa.Table:
        """While the run lasts, give the conditions that it means to train."""
        row = {key: _printable(value) for key, value in self._row.items()}
        if unfinished is not None:
            return from_rows("runs", [row | {"conditions": list(unfinished)}])
        outcome = {"conditions": sorted(self.stored), "members": self.stored.total()}
        return from_rows("runs", [row | outcome])


def _arguments(data: Data) -> dict[str, object]:
    def safe(value: object) -> object:
        if isinstance(value, tuple):
            return list(map(safe, value))
        return scrubbed(value, in_doubt=False) if isinstance(value, str) else value

    return {key: safe(value) for key, value in data.arguments().items()}


def _folder() -> str | None:
    try:
        return scrubbed(os.getcwd(), in_doubt=False)
    except FileNotFoundError:  # It has been deleted.
        return None


@functools.cache
def _versions() -> str:
    """Of what is installed, since a head needn't import torch."""
    found = {"pcbias": VERSION, "python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return ", ".join(f"{name} {version}" for name, version in found.items())


def _printable(value: object) -> object:
    """A file's name may not be UTF-8, and Parquet's text must be."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
