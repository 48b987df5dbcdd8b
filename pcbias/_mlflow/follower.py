"""The process that keeps MLflow up with a sweep. It reads the store, as any other reader does.

Its input gives the stamp of the finished report. If it closes first, the sweep was interrupted.
"""

import contextlib
import json
import select
import sys
import time
from collections import defaultdict

from pcbias._base.errors import Error
from pcbias._mlflow import sync
from pcbias._mlflow.backend import Backend
from pcbias._mlflow.live import DONE, WARNING
from pcbias._mlflow.runs import progress_tag, views
from pcbias._store import activity
from pcbias._store.ledger import Inventory, Row
from pcbias._store.store import Store
from pcbias.analysis._tables import forecast, statistics
from pcbias.analysis._tables.repeats import without_repeats
from pcbias.analysis._tables.series import measured_series
from pcbias.analysis._tables.study import Study, find_studies
from pcbias.analysis._tables.summary import summarise

_LEAST_REST, _MOST_REST = 1.0, 30.0  # Seconds between passes.
# Resting twenty times as long as it worked holds it to a twentieth of a core. It is more eager
# until MLflow has a first result.
_REST_PER_WORK, _REST_PER_WORK_AT_FIRST = 20, 4


class Follower:
    def __init__(self, store: Store, token: str) -> None:
        self._store, self._token = store, token
        self._studies: list[Study] = []
        self._shown: dict[str, tuple[int, str]] = {}  # Commits and progress, by condition.
        self._members: dict[str, int] = {}  # Behind the numbers that MLflow has.
        self._unfinished: set[str] = set()

    def rest(self, worked: float) -> float:
        """Seconds to wait, after a pass that took so many."""
        factor = _REST_PER_WORK if any(self._members.values()) else _REST_PER_WORK_AT_FIRST
        return min(_MOST_REST, max(_LEAST_REST, factor * worked))

    def catch_up(self, ended: bool = False) -> None:
        """What fails to reach MLflow stays out of date, and so is tried again."""
        own = (each for each in activity.under_way(self._store.files) if each.token == self._token)
        if ended:
            self._write(self._unfinished, [])
        elif now := next(own, None):
            state = {
                id: (now.commits.get(id, 0), progress_tag(share))
                for id, share in now.conditions.items()
                if now.has_started(id)
            }
            self._write({id for id in state if state[id] != self._shown.get(id)}, [now])
            self._shown = state

    def _write(self, ids: set[str], running: list[activity.Activity]) -> None:
        if not ids:
            return
        store = self._store
        self._studies = self._studies or find_studies(store)
        tables, members = defaultdict(list), {}
        for study in self._studies:
            for id in ids & study.conditions.keys():
                # A fresh survey for each reads that condition's files alone.
                inventory = store.survey().only(id)
                inventory = without_repeats(store.ledger, inventory, {id: study.rows[id]})
                tables["counts"].append(count := statistics.count_row(study, id, inventory))
                before = self._members.get(id)
                # Writing the curves again is slow, so it waits for the ensemble to double.
                if before is None or count["members"] >= max(1, 2 * before) or not count["missing"]:
                    members[id] = count["members"]
                    for name, rows in self._numbers(study, id, inventory).items():
                        tables[name] += rows
        self._unfinished |= ids
        wanted = views(self._studies, tables, running)
        sync.write_live(store, self._studies, wanted, members.keys(), _warn)
        self._members |= members
        self._unfinished -= {row["condition"] for row in tables["counts"] if not row["missing"]}

    def _numbers(self, study: Study, id: str, inventory: Inventory) -> dict[str, list[Row]]:
        ledger, condition = self._store.ledger, study.conditions[id]
        tables = {"series": list(measured_series(study.only([id]), ledger, inventory))}
        members = inventory.measured(id, condition.traits.records)
        if members and "predictions" in condition.traits.records:
            summary = summarise(ledger, id, members, condition)
            stored = forecast.stored(self._store, id)
            tables["loc"] = [
                statistics.loc_row(id, summary, split)
                | forecast.beside_result(stored, summary, split)
                for split in summary.splits
            ]
            tables["progress"] = list(statistics.progress_rows(id, summary))
        return tables


def _warn(text: str) -> None:
    print(WARNING + json.dumps(text), flush=True)


def main(location: str, token: str) -> None:
    store = Store(location)
    follower, rest = Follower(store, token), 0.0
    with contextlib.suppress(Error):
        sync.write_live(store, [], [], (), _warn)  # Makes or migrates the database.
    while not select.select([sys.stdin], [], [], rest)[0]:
        started = time.monotonic()
        with contextlib.suppress(Error, OSError):
            follower.catch_up()
        rest = follower.rest(time.monotonic() - started)
    try:
        if stamp := sys.stdin.readline().strip():
            sync.sync(store, warn=_warn)
            Backend.of(store).mark(stamp)
        else:
            activity.withdraw(store.files, token)  # A run that was killed has left its note.
            follower.catch_up(ended=True)
    except Error as error:
        _warn(str(error))
    print(DONE)


if __name__ == "__main__":
    main(*sys.argv[1:])
