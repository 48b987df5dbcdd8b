"""Python's garbage collector, in a process that is pcbias's own."""

import atexit
import contextlib
import gc
from collections.abc import Iterator

_OBJECTS_BETWEEN_COLLECTIONS = 20_000


@contextlib.contextmanager
def seldom_collected() -> Iterator[None]:
    """For all of a process's work. Searching its libraries' objects would add seconds to it.

    They are searched again and again as they are imported, and once more as Python exits.
    """
    before = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
        atexit.register(gc.freeze)
