"""Says so when work has gone quiet. It stops nothing, since a slow step looks like a hung one."""

import contextlib
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator

from pcbias._base.words import clock
from pcbias._conditions.user_code.calling import users_line

QUIET = 60.0  # Seconds of silence before the first warning.


class Watch:
    """Work is known by a name, and whatever shares one is expected to be as slow."""

    def __init__(self, warn: Callable[[str], object]) -> None:
        self._warn = warn
        self._heard: dict[object, tuple[float, str, str]] = {}
        self._allowed: dict[str, float] = {}  # It doubles with each warning.

    def heard(self, key: object, name: str, worker: str = "") -> None:
        """`worker` says where the work is, unless it is on the thread that started the watch."""
        self._heard[key] = time.monotonic(), name, worker

    def ended(self, key: object) -> None:
        self._heard.pop(key, None)

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        done, watched = threading.Event(), threading.get_ident()

        def keep() -> None:
            while not done.wait(QUIET / 20):
                self._look(watched)

        (thread := threading.Thread(target=keep, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _look(self, watched: int) -> None:
        for since, name, worker in self._heard.copy().values():
            if (quiet := time.monotonic() - since) < self._allowed.get(name, QUIET):
                continue
            self._allowed[name] = 2 * quiet
            line = users_line(traceback.extract_stack(sys._current_frames()[watched]))
            where = f" in {worker}" if worker else line
            remedy = ", and --inline names the line that it is on" if worker else ""
            self._warn(
                f"{name} has made no progress for {clock(quiet)}{where}. It is slow, or it has "
                f"hung. Ctrl-C stops it{remedy}."
            )


@contextlib.contextmanager
def watched(name: str) -> Iterator[None]:
    """For one call of a user's code on the head, before a run has a display."""
    watch = Watch(lambda text: print(f"Warning: {text}", file=sys.stderr, flush=True))
    watch.heard(name, name)
    with watch.kept():
        yield
