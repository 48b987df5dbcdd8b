"""What a run is doing now. It keeps a note in `running/`, which other processes can read."""

import contextlib
import dataclasses
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass

from pcbias._base.errors import Error
from pcbias._store.files import Files

FOLDER = "running"
_STALE = 60  # Seconds. An older note is that of a run that was killed.


@dataclass(frozen=True)
class Activity:
    token: str  # Names its file.
    sweep: str
    process: str
    updated: float  # Seconds since 1970.
    stage: str
    share: float  # Of the run's work that is done.
    members: int  # That the run set out to train.
    stored: int
    per_minute: float | None  # Members, counting the finished shares of those in training.
    seconds_left: float | None
    conditions: dict[str, float]  # Each one's share of its work in this run that is done.
    commits: dict[str, int]  # How many blocks of each have been stored, or have failed.
    workers: dict[str, str]  # The condition that each is training.
    tracked: bool  # Whether the run keeps MLflow up to date.

    def has_started(self, id: str) -> bool:
        return bool(self.conditions.get(id) or id in self.commits or id in self.workers.values())

    def publish(self, files: Files) -> None:
        """No result depends on it, so a failure to write is passed over."""
        with contextlib.suppress(Error):
            files.write(
                f"{FOLDER}/{self.token}.json", json.dumps(dataclasses.asdict(self)).encode()
            )


def withdraw(files: Files, token: str) -> None:
    with contextlib.suppress(OSError):
        files.delete(f"{FOLDER}/{token}.json")


def under_way(files: Files) -> list[Activity]:
    return [each for each in _notes(files) if time.time() - each.updated < _STALE]


def clear_stale(files: Files) -> None:
    for each in _notes(files):
        if time.time() - each.updated >= _STALE:
            withdraw(files, each.token)


def _notes(files: Files) -> Iterator[Activity]:
    for name in sorted(files.sizes(FOLDER)):
        with contextlib.suppress(OSError, ValueError, TypeError):  # Gone, or not a note.
            note = Activity(**json.loads(files.read(f"{FOLDER}/{name}")))
            if name == f"{note.token}.json":
                yield note
