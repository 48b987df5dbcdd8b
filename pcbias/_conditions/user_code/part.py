# moved: `_conditions/part.py`

import contextlib
import dataclasses
import inspect
import itertools
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.rules import FLAG, Rule, Value, listed
from pcbias._conditions.user_code.code import checked_version, name_of

_BY_TYPE = {
    "bool": FLAG,
    "int": Rule(int, "a whole number"),
    "float": Rule(float, "a number"),
    "str": Rule(str, "text"),
}
_MOST_COMBINATIONS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Part:
    """The function's first argument comes from pcbias. The others are its parameters."""

    function: Callable[..., Any]
    version: str | None = None
    axes: Mapping[str, list[Value | None]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "version", checked_version(self.version))
        if not callable(self.function) or not inspect.signature(self.function).parameters:
            raise InputError(
                f"Put the decorator on a function of one argument or more, not {self.function!r}."
            )

    def __call__(self, *arguments: Any, **parameters: Any) -> Any:
        """With keywords alone, the same part with those values. A list is an axis.

        With its first argument too, this is the plain function.
        """
        if arguments:
            return self.function(*arguments, **parameters)
        return self.with_axes(parameters)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{key}={v!r}' for key, v in self.axes.items())})"

    @property
    def name(self) -> str:
        return name_of(self.function)

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        _, *rest = inspect.signature(self.function).parameters.values()
        return {p.name: p for p in rest if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}

    def with_axes(self, given: Mapping[str, object]) -> Self:
        axes = dict(self.axes)
        for key, values in given.items():
            if key not in self.parameters:
                raise unknown(f"parameter of {self.name}", key, self.parameters)
            axes[key] = list(dict.fromkeys(self._parse(key, value) for value in listed(values)))
            if not axes[key]:
                raise InputError(f"{self.name}.{key} has no values. Give it at least one.")
        return dataclasses.replace(self, axes=axes)

    def combinations(self) -> list[dict[str, Value]]:
        """Each choice of the parameters. Plain defaults are filled in, so that ids show them."""
        axes: dict[str, list[Value | None]] = {}
        for key, parameter in self.parameters.items():
            if key in self.axes:
                axes[key] = self.axes[key]
            elif parameter.default is parameter.empty:
                raise InputError(f"{self.name} needs a value: write {self.name}({key}=...).")
            elif _is_plain(parameter.default):
                axes[key] = [self._parse(key, parameter.default)]
        if (size := math.prod(map(len, axes.values()))) > _MOST_COMBINATIONS:
            raise InputError(
                f"{self.name} has {size:,} combinations of parameters, and the limit is "
                f"{_MOST_COMBINATIONS:,}. Give some of them fewer values."
            )
        rows = (zip(axes, row, strict=True) for row in itertools.product(*axes.values()))
        return [{key: value for key, value in row if value is not None} for row in rows]

    def _parse(self, key: str, given: object) -> Value | None:
        """By the annotation or the default. `--set 2` and a Python `2.0` must give one id."""
        parameter, label = self.parameters[key], f"{self.name}.{key}"
        if given is None and parameter.default is None:
            return None
        kind = getattr(parameter.annotation, "__name__", str(parameter.annotation))
        kind = kind.removesuffix(" | None")
        if kind not in _BY_TYPE and type(parameter.default) in (bool, float, str):
            kind = type(parameter.default).__name__
        if kind in _BY_TYPE:
            return _BY_TYPE[kind].parse(label, given)
        for rule in _BY_TYPE.values():
            with contextlib.suppress(InputError):
                return rule.parse(label, given)
        raise InputError(
            f"{label} must be a finite number, text, or true or false, not {given!r}. "
            "Let the function look anything else up by a name."
        )


def _is_plain(default: object) -> bool:
    return isinstance(default, str) or (
        isinstance(default, numbers.Real) and math.isfinite(default)
    )
