"""Grids of settings, and the conditions that they expand to."""

import dataclasses
import functools
import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.catalogue import built_in, part_named
from pcbias._conditions.condition import CHOOSERS, SETTINGS, Condition, parse
from pcbias._conditions.data import Data
from pcbias._conditions.part import Part
from pcbias._conditions.rules import COUNT, MAX_CONDITIONS, Value, listed
from pcbias._conditions.user_code.code import Captures

PRESETS = ("quick", "cpu", "overnight", "paper")
MAX_MEMBERS = 100_000
_SYNTHETIC = Data("flower")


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
    everything = [given, *(grid._axes for grid in grids)]
    known = {key for axes in everything for key in _parameters(axes)}
    for key in (key for axes in everything for key in axes if "." in key and key not in known):
        raise unknown("setting", key, [*sorted(known), *SETTINGS])
    return requests


def idle_settings(
    conditions: Sequence[Condition], given: Set[str], overridden: Mapping[str, object]
) -> Iterator[str]:
    """Warns of a value that a run sets to no effect, and refuses such an axis.

    Of the settings `given` by the grids too, it warns of those of a part that is never turned on.
    """
    used: set[str] = set()
    for c in conditions:
        own = set(c.settings())
        # `widths` gives the depth, and if they are equal it is stored as `width`.
        if "widths" in c.part("model").settings and (c.widths or "widths" in overridden):
            own = own - {"depth", "width"} | {"widths"}
        used |= own
    off = {
        key
        for kind in CHOOSERS
        for name, part in built_in(kind).items()
        if name in SETTINGS and name not in overridden  # The setting that turns it on.
        if part.when and not any(map(part.when, conditions))
        for key in part.settings
        if key.startswith(f"{name}_")  # As `whiten_rank` is named for `whiten`.
    }
    for key in sorted({*overridden, *(given & off)}):
        if (key in SETTINGS or "." in key) and key not in used:
            if len(listed(overridden.get(key))) > 1:
                raise no_effect(key)
            yield f"{key} has no effect in any of these conditions."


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
        pairs = _exclusive(*(grid._axes | given).get("model", [Condition.model]))
        replaced = {key for pair in pairs if given.keys() & pair for key in pair}
        own = {key: values for key, values in grid._axes.items() if key not in replaced}
        axes = _resolved(own | given | ({"dataset": [_SYNTHETIC]} if kept else {}), capture)
        if not kept:
            axes["dataset"] = [new for data in axes["dataset"] for new in _changed(data, changes)]
        each_grid.append(axes)
        size += math.prod(map(len, axes.values()))
    if size > MAX_CONDITIONS:
        raise InputError(
            f"The sweep has {size:,} conditions, and the limit is {MAX_CONDITIONS:,}. "
            "Give some settings fewer values."
        )
    requests, varied, effective = [], set(), set()
    for axes in each_grid:
        points = (dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values()))
        requests += (found := [_request(point) for point in points])
        numbers: dict[Condition, int] = {}
        table = np.array([numbers.setdefault(each.condition, len(numbers)) for each in found])
        before = 1
        for key, values in axes.items():
            if len(values) > 1 and key in SETTINGS and key not in ("model", "transform", *given):
                varied.add(key)
                if np.ptp(table.reshape(before, len(values), -1), axis=1).any():
                    effective.add(key)
            before *= len(values)
    return requests, varied - effective


def _changed(data: Data, changes: Changes) -> list[Data]:
    """With the run's options. Several values of `subsample_seed` give a dataset for each."""
    if not changes.data:
        return [data]
    if not (seeds := listed(changes.data.get("subsample_seed", data.subsample_seed))):
        raise InputError("subsample_seed has no values. Give it at least one.")
    return [dataclasses.replace(data, **{**changes.data, "subsample_seed": s}) for s in seeds]


def _request(point: dict[str, Any]) -> Request:
    data, members = point.pop("dataset"), point.pop("members")
    parameters: dict[str, Value] = {}
    for kind in CHOOSERS:
        if kind in point:
            point[kind], own = point[kind]
            parameters |= own
    condition = Condition.of(parameters, **point)
    for first, second in _exclusive(condition.part("model")):
        if first in point and second in point and second in condition.changed():
            raise InputError(
                f"{first} and {second} say the same thing in two ways. Give one, or put each in a "
                "Grid of its own."
            )
    return Request(data if condition.uses_data else None, condition, members, frozenset(point))


@functools.lru_cache(maxsize=32)
def _exclusive(*models: Any) -> list[tuple[str, str]]:
    """The settings that say one thing in two ways. Deep LDA has `steps`, but no `epochs`."""
    parts: list[Any] = [part_named("model", m) if isinstance(m, str) else m for m in models]
    in_epochs = any("epochs" in part.takes for part in parts)
    found = ((setting.instead_of, key) for key, setting in SETTINGS.items() if setting.exclusive)
    return [pair for pair in found if in_epochs or pair[0] != "epochs"]


def checked_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise InputError(
            f"{name!r} can't name a sweep. Use up to 64 letters, digits and _.- characters, "
            "starting with a letter or digit."
        )
    return name


def _resolved(given: dict[str, list[Any]], capture: Captures) -> dict[str, list[Any]]:
    """The axes, with each part as its label and one combination of its parameters."""
    axes = {key: values for key, values in given.items() if "." not in key}
    for key in given.keys() & SETTINGS.keys():
        for implied, value in SETTINGS[key].implies.items():
            axes.setdefault(implied, [value])
    kinds = _parameters(given)
    for kind in (kind for kind in CHOOSERS if kind in axes):
        axes[kind] = []
        for part in _parts(kind, given):
            if not isinstance(part, Part):
                axes[kind].append((part, {}))
                continue
            prefix = f"{part.name}."
            # A key that no part has is this one's error, unless it is built in.
            own = {
                name: given[key]
                for key in given
                if (name := key.removeprefix(prefix)) != key
                and (name in part.parameters or not (part.built_in or key in kinds))
            }
            label = part.label(capture)
            axes[kind] += [
                (label, {prefix + key: value for key, value in parameters.items()})
                for parameters in part.with_axes(own).combinations()
            ]
    return axes


def _parameters(axes: Mapping[str, list[Any]]) -> dict[str, str]:
    """The key of each parameter of a grid's parts, such as `focal.gamma`, and its part's kind."""
    kinds: dict[str, str] = {}
    for kind in CHOOSERS:
        for part in (part for part in _parts(kind, axes) if isinstance(part, Part)):
            for key in (f"{part.name}.{parameter}" for parameter in part.parameters):
                if kinds.setdefault(key, kind) != kind:
                    raise InputError(
                        f"{key} is a parameter of both a {kinds[key]} and a {kind}. Rename one."
                    )
    return kinds


def _parts(kind: str, axes: Mapping[str, list[Any]]) -> list[Part | str]:
    """An axis's values, with the built-in parts in place of their names."""
    return [built_in(kind).get(value, value) for value in axes.get(kind, ())]


def _axes(settings: Mapping[str, object]) -> dict[str, list[Any]]:
    axes = {}
    for key, given in settings.items():
        values = [_parse(key, value) for value in listed(given)]
        axes[key] = values if "." in key else list(dict.fromkeys(values))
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
    if "." in key:
        return given
    if key not in SETTINGS:
        raise unknown("setting", key, [*SETTINGS, "members", "dataset"])
    return parse(key, "none" if given is None and key in ("transform", "sampler") else given)
