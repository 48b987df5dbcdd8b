"""Where downloads, and the local side of remote stores, are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("PCBIAS_CACHE") or "~/.cache/pcbias").expanduser().absolute()
