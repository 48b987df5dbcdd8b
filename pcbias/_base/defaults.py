"""The defaults that the environment can change: the cache, the store and the preset."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("PCBIAS_CACHE") or "~/.cache/pcbias").expanduser().absolute()


def location_or_default(location: str | os.PathLike[str] | None = None) -> str:
    return os.fspath(location or os.environ.get("PCBIAS_STORE") or "results")


def preset_or_default(preset: str | None = None) -> str:
    return preset or os.environ.get("PCBIAS_PRESET") or "quick"
