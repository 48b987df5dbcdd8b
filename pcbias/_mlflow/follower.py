"""The process that updates MLflow while a sweep runs. It reads the store, as any reader does.

When the sweep ends, the run sends the report's stamps on stdin. If stdin closes without them, the
sweep was interrupted.
"""

import contextlib
import dataclasses
import json
import select
import sys
import time
from collections import defaultdict

from pcbias._base.errors import Error
from pcbias._mlflow import sync
from pcbias._mlflow.backend import Backend
from pcbias._mlflow.live import DONE, WARNING
from pcbias._mlflow.run_contents import progress_tag, run_contents, tables_with_metrics
from pcbias._store.running import Activity
from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias.analysis._tables.derived.conditions import COUNTS
from pcbias.analysis._tables.selection import Selection
from pcbias.analysis._tables.study import Study, find_studies

_LEAST_REST, _MOST_REST = 1.0, 30.0  # Seconds between passes.
# Resting twenty times as long as it worked holds it to a twentieth of a core. It rests less until
# MLflow has a first result.
_REST_PER_WORK, _REST_PER_WORK_AT_FIRST = 20, 4


class Follower:
    def __init__(self, store: Store, token: str) -> None:
        self._store, self._token = store, token
        self._studies: list[Study] = []
        self._shown: dict[str, tuple[int, str]] = {}  # Commits and progress, by condition.
        self._members: dict[str, int] = {}  # The size of the ensemble that MLflow's metrics show.
        self._unfinished: set[str] = set()

    def rest(self, worked: float) -> float:
        """Seconds to wait, after a pass that took `worked` seconds."""
        factor = _REST_PER_WORK if any(self._members.values()) else _REST_PER_WORK_AT_FIRST
        return min(_MOST_REST, max(_LEAST_REST, factor * worked))

    def catch_up(self) -> None:
        """Write the conditions that have changed. If that fails, the next pass tries them again."""
        own = (each for each in self._store.running.runs() if each.token == self._token)
        if now := next(own, None):
            state = {
                id: (now.commits.get(id, 0), progress_tag(share))
                for id, share in now.conditions.items()
                if now.has_started(id)
            }
            self._write({id for id in state if state[id] != self._shown.get(id)}, [now])
            self._shown = state

    def interrupted(self) -> None:
        """Mark the unfinished runs as killed."""
        self._store.running.withdraw(self._token)  # A sweep that was killed has left its note.
        self._write(self._unfinished, [])

    def _write(self, ids: set[str], running: list[Activity]) -> None:
        if not ids:
            return
        store = self._store
        self._studies = self._studies or find_studies(store)
        tables, members = defaultdict[str, list[Row]](list), {}
        inventory = store.inventory_of(ids)
        # A metric that sets conditions side by side waits until the sweep has ended.
        of_one = [table for table in tables_with_metrics() if not table.pools_conditions]
        for study in self._studies:
            for id in ids & study.conditions.keys():
                own = {id: study.conditions[id]}, {id: study.rows[id]}
                one = dataclasses.replace(study, conditions=own[0], rows=own[1])
                selection = Selection(store, inventory, one.rows, [one])
                (count,) = COUNTS.rows(selection)
                before, wanted = self._members.get(id), [COUNTS]
                # Rewriting the curves is slow, so it waits until the ensemble has doubled.
                if before is None or count["members"] >= max(1, 2 * before) or not count["missing"]:
                    members[id], wanted = count["members"], of_one
                for table in wanted:
                    tables[table.name] += table.rows(selection)
        self._unfinished |= ids
        contents = list(run_contents(self._studies, tables, running, inventory))
        sync.sync_live(store, self._studies, contents, members.keys(), _warn)
        self._members |= members
        self._unfinished -= {row["condition"] for row in tables[COUNTS.name] if not row["missing"]}


def _warn(text: str) -> None:
    print(WARNING + json.dumps(text), flush=True)


def main(location: str, token: str) -> None:
    store = Store(location)
    follower, rest = Follower(store, token), 0.0
    with contextlib.suppress(Error):
        sync.prepare(store, _warn)
    while not select.select([sys.stdin], [], [], rest)[0]:
        started = time.monotonic()
        with contextlib.suppress(Error, OSError):
            follower.catch_up()
        rest = follower.rest(time.monotonic() - started)
    try:
        if line := sys.stdin.readline().strip():
            stamp, sweeps, ran = json.loads(line)
            sync.sync(store, None, _warn, sweeps, ran)
            Backend.of(store).mark(stamp)
        else:
            follower.interrupted()
    except Error as error:
        _warn(str(error))
    print(DONE)
