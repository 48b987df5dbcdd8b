"""What each run is doing now. A run keeps a note in `running/`, for other processes to read."""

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


class Running:
    """The notes of a store's runs. No result depends on one, so a failed write is ignored."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def publish(self, activity: Activity) -> None:
        with contextlib.suppress(Error):
            content = json.dumps(dataclasses.asdict(activity)).encode()
            self._files.write(f"{FOLDER}/{activity.token}.json", content)

    def withdraw(self, token: str) -> None:
        with contextlib.suppress(OSError):
            self._files.delete(f"{FOLDER}/{token}.json")

    def runs(self) -> list[Activity]:
        """The runs that are under way."""
        return [each for each in self._notes() if time.time() - each.updated < _STALE]

    def clear_stale(self) -> None:
        for each in self._notes():
            if time.time() - each.updated >= _STALE:
                self.withdraw(each.token)

    def _notes(self) -> Iterator[Activity]:
        for name in sorted(self._files.sizes(FOLDER)):
            with contextlib.suppress(OSError, ValueError, TypeError):  # Gone, or not a note.
                note = Activity(**json.loads(self._files.read(f"{FOLDER}/{name}")))
                if name == f"{note.token}.json":
                    yield note
