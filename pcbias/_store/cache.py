"""Files that take long to compute from a dataset, kept for every store on this machine."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence

from pcbias._base.environment import cache_folder
from pcbias._base.errors import Error
from pcbias._base.version import VERSION
from pcbias._store import parquet
from pcbias._store.files import Folder

_WORTHWHILE = 1.0  # Seconds of computing, below which a file isn't kept.
_MOST_BYTES = 8e9


def cached(
    data_id: str, names: Sequence[str], compute: Callable[[list[str]], dict[str, bytes]]
) -> dict[str, bytes]:
    """Parquet files by name. `compute` gets the names that the cache lacks, or has damaged."""
    files, found = Folder(str(cache_folder() / "computed")), {}
    # A release may mend the computation.
    paths = {name: f"{data_id}-{name}-{VERSION}.parquet" for name in names}
    for name, path in paths.items():
        with contextlib.suppress(OSError):
            if parquet.is_intact(content := files.read(path)):
                found[name] = content
                os.utime(files.where(path))
    started, lacking = time.monotonic(), [name for name in names if name not in found]
    new = compute(lacking) if lacking else {}
    if new and time.monotonic() - started > _WORTHWHILE:
        with contextlib.suppress(Error, OSError), files.locked():
            for name, content in new.items():
                files.write(paths[name], content)
            _drop_least_used(files)
    return found | new


def _drop_least_used(files: Folder) -> None:
    total = 0
    for path in sorted(files.local.glob("*.parquet"), key=os.path.getmtime, reverse=True):
        if (total := total + path.stat().st_size) > _MOST_BYTES:
            path.unlink()
