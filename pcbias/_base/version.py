"""Which code produced a result."""

import functools
import hashlib
import platform
import sys
from pathlib import Path

VERSION = "0.3.0"


@functools.cache
def code_hash() -> str:
    """A short hash of the package's source, less the sweeps and the analysis."""
    root = Path(__file__).parent.parent
    return hash_files([*root.glob("*.py"), *root.glob("_*/**/*.py")])


def hash_files(paths: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def provenance(device: str) -> dict[str, str]:
    """What a member was trained with, and where."""
    versions = {"pcbias": VERSION, "python": platform.python_version()}
    for name in ("torch", "numpy"):
        if name in sys.modules:
            versions[name] = sys.modules[name].__version__
    return {
        "code": code_hash(),
        "versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
        "device": device,
        "host": platform.node(),
    }
