"""A lock between machines, made of one file that is replaced only if it hasn't changed.

An empty file is a free lock. The holder keeps changing the file, so one that stays the same belongs
to a holder that has died, and is taken over. No two machines' clocks are compared.
"""

import contextlib
import random
import secrets
import threading
import time
from collections.abc import Callable, Iterator

EXPIRY = 30.0  # Seconds.
_RENEWALS = 6  # In that time.
_LONGEST_PAUSE = 0.5  # Seconds between two looks at a lock that is held.

Version = str | None  # Of a file. None if it is absent.


class Overtaken(OSError):
    """Another machine has changed a file since this one read it."""


class Lease:
    """`look` gives the file and its version. `swap` replaces that version, or raises Overtaken."""

    def __init__(
        self, look: Callable[[], tuple[bytes, Version]], swap: Callable[[bytes, Version], str]
    ) -> None:
        self._look, self._swap = look, swap
        self._token, self._renewals = secrets.token_hex(8), 0
        self._version: Version = None
        self._renewed = 0.0  # By the wall clock, which goes on while a laptop sleeps.
        self._renewing = threading.Lock()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self._acquire()
        ended = threading.Event()

        def keep() -> None:
            while not ended.wait(EXPIRY / _RENEWALS):
                with contextlib.suppress(OSError):  # `confirm` raises it before the next write.
                    self._renew()

        keeper = threading.Thread(target=keep, daemon=True)
        keeper.start()
        try:
            yield
        finally:
            ended.set()
            keeper.join()
            with contextlib.suppress(OSError):  # It expires.
                self._swap(b"", self._version)

    def confirm(self) -> None:
        """Raises Overtaken if this process stalled for so long that another took the lock."""
        if not 0 <= time.time() - self._renewed < EXPIRY / 2:
            self._renew()

    def _acquire(self) -> None:
        since = time.monotonic()
        while True:
            asked = time.monotonic()
            holder, version = self._look()
            if version != self._version:
                self._version, since = version, time.monotonic()
            if not holder or asked - since > EXPIRY:
                with contextlib.suppress(Overtaken):
                    return self._renew()
            time.sleep(random.SystemRandom().uniform(0, _LONGEST_PAUSE))  # Users seed `random`.

    def _renew(self) -> None:
        with self._renewing:
            started = time.time()
            self._version = self._swap(f"{self._token} {self._renewals}".encode(), self._version)
            self._renewals, self._renewed = self._renewals + 1, started
