"""Work on a thread, which can be interrupted as Ctrl-C interrupts the main one."""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future


@contextlib.contextmanager
def in_background(work: Callable[[], object]) -> Iterator[Future[object]]:
    """The work ends with the block. The block mustn't fork, which can hang a threaded BLAS."""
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
