"""The defaults that the environment can change: the cache, the store and the preset."""

import os
from pathlib import Path

_USUAL_CACHE = os.path.expanduser("~/.cache/pcbias")  # Now, since Ray starts under another HOME.


def cache_folder() -> Path:
    return Path(os.environ.get("PCBIAS_CACHE") or _USUAL_CACHE).expanduser().absolute()


def location_or_default(location: str | os.PathLike[str] | None = None) -> str:
    return os.fspath(location or os.environ.get("PCBIAS_STORE") or "results")


def preset_or_default(preset: str | None = None) -> str:
    return preset or os.environ.get("PCBIAS_PRESET") or "quick"
