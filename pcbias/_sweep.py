"""Sweeps: named grids of conditions, in three presets."""

import itertools
import math
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from pcbias._errors import InputError, unknown
from pcbias._rules import COUNT
from pcbias._settings import RULES, Condition, parse

PRESETS = ("quick", "cpu", "paper")
MEASUREMENTS = ("convergence",)
MAX_CONDITIONS = 100_000
MAX_MEMBERS = 100_000


@dataclass(frozen=True)
class Request:
    """One ensemble that a sweep asks for."""

    dataset: str
    condition: Condition
    members: int


class Grid:
    """Every combination of some settings. A list is an axis; a single value is fixed.

    The keys are those of `--set`. `dataset` defaults to `digits`, and `members` to 20.
    """

    def __init__(self, **settings: object) -> None:
        self._axes = _axes({"dataset": "digits", "members": 20, **settings})

    def _expand(self, overrides: Mapping[str, list[Any]]) -> list[Request]:
        axes = self._axes | dict(overrides)
        size = math.prod(map(len, axes.values()))
        if size > MAX_CONDITIONS:
            raise InputError(
                f"The grid has {size:,} conditions, and the limit is {MAX_CONDITIONS:,}. "
                "Give some settings fewer values."
            )
        points = (dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values()))
        return [_request(**point) for point in points]


class Sweep:
    """An experiment: for each preset a grid, or a list of grids whose conditions are pooled.

    Predictions, accessibility and learning curves are always recorded. `measure` asks for more:
    "convergence" records the weights along the principal components.
    """

    def __init__(
        self,
        name: str,
        *,
        quick: Grid | Sequence[Grid] = (),
        cpu: Grid | Sequence[Grid] = (),
        paper: Grid | Sequence[Grid] = (),
        measure: Sequence[str] = (),
    ) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
            raise InputError(
                f"{name!r} can't name a sweep. Use up to 64 letters, digits and _.- characters, "
                "starting with a letter or digit."
            )
        self.name = name
        self.measure = tuple(_listed(measure))
        for measurement in self.measure:
            if measurement not in MEASUREMENTS:
                raise unknown("measurement", measurement, MEASUREMENTS)
        given = zip(PRESETS, (quick, cpu, paper), strict=True)
        self._presets: dict[str, list[Grid]] = {k: _listed(grids) for k, grids in given if grids}
        grids = [grid for preset in self._presets.values() for grid in preset]
        if not grids or not all(isinstance(grid, Grid) for grid in grids):
            raise InputError(f"Sweep {name!r} needs a Grid for quick, cpu or paper.")

    def main(self, argv: Sequence[str] | None = None) -> NoReturn:
        """Run the sweep with the options of `pcbias run`, and exit with its status."""
        from pcbias._cli.main import main

        main(["run", *(sys.argv[1:] if argv is None else argv)], sweep=self)


def expand(sweep: Sweep, preset: str, overrides: Mapping[str, object]) -> list[Request]:
    """A preset's ensembles once the overrides have replaced its axes. Some may repeat."""
    if preset not in sweep._presets:
        raise unknown(f"preset of {sweep.name}", preset, sweep._presets)
    axes = _axes(overrides)
    return [request for grid in sweep._presets[preset] for request in grid._expand(axes)]


def _request(dataset: str, members: int, **settings: object) -> Request:
    return Request(dataset, Condition.of(**settings), members)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _axes(settings: Mapping[str, object]) -> dict[str, list[Any]]:
    axes = {}
    for key, given in settings.items():
        axes[key] = list(dict.fromkeys(_parse(key, value) for value in _listed(given)))
        if not axes[key]:
            raise InputError(f"{key} has no values. Give it at least one.")
    if len(axes.get("members", [])) > 1:
        raise InputError("members takes one value. An ensemble includes every smaller one.")
    return axes


def _parse(key: str, given: object) -> Any:
    if key == "dataset":
        if not isinstance(given, str | os.PathLike) or not os.fspath(given):
            raise InputError(f"dataset must be a built-in name or a path, not {given!r}.")
        return os.fspath(given)
    if key == "members":
        if (members := COUNT.parse(key, given)) > MAX_MEMBERS:
            raise InputError(f"members must be at most {MAX_MEMBERS:,}, not {members:,}.")
        return members
    if key not in RULES:
        raise unknown("setting", key, [*RULES, "members", "dataset"])
    return parse(key, given)
