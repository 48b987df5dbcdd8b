"""What a run shows as it goes: in a terminal, in a log, or in a notebook."""

import contextlib
import html
import inspect
import itertools
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pcbias._base.words import clock

_LOG_EVERY = 15.0  # Seconds between lines of progress, where there is no terminal to redraw.
_REDRAW_EVERY = 0.25


class Meter:
    """A run's progress, with blocks weighted by their expected time. This class draws nothing."""

    def __init__(self, seconds: float, members: int, unit: str = "member") -> None:
        self._total, self.members, self._unit = seconds, members, unit
        self.parts: dict[Any, float] = {}
        self.doing, self._done, self.members_stored = "", 0.0, 0
        self._first: tuple[float, float] | None = None

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        yield

    def stage(self, name: str) -> None:
        self.doing = name
        self._draw(new_stage=True)

    def advance(self, key: object, seconds: float) -> None:
        """Set how many of one block's expected seconds are done."""
        self._done += seconds - self.parts.get(key, 0)
        self.parts[key] = seconds
        self._first = self._first or (time.monotonic(), self._done)  # Leaves out start-up.
        self._draw()

    def stored(self, members: int) -> None:
        self.members_stored += members
        self._draw()

    @property
    def share(self) -> float:
        return self._done / self._total

    @property
    def rate(self) -> float | None:
        """The share of the work that is done in a second, or None in the first seconds."""
        if not self._first or (passed := time.monotonic() - self._first[0]) < 2:
            return None
        return max(0, self._done - self._first[1]) / self._total / passed or None

    @property
    def seconds_left(self) -> float | None:
        return (rate := self.rate) and max(0, 1 - self.share) / rate

    @property
    def _detail(self) -> str:
        detail = f"{self.members_stored:,} of {self.members:,} {self._unit}s"
        if self.members_stored < self.members and (left := self.seconds_left) is not None:
            detail += f", about {clock(left)} left"
        return detail

    def _draw(self, new_stage: bool = False) -> None:
        pass


class LogMeter(Meter):
    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        self._file = sys.stdout  # Kept, because `sys.stdout` is silenced while Tune runs.
        self._logged = time.monotonic()
        yield

    def _draw(self, new_stage: bool = False) -> None:
        if new_stage or time.monotonic() - self._logged > _LOG_EVERY:
            line = f"{self.doing}..." if new_stage else f"{self.share:4.0%}  {self._detail}"
            print(line, file=self._file, flush=True)
            self._logged = time.monotonic()


class TerminalMeter(Meter):
    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TaskProgressColumn(),
            TextColumn("{task.fields[detail]}"),
            console=Console(file=sys.stdout, markup=False, highlight=False, emoji=False),
            transient=True,
            refresh_per_second=1 / _REDRAW_EVERY,
        )
        self._task = self._bar.add_task("", total=None, detail="")
        with self._bar:
            yield

    def _draw(self, new_stage: bool = False) -> None:
        self._bar.update(self._task, description=self.doing)
        if self._first:
            self._bar.update(self._task, total=1, completed=self.share, detail=self._detail)


class NotebookMeter(Meter):
    """Plain HTML, so that it needs no widgets and stays in a saved notebook."""

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        from IPython.display import display

        self._handle, self._drawn = display(self._content(), raw=True, display_id=True), 0.0
        try:
            yield
        finally:
            self.stage("Done" if self.members_stored == self.members else "Stopped")

    def _draw(self, new_stage: bool = False) -> None:
        if new_stage or time.monotonic() - self._drawn > _REDRAW_EVERY:
            self._handle.update(self._content(), raw=True)
            self._drawn = time.monotonic()

    def _content(self) -> dict[str, str]:
        text = f"{self.doing}: {self._detail}"
        bar = f'<progress value="{self.share:.3f}" style="width: 16em"></progress>'
        return {"text/plain": text, "text/html": f"{bar} {html.escape(text)}"}


def meter_for_here() -> type[Meter]:
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return NotebookMeter
    return TerminalMeter if sys.stdout.isatty() else LogMeter


def _warn_the_caller(text: str) -> None:
    """The warning names the line that called pcbias."""
    stack = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in stack)
    ours = itertools.takewhile(lambda name: name.startswith("pcbias."), modules)
    warnings.warn(text, stacklevel=1 + len(list(ours)))


@dataclass(frozen=True)
class Display:
    """Where a run's output goes. By default it prints nothing, and uses `warnings.warn`."""

    say: Callable[[str], object] = lambda _: None
    warn: Callable[[str], object] = _warn_the_caller
    meter: type[Meter] = Meter


def python_display(progress: bool) -> Display:
    """For a call from Python, and not from the command line."""
    return Display(say=print, meter=meter_for_here()) if progress else Display()
