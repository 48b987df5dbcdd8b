"""`pcbias status --watch`: follow the runs that are writing to a store, until they end."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from pcbias._base.terminal import say
from pcbias._base.words import clock, count
from pcbias._store.inventory import Inventory
from pcbias._store.running import Activity
from pcbias._store.store import Store
from pcbias.analysis._tables.study import Study, find_studies

_EVERY = 1.0  # Seconds, as are the next two.
_LOG_EVERY = 5.0
_WAIT = 60.0  # For a run that is still starting. In a terminal the wait has no limit.
_BAR, _MOST_LISTED = 20, 12


def watch(location: str) -> None:
    _wait_for_a_run(location)
    store = Store(location)
    board = _Board(store)
    with _screen() if sys.stdout.isatty() else contextlib.nullcontext(_log()) as show:
        while running := store.running.runs():
            show(list(board.lines(running)))
            time.sleep(_EVERY)
    say("No run is writing to this store.")


def _wait_for_a_run(location: str) -> None:
    """A run leaves no trace in the store while it starts and loads its data."""

    def has_begun() -> bool:
        return Store.exists(location) and bool(Store(location).running.runs())

    if has_begun():
        return
    patient, deadline = sys.stdout.isatty(), time.monotonic() + _WAIT
    limit = "Ctrl-C stops." if patient else f"It gives up after {_WAIT:g} s."
    say(f"Waiting for a run to start in {location}. {limit}")
    while (patient or time.monotonic() < deadline) and not has_begun():
        time.sleep(_EVERY)


class _Board:
    """The lines to show. A condition's members are read again only after a commit."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._studies: dict[str, Study] = {}  # By condition.
        self._read: dict[str, tuple[int, Inventory]] = {}  # With the commits seen by then.

    def lines(self, running: list[Activity]) -> Iterator[str]:
        if any(id not in self._studies for run in running for id in run.conditions):
            studies = find_studies(self._store)
            self._studies = {id: study for study in studies for id in study.conditions}
        for run in running:
            yield _headline(run)
            known = [id for id in run.conditions if id in self._studies]
            begun = [id for id in known if run.has_started(id) and run.conditions[id] < 1]
            for id in begun[:_MOST_LISTED]:
                yield self._condition(run, id)
            ended = sum(share >= 1 for share in run.conditions.values())
            waiting = len(run.conditions) - ended - len(begun)
            yield f"Conditions: {ended:,} ended, {len(begun):,} under way, {waiting:,} waiting."
            if hosts := Counter(name.rpartition(" on ")[2] for name in run.workers):
                yield "Workers: " + ", ".join(f"{n} on {host}" for host, n in hosts.items()) + "."
            troubles = [
                line
                for id in known
                if id in run.commits
                for line in self._inventory(run, id).troubles_in_words({id: self._name(id)})
            ]
            failures_first = sorted(troubles, key=lambda line: not line.startswith("Failed"))
            yield from failures_first[:_MOST_LISTED]

    def _condition(self, run: Activity, id: str) -> str:
        asked, share = self._studies[id].rows[id], run.conditions[id]
        states = self._inventory(run, id).counts(asked)
        bar = ("#" * round(share * _BAR)).ljust(_BAR, ".")
        stored = f"{states['done'] + states['diverged']} of {asked['members']} stored"
        return f"  {bar} {share:4.0%}  {stored}  {self._name(id)}"

    def _name(self, id: str) -> str:
        study = self._studies[id]
        return f"{study.name(id)} on {study.dataset}"

    def _inventory(self, run: Activity, id: str) -> Inventory:
        commits = run.commits.get(id, 0)
        if id not in self._read or self._read[id][0] != commits:
            self._read[id] = commits, self._store.inventory_of([id])
        return self._read[id][1]


def _headline(run: Activity) -> str:
    parts = [f"{run.share:.0%}", f"{run.stored:,} of {count(run.members, 'member')}"]
    if run.per_minute and run.seconds_left is not None:
        parts += [f"{run.per_minute:,.1f} a minute", f"about {clock(run.seconds_left)} left"]
    return f"Sweep {run.sweep}, {run.process}. {run.stage}: {', '.join(parts)}."


@contextlib.contextmanager
def _screen() -> Iterator[Callable[[list[str]], None]]:
    with Live(console=Console(file=sys.stdout), auto_refresh=False, transient=True) as live:
        yield lambda lines: live.update(Text("\n".join(lines)), refresh=True)


def _log() -> Callable[[list[str]], None]:
    """Plain lines now and then, and only those that have changed."""
    before: list[str] = []
    due = 0.0

    def show(lines: list[str]) -> None:
        nonlocal before, due
        if time.monotonic() >= due:
            for line in (line for line in lines if line not in before):
                say(line)
            before, due = lines, time.monotonic() + _LOG_EVERY

    return show
