"""Draws a study's cards in other processes, while this one draws the rest of the report.

Matplotlib holds the interpreter's lock, so threads alone would gain nothing.
"""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from joblib.externals.loky import ProcessPoolExecutor
from matplotlib.figure import Figure

from pcbias._base import cpus
from pcbias.analysis._claims.outputs import Card
from pcbias.analysis._figures.style import render

Files = dict[str, bytes]  # By suffix.
_FEWEST = 12  # Cards. Fewer don't repay the start of a process.
_MOST_HELPERS = 4  # Each holds one condition's scores.


def _render(draw: Callable[[], Figure]) -> Files:
    return render(draw, dpi=100, pdf=False)


class CardDrawer:
    """Without `pools`, it draws each card at once."""

    def __init__(self, pools: tuple[ThreadPoolExecutor, ProcessPoolExecutor] | None = None) -> None:
        self._pools = pools

    def start(
        self, card: Card, unless_kept: Callable[[Callable[[], Files]], Files]
    ) -> Future[Files]:
        """`unless_kept` is given what draws the card, and gives its files."""
        if self._pools is None:
            done: Future[Files] = Future()
            done.set_result(unless_kept(lambda: _render(card.draw)))
            return done
        threads, processes = self._pools
        processes.submit(int)  # They start from this thread, since a fork can hang another's BLAS.
        return threads.submit(unless_kept, lambda: processes.submit(_render, card.read()).result())


@contextlib.contextmanager
def card_drawer(cards: int) -> Iterator[CardDrawer]:
    """No process starts before the first card."""
    if cards < _FEWEST or not (helpers := min(cpus.allowed() - 1, _MOST_HELPERS)):
        yield CardDrawer()
        return
    # One thread more, which reads the next card meanwhile.
    threads = ThreadPoolExecutor(helpers + 1)
    processes = ProcessPoolExecutor(
        helpers, initializer=_end_with, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"}
    )
    try:
        yield CardDrawer((threads, processes))
    finally:
        threads.shutdown(cancel_futures=True)
        processes.shutdown()


def _end_with(parent: int) -> None:
    """A helper leaves Ctrl-C to its parent, and would wait for ever on one that was killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
