"""Where things are kept by default: the store, downloads and the local side of remote stores."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("PCBIAS_CACHE") or "~/.cache/pcbias").expanduser().absolute()


def location_or_default(location: str | os.PathLike[str] | None = None) -> str:
    return os.fspath(location or os.environ.get("PCBIAS_STORE") or "results")
