"""Finds a sweep by its built-in name or its file, and reads the overrides of `--set`."""

import importlib
import pkgutil
import runpy
import sys
import traceback
from pathlib import Path

from pcbias._base.errors import Error, InputError, first_line, unknown
from pcbias._base.terminal import warn
from pcbias._conditions.user_code.fingerprint import is_installed
from pcbias._sweep import Sweep


def find(name: str) -> Sweep:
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
    _put_neighbours_first(path.resolve().parent)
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


def _put_neighbours_first(folder: Path) -> None:
    """As `python FILE` does. It is too late for a module that this command has imported."""
    for neighbour in pkgutil.iter_modules([str(folder)]):
        spec = getattr(sys.modules.get(neighbour.name), "__spec__", None)
        if (
            spec
            and spec.has_location
            and is_installed(spec.origin)
            and neighbour.name not in ("pcbias", "__main__")
        ):
            warn(
                f"`import {neighbour.name}` gives {spec.origin} here, and the module in {folder} "
                "under `python FILE`. Rename yours."
            )
    sys.path.insert(0, str(folder))


def overrides(assignments: list[str], dataset: str | None) -> dict[str, object]:
    """Each key's values, still as text. A later `--set` of a key replaces an earlier one."""
    given: dict[str, object] = {}
    for assignment in assignments:
        key, equals, values = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE or KEY=V1,V2, not {assignment!r}.")
        given[key.strip()] = [value.strip() for value in values.split(",")]
    return given if dataset is None else given | {"dataset": dataset}
