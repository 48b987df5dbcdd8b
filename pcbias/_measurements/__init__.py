"""What can be recorded on request. Each built-in measurement is the file of that name.

A file has its table's schema, a `Probe` that reads the networks, and a `MEASUREMENT` that says
which conditions it suits. A store is read without torch, so these files import it in functions.
"""

import functools
import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pcbias._measurements._measurement import Measurement


@functools.cache
def built_in_names() -> tuple[str, ...]:
    return tuple(m.name for m in pkgutil.iter_modules(__path__) if not m.name.startswith("_"))


def built_in(name: str) -> "Measurement":
    return importlib.import_module(f"{__name__}.{name}").MEASUREMENT
