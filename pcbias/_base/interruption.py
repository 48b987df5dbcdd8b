"""Lets SIGTERM, which batch systems send, and work on another thread stop as Ctrl-C does."""

import contextlib
import ctypes
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from types import FrameType


@contextlib.contextmanager
def terminable(advice: str) -> Iterator[None]:
    """After SIGTERM, clean up, print the advice and exit with status 143.

    A program's own handler decides instead, if it has one: the work goes on if that returns, and
    what it raises is raised here. The handler is put back afterwards.
    """
    previous = signal.getsignal(signal.SIGTERM)
    if (
        previous in (signal.SIG_IGN, None)
        or threading.current_thread() is not threading.main_thread()
    ):
        yield
        return
    endings: list[BaseException | None] = []

    def handle(number: int, frame: FrameType | None) -> None:
        if endings and sys.exception():  # A second signal mustn't cut the cleaning short.
            return
        try:
            if callable(previous):
                previous(number, frame)
                return
            endings.append(None)
        except BaseException as ending:
            endings.append(ending)
        # Ray and users' code let this one through, and take SystemExit for a fault.
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, handle)
    try:
        yield
    except BaseException:  # Ray's processes may have had the signal too, and fail in other ways.
        if not endings:
            raise
        if endings[0] is None:
            print(f"\nTerminated. {advice}".rstrip(), file=sys.stderr)
        raise endings[0] or SystemExit(128 + signal.SIGTERM) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextlib.contextmanager
def in_background(work: Callable[[], object]) -> Iterator[Future[object]]:
    """Runs the work on a thread, and cancels it if the `with` block ends first.

    The block mustn't fork, which can hang a threaded BLAS.
    """
    future: Future[object] = Future()

    def run() -> None:
        with contextlib.suppress(CancelledError):
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield future
    finally:
        if not future.done():
            target, stop = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(CancelledError)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(target, stop)
        thread.join()
