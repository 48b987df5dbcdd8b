"""`pcbias run`: find a sweep by its name or its file, and run it as `sweep.main()` does."""

import importlib
import pkgutil
import runpy
import sys
import traceback
from argparse import Namespace
from pathlib import Path

from pcbias._base.errors import Error, InputError, first_line, unknown
from pcbias._base.terminal import warn
from pcbias._conditions.user_code.source import is_installed
from pcbias._sweep.sweep import Sweep, run_command


def command(options: Namespace) -> int:
    return run_command(find_sweep(options.sweep), options)


def find_sweep(name: str) -> Sweep:
    if name.endswith(".py"):
        return _from_file(Path(name))
    folder = importlib.import_module("pcbias.sweeps").__path__
    built_in = [m.name for m in pkgutil.iter_modules(folder) if not m.name.startswith("_")]
    if name not in built_in:
        raise InputError(f"{unknown('sweep', name, built_in)} Or give the path of a .py file.")
    return importlib.import_module(f"pcbias.sweeps.{name}").sweep


def _from_file(path: Path) -> Sweep:
    if not path.is_file():
        raise InputError(f"There is no sweep file at {path}. Check the path.")
    _import_from(path.resolve().parent)
    try:
        names = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        where = f"{path}{lines[-1] if lines else ''}"
        ours = isinstance(error, Error)
        cause = str(error) if ours else f"{type(error).__name__}: {first_line(error)}."
        if isinstance(error, SystemExit):
            cause = f'{cause} It exits on import. Put that under `if __name__ == "__main__":`.'
        raise InputError(f"{where}: {cause}") from error
    if not isinstance(sweep := names.get("sweep"), Sweep):
        raise InputError(f"{path} must define `sweep = Sweep(...)`.")
    return sweep


def _import_from(folder: Path) -> None:
    """Put the folder first on the path, as `python FILE` does. A module of a library that is
    already imported still wins, so that gets a warning.
    """
    for module in pkgutil.iter_modules([str(folder)]):
        spec = getattr(sys.modules.get(module.name), "__spec__", None)
        if (
            spec
            and spec.has_location
            and is_installed(spec.origin)
            and module.name not in ("pcbias", "__main__")
        ):
            warn(
                f"`import {module.name}` gives {spec.origin} here, and the module in {folder} "
                "under `python FILE`. Rename yours."
            )
    sys.path.insert(0, str(folder))
