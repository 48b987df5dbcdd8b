"""Tables that take long to compute from a dataset, kept for every store on this machine."""

import contextlib
import os
import time
from collections.abc import Callable

import pyarrow as pa

from pcbias._base.environment import cache_folder
from pcbias._base.errors import Error
from pcbias._base.version import VERSION
from pcbias._store.files import Folder

_WORTHWHILE = 1.0  # Seconds of computing, below which a table isn't kept.
_MOST_BYTES = 8e9


def cached(name: str, compute: Callable[[], pa.Table]) -> pa.Table:
    """`name` must follow from the content. An error in the cache counts as a miss."""
    files = Folder(str(cache_folder() / "computed"))
    name = f"{name}-{VERSION}.parquet"  # A release may mend the computation.
    with contextlib.suppress(Error, OSError):
        table = files.read_table(name)
        os.utime(files.where(name))
        return table
    started = time.monotonic()
    table = compute()
    if time.monotonic() - started > _WORTHWHILE:
        with contextlib.suppress(Error, OSError), files.locked():
            files.write_table(name, table)
            _drop_least_used(files)
    return table


def _drop_least_used(files: Folder) -> None:
    total = 0
    for path in sorted(files.local.glob("*.parquet"), key=os.path.getmtime, reverse=True):
        if (total := total + path.stat().st_size) > _MOST_BYTES:
            path.unlink()
