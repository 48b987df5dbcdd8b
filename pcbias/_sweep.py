"""Sweeps: named grids of conditions, in three presets."""

import dataclasses
import functools
import itertools
import math
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from pcbias._base.errors import InputError, unknown
from pcbias._measurements import ON_REQUEST
from pcbias._spec.data import Data
from pcbias._spec.rules import COUNT
from pcbias._spec.settings import RULES, Condition, parse
from pcbias._spec.user_code import network_of

PRESETS = ("quick", "cpu", "paper")
# Each has a sweep in sweeps/ and a script in analysis/, which needs these measurements.
EXPERIMENTS: dict[str, tuple[str, ...]] = {
    "gradient_scale": ("gradient_scale", "step_residual"),
    "weight_evolution": ("evolution",),
    "initialisation": ("gradient_scale",),
    "convergence": ("convergence",),
    "projection": ("projections",),
    "learning_order": (),
    "whitening": (),
    "discriminability": ("penultimate",),
    "spectral_bias": (),
    "early_stopping": (),
    "random_labels": (),
    "separable_labels": (),
    "deep_lda": (),
}
MAX_CONDITIONS = 100_000
MAX_MEMBERS = 100_000
_NO_DATA = Data("random-scatter")
_SYNTHETIC = (Data("flower"), _NO_DATA)


@dataclass(frozen=True)
class Request:
    """One ensemble that a sweep asks for."""

    sweep: "Sweep"
    data: Data
    condition: Condition
    members: int


class Grid:
    """Every combination of some settings. A list is an axis; a single value is fixed.

    The keys are those of `--set`. `dataset` defaults to `digits`, and `members` to 20.
    """

    def __init__(self, **settings: object) -> None:
        self._axes = _axes({"dataset": "digits", "members": 20, **settings})

    def _points(self, overrides: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
        axes = self._axes | dict(overrides)
        size = math.prod(map(len, axes.values()))
        if size > MAX_CONDITIONS:
            raise InputError(
                f"The grid has {size:,} conditions, and the limit is {MAX_CONDITIONS:,}. "
                "Give some settings fewer values."
            )
        return [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]


class Sweep:
    """An experiment: for each preset a grid, or a list of grids whose conditions are pooled.

    Predictions, accessibility and learning curves are always recorded, and `measure` names more.
    `analysis` names the built-in experiment whose measurements, figures and claims it gets.
    """

    def __init__(
        self,
        name: str,
        *,
        quick: Grid | Sequence[Grid] = (),
        cpu: Grid | Sequence[Grid] = (),
        paper: Grid | Sequence[Grid] = (),
        measure: Sequence[str] = (),
        analysis: str = "loc",
    ) -> None:
        self.name, self.analysis = checked_name(name), analysis
        if analysis not in ("loc", *EXPERIMENTS):
            raise unknown("analysis", analysis, ("loc", *EXPERIMENTS))
        self.measure = (*_listed(measure), *EXPERIMENTS.get(analysis, ()))
        for measurement in self.measure:
            if measurement not in ON_REQUEST:
                raise unknown("measurement", measurement, ON_REQUEST)
        given = zip(PRESETS, (quick, cpu, paper), strict=True)
        self._presets: dict[str, list[Grid]] = {k: _listed(grids) for k, grids in given if grids}
        grids = [grid for preset in self._presets.values() for grid in preset]
        if not grids or not all(isinstance(grid, Grid) for grid in grids):
            raise InputError(f"Sweep {name!r} needs a Grid for quick, cpu or paper.")

    def main(self, argv: Sequence[str] | None = None) -> NoReturn:
        """Run the sweep with the options of `pcbias run`, and exit with its status."""
        from pcbias._cli.main import main

        main(["run", *(sys.argv[1:] if argv is None else argv)], sweep=self)


class Suite(Sweep):
    """Several sweeps that run as one, and keep their own names in the store."""

    def __init__(self, name: str, sweeps: Sequence[Sweep]) -> None:
        self.name, self.analysis, self.sweeps = name, "", sweeps


def checked_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise InputError(
            f"{name!r} can't name a sweep. Use up to 64 letters, digits and _.- characters, "
            "starting with a letter or digit."
        )
    return name


def parts(sweep: Sweep) -> Sequence[Sweep]:
    return sweep.sweeps if isinstance(sweep, Suite) else [sweep]


def expand(
    sweep: Sweep,
    preset: str,
    overrides: Mapping[str, object],
    options: Mapping[str, Any] | None = None,
) -> list[Request]:
    """A preset's ensembles once the overrides have replaced its axes. Some may repeat."""
    axes, network, requests = _axes(overrides), functools.cache(network_of), []
    for part in parts(sweep):
        if preset not in part._presets:
            raise unknown(f"preset of {part.name}", preset, part._presets)
        for grid in part._presets[preset]:
            # In a suite, an experiment that is about synthetic data keeps it.
            fixed = part is not sweep and all(d in _SYNTHETIC for d in grid._axes["dataset"])
            for point in grid._points(axes | ({"dataset": grid._axes["dataset"]} if fixed else {})):
                data, members = point.pop("dataset"), point.pop("members")
                if callable(model := point.get("model")):
                    point["model"] = network(model)
                condition = Condition.of(**point)
                if condition.diagonal and condition.scatter == "random":
                    data = _NO_DATA
                elif options and not fixed:
                    data = dataclasses.replace(data, **options)
                requests.append(Request(part, data, condition, members))
    return requests


def _listed(given: Any) -> list[Any]:
    single = isinstance(given, str) or callable(given) or getattr(given, "ndim", 1) > 1
    return list(given) if isinstance(given, Iterable) and not single else [given]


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
        if isinstance(given, Data):
            return given
        if not isinstance(given, str | os.PathLike):
            raise InputError(
                f"dataset must be a built-in name or a path, not a {type(given).__name__}. "
                "Give arrays or a torch Dataset as pcbias.Data(...)."
            )
        return Data(given)
    if key == "model" and callable(given):  # It is read later, when its file has run to the end.
        return given
    if key == "members":
        if (members := COUNT.parse(key, given)) > MAX_MEMBERS:
            raise InputError(f"members must be at most {MAX_MEMBERS:,}, not {members:,}.")
        return members
    if key not in RULES:
        raise unknown("setting", key, [*RULES, "members", "dataset"])
    return parse(key, given)
