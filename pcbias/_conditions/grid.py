"""Grids of settings, and the conditions that they expand to."""

import dataclasses
import itertools
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.data import Data
from pcbias._conditions.network import Network
from pcbias._conditions.rules import COUNT, MAX_CONDITIONS, Value, listed
from pcbias._conditions.settings import RULES, Condition, parse
from pcbias._conditions.transform import Transform
from pcbias._conditions.user_code.code import Captures, UserCode

PRESETS = ("quick", "cpu", "overnight", "paper")
MAX_MEMBERS = 100_000
_SYNTHETIC = Data("flower")
_AMPLIFIERS = {"amplify_strength", "amplify_to"}  # Two spellings of one setting.


class Grid:
    """Every combination of some settings. A list is an axis; a single value is fixed.

    The keys are those of `--set`. `dataset` defaults to `digits`, and `members` to 20.
    """

    def __init__(self, **settings: object) -> None:
        self._axes = _axes({"dataset": "digits", "members": 20, **settings})


@dataclass(frozen=True)
class Request:
    """One ensemble that a grid asks for."""

    data: Data | None
    condition: Condition
    members: int
    given: frozenset[str] = frozenset()  # The settings that weren't left to their defaults.


@dataclass(frozen=True)
class Changes:
    """What one run changes in a sweep's grids."""

    settings: Mapping[str, object] = dataclasses.field(default_factory=dict)  # As `--set` does.
    data: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Fields of `Data`.
    keep_synthetic: bool = False  # Whether a grid that is about synthetic data keeps it.


def expand(grids: Sequence[Grid], changes: Changes, capture: Captures) -> list[Request]:
    """The grids' ensembles, in order. Some may repeat."""
    given = _axes(changes.settings)
    requests, idle = _expanded(grids, given, changes, capture)
    # A run may leave a grid's axis idle, as another model leaves its depths.
    if idle and given:
        idle &= _expanded(grids, {}, changes, capture)[1]
    if idle:
        raise no_effect(min(idle))
    known = {
        f"{transform.name}.{key}"
        for axes in (given, *(grid._axes for grid in grids))
        for transform in axes.get("transform", ())
        if isinstance(transform, Transform)
        for key in transform.parameters
    }
    for key in (key for axes in (given, *(grid._axes for grid in grids)) for key in axes):
        if "." in key and key not in known:
            raise unknown("setting", key, [*sorted(known), *RULES])
    return requests


def no_effect(key: str) -> InputError:
    return InputError(
        f"{key} has several values, and no effect in any of these conditions. Leave it out, or "
        "give the model or the setting that it belongs to."
    )


def _expanded(
    grids: Sequence[Grid], given: dict[str, list[Any]], changes: Changes, capture: Captures
) -> tuple[list[Request], set[str]]:
    """Their requests, and the settings that the grids vary to no effect."""
    each_grid, size = [], 0
    for grid in grids:
        kept = changes.keep_synthetic and grid._axes["dataset"] == [_SYNTHETIC]
        replaced = _AMPLIFIERS if given.keys() & _AMPLIFIERS else ()
        own = {key: values for key, values in grid._axes.items() if key not in replaced}
        axes = _resolved(own | given | ({"dataset": [_SYNTHETIC]} if kept else {}), capture)
        each_grid.append((axes, {} if kept else changes.data))
        size += math.prod(map(len, axes.values()))
    if size > MAX_CONDITIONS:
        raise InputError(
            f"The sweep has {size:,} conditions, and the limit is {MAX_CONDITIONS:,}. "
            "Give some settings fewer values."
        )
    requests, varied, effective = [], set(), set()
    for axes, options in each_grid:
        points = (dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values()))
        requests += (found := [_request(point, options) for point in points])
        numbers: dict[Condition, int] = {}
        table = np.array([numbers.setdefault(each.condition, len(numbers)) for each in found])
        before = 1
        for key, values in axes.items():
            if len(values) > 1 and key in RULES and key not in ("model", "transform", *given):
                varied.add(key)
                if np.ptp(table.reshape(before, len(values), -1), axis=1).any():
                    effective.add(key)
            before *= len(values)
    return requests, varied - effective


def _request(point: dict[str, Any], options: Mapping[str, Any]) -> Request:
    data, members = point.pop("dataset"), point.pop("members")
    point["transform"], parameters = point["transform"]
    condition = Condition.of(parameters, **point)
    if condition.amplify_to and "amplify_strength" in point:
        raise InputError(
            "amplify_strength and amplify_to both say how far to amplify. Give one, or put each "
            "in a Grid of its own."
        )
    if options:
        data = dataclasses.replace(data, **options)
    return Request(data if condition.uses_data else None, condition, members, frozenset(point))


def checked_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise InputError(
            f"{name!r} can't name a sweep. Use up to 64 letters, digits and _.- characters, "
            "starting with a letter or digit."
        )
    return name


def _resolved(given: dict[str, list[Any]], capture: Captures) -> dict[str, list[Any]]:
    """The axes with users' code captured, and each transform with its parameters."""
    axes = {key: values for key, values in given.items() if "." not in key}
    if "whiten_power" in axes:
        axes.setdefault("whiten", ["zca"])
    axes["transform"] = [
        choice
        for transform in axes.get("transform", ["none"])
        for choice in _transform_choices(transform, given, capture)
    ]
    if "model" in axes:
        axes["model"] = [_model(model, capture) for model in axes["model"]]
    return axes


def _model(model: Any, capture: Captures) -> str:
    if not callable(model):
        return model
    network = Network.of(model)
    return capture(network.factory, network.version)


def _transform_choices(
    transform: Transform | str, axes: Mapping[str, list[Any]], capture: Captures
) -> list[tuple[UserCode | str, dict[str, Value]]]:
    """The transform's label, with each combination of its parameters."""
    if not isinstance(transform, Transform):
        return [(transform, {})]
    prefix = f"{transform.name}."
    own = {key.removeprefix(prefix): axes[key] for key in axes if key.startswith(prefix)}
    # The function itself can't tell which splits it is for, so that is one more parameter.
    scope: dict[str, Value] = {"training_only": True} if transform.training_only else {}
    code = capture(transform.function, transform.version)
    return [
        (code, {prefix + key: value for key, value in (parameters | scope).items()})
        for parameters in transform.with_axes(own).combinations()
    ]


def _axes(settings: Mapping[str, object]) -> dict[str, list[Any]]:
    axes = {}
    for key, given in settings.items():
        values = [_parse(key, value) for value in listed(given)]
        # A callable object needn't be hashable. Its repeats give equal conditions, which merge.
        axes[key] = values if "." in key or key == "model" else list(dict.fromkeys(values))
        if not axes[key]:
            raise InputError(f"{key} has no values. Give it at least one.")
    if len(axes.get("members", [])) > 1:
        raise InputError("members takes one value. An ensemble includes every smaller one.")
    return axes


def _parse(key: str, given: object) -> Any:
    """Users' code and its parameters are read in `expand`, when their file has run to its end."""
    if key == "dataset":
        if isinstance(given, Data):
            return given
        if not isinstance(given, str | os.PathLike):
            raise InputError(
                f"dataset must be a built-in name or a path, not a {type(given).__name__}. "
                "Give arrays or a torch Dataset as pcbias.Data(...)."
            )
        return Data(given)
    if key == "members":
        if (members := COUNT.parse(key, given)) > MAX_MEMBERS:
            raise InputError(f"members must be at most {MAX_MEMBERS:,}, not {members:,}.")
        return members
    if key == "transform" and (given is None or isinstance(given, Transform)):
        return given or "none"
    if "." in key or (key == "model" and callable(given)):
        return given
    if key not in RULES:
        raise unknown("setting", key, [*RULES, "members", "dataset"])
    return parse(key, given)
