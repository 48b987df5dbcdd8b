"""Calling a user's function: seed it, explain its errors, and warn if it seems to hang."""

import contextlib
import random
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._base.words import clock
from pcbias._conditions.user_code.source import is_installed

QUIET = 60.0  # Seconds without progress before the first warning.
_PACKAGE = Path(__file__).parents[2]
# In a checkout, analysis/ lies beside the package. Its private folders are ours too.
_OURS = (_PACKAGE, _PACKAGE.parent / "analysis" / "_")


@contextlib.contextmanager
def blamed(part: str, remedy: str = "") -> Iterator[None]:
    """Raise what goes wrong as an InputError that names the part and the user's line.

    `part` starts the sentence, as `The transform low_pass` does. The original is chained.
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        if out_of_memory(error):  # The executor answers that with a smaller block.
            raise
        if hasattr(error, "ray_terminate_msg"):  # A worker had SIGTERM, so its block runs again.
            raise
        cause = f"{type(error).__name__}: {first_line(error)}. {remedy}"
        if isinstance(error, SystemExit):
            cause = f"it called sys.exit({', '.join(map(repr, error.args))}). Take that call out."
        if isinstance(error, InputError):  # Its message has a remedy already.
            cause = f"{str(error).rstrip('.')}."
        message = f"{part} failed{_users_line(traceback.extract_tb(error.__traceback__))}: {cause}"
        raise InputError(message.strip()) from error


def out_of_memory(error: BaseException) -> bool:
    # cuDNN and cuBLAS use other words when there is no room for a workspace.
    signs = "out of memory", "can't allocate memory", "unable to find an engine", "_STATUS_ALLOC"
    return type(error).__name__.endswith("MemoryError") or any(s in str(error) for s in signs)


def _users_line(stack: traceback.StackSummary) -> str:
    """The innermost line of the user's own code, as ` in f (file, line 3)`, or else nothing."""
    for frame in reversed(stack):
        file = frame.filename
        if not (file.startswith(("<frozen", *map(str, _OURS))) or is_installed(file)):
            return f" in {frame.name} ({file}, line {frame.lineno})"
    return ""


def seed_python_and_numpy(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed Python's, numpy's and torch's global generators, and put them back afterwards."""
    states = random.getstate(), np.random.get_state()
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, states[0])
        stack.callback(np.random.set_state, states[1])
        seed_python_and_numpy(seed)
        if torch := sys.modules.get("torch"):  # Code that draws from torch has imported it.
            cards = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
            stack.enter_context(torch.random.fork_rng(devices=cards))
            torch.default_generator.manual_seed(seed)
            if cards:
                torch.cuda.manual_seed(seed)
        yield


class Watch:
    """Warns of work that makes no progress. It stops nothing: a slow step looks like a hung one."""

    def __init__(self, warn: Callable[[str], object]) -> None:
        self._warn = warn
        self._heard: dict[object, tuple[float, str, str]] = {}
        self._allowed: dict[str, float] = {}  # Seconds, by name. Each warning doubles them.

    def heard(self, key: object, name: str, worker: str = "") -> None:
        """Restart the timer of this work. Work with the same `name` is expected to be as slow.

        `worker` says where the work is, unless it is on the thread that entered `kept`.
        """
        self._heard[key] = time.monotonic(), name, worker

    def ended(self, key: object) -> None:
        self._heard.pop(key, None)

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Check the timers from another thread, until the block ends."""
        done, watched = threading.Event(), threading.get_ident()

        def keep() -> None:
            while not done.wait(QUIET / 20):
                self._check(watched)

        (thread := threading.Thread(target=keep, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _check(self, watched: int) -> None:
        for since, name, worker in self._heard.copy().values():
            if (quiet := time.monotonic() - since) < self._allowed.get(name, QUIET):
                continue
            self._allowed[name] = 2 * quiet
            line = _users_line(traceback.extract_stack(sys._current_frames()[watched]))
            where = f" in {worker}" if worker else line
            remedy = ", and --inline names the line that it is on" if worker else ""
            self._warn(
                f"{name} has made no progress for {clock(quiet)}{where}. It is slow, or it has "
                f"hung. Ctrl-C stops it{remedy}."
            )


@contextlib.contextmanager
def watched(name: str) -> Iterator[None]:
    """Watch one call of a user's code on the head, before a run has a display."""
    watch = Watch(lambda text: print(f"Warning: {text}", file=sys.stderr, flush=True))
    watch.heard(name, name)
    with watch.kept():
        yield
