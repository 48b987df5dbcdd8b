"""Where the trials' messages wait for the head."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from pcbias._run.block import Block, Message

Receiver = Callable[[Block, Message], None]
_MOST_WAITING = 3e8  # Bytes of messages that wait to be stored.


class Inbox:
    """Hands messages to the head in order, on a thread, so that workers don't wait for the disk.

    They are held until the work is `described`. If the work `beside` training fails, so does this.
    """

    def __init__(self, receive: Receiver, described: Future[Any], beside: Future[Any]) -> None:
        self._receive, self._described, self._beside = receive, described, beside
        self._thread = ThreadPoolExecutor(1)
        self._held: deque[tuple[Block, Message]] = deque()
        self._waiting: deque[tuple[Future[None], int]] = deque()
        self._bytes = 0

    def __enter__(self) -> "Inbox":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._thread:
            if not error:
                self.poll(most=-1)

    def put(self, block: Block, message: Message) -> None:
        self._held.append((block, message))
        self._bytes += message.size
        self.poll()

    def poll(self, most: float = _MOST_WAITING) -> None:
        """Waits while more than so many bytes are unstored."""
        if self._bytes > most:
            wait([self._described, self._beside], return_when=FIRST_COMPLETED)
        if self._beside.done():
            self._beside.result()
        while self._held and self._described.done():
            block, message = self._held.popleft()
            self._waiting.append((self._thread.submit(self._receive, block, message), message.size))
        while self._waiting and (self._waiting[0][0].done() or self._bytes > most):
            handled, size = self._waiting.popleft()
            handled.result()
            self._bytes -= size
