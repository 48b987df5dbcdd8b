"""What the terminal shows. Nothing here reads users' text as markup."""

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table

_LOG_EVERY = 15.0  # Seconds between lines of progress, where there is no terminal to redraw.


def _console() -> Console:
    width = None if sys.stdout.isatty() else 200
    return Console(file=sys.stdout, markup=False, highlight=False, emoji=False, width=width)


def say(text: str = "") -> None:
    print(text, flush=True)


def warn(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr, flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """Columns after the first `text_columns` hold numbers."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for i, title in enumerate(header):
        is_text = i < text_columns
        grid.add_column(title, justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(str, row))
    console = _console()
    with console.capture() as captured:
        console.print(grid)
    say("\n".join(line.rstrip() for line in captured.get().splitlines()))


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{seconds:02d}" if hours else f"{minutes}:{seconds:02d}"


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


class Meter:
    """One line of progress for a whole sweep, with blocks weighted by their expected time."""

    def __init__(self, seconds: float, members: int) -> None:
        self._total, self._members = seconds, members
        self._parts: dict[object, float] = {}
        self._warned: set[str] = set()
        self._done, self._stored = 0.0, 0
        self._first: tuple[float, float] | None = None
        self._logged = time.monotonic()
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(bar_width=24),
            TaskProgressColumn(),
            TextColumn("{task.fields[detail]}"),
            console=_console(),
            disable=not sys.stdout.isatty(),
            transient=True,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("", total=None, detail="")

    @contextlib.contextmanager
    def shown(self) -> Iterator["Meter"]:
        with contextlib.nullcontext() if self._bar.disable else self._bar:
            yield self

    def stage(self, name: str) -> None:
        self._bar.update(self._task, description=name)
        if self._bar.disable:
            say(f"{name}...")

    def warn(self, text: str) -> None:
        if text not in self._warned:  # A lost node takes many trials with it.
            self._warned.add(text)
            warn(text)

    def advance(self, key: object, seconds: float) -> None:
        """Set how much of one block's expected time is behind it."""
        self._done += seconds - self._parts.get(key, 0)
        self._parts[key] = seconds
        self._first = self._first or (time.monotonic(), self._done)  # Leaves out start-up.
        self._draw()

    def stored(self, members: int) -> None:
        self._stored += members
        self._draw()

    def _draw(self) -> None:
        now, detail = time.monotonic(), f"{self._stored:,} of {self._members:,} members"
        if self._first and now - self._first[0] > 2 and self._done > self._first[1]:
            rate = (self._done - self._first[1]) / (now - self._first[0])
            detail += f", about {clock(max(0, self._total - self._done) / rate)} left"
        self._bar.update(self._task, total=self._total, completed=self._done, detail=detail)
        if self._bar.disable and now - self._logged > _LOG_EVERY:
            # Not `say`: standard output is silenced while Tune runs.
            self._bar.console.print(f"{self._done / self._total:4.0%}  {detail}")
            self._logged = now
