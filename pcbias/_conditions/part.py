"""A part: a model, transform, sampler, loss, optimiser or measurement, ours or a user's.

Every part is a function under a decorator. pcbias gives its first arguments, and the others are
its parameters, which a grid can sweep. Each kind is a subclass, whose fields say what a part can
do. A user's part has those fields at their defaults, so pcbias assumes nothing of it.
"""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Self

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.rules import (
    FLAG,
    MAX_CONDITIONS,
    Rule,
    Setting,
    Settings,
    Value,
    format_value,
    listed,
)
from pcbias._conditions.user_code.code import (
    Captures,
    UserCode,
    checked_version,
    name_of,
    short_name,
)

_UNLISTED: dict[type, "Part"] = {}
_BY_TYPE = {
    "bool": FLAG,
    "int": Rule(int, "a whole number"),
    "float": Rule(float, "a number"),
    "str": Rule(str, "text"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Part:
    kind: ClassVar[str]  # Also the name of the setting that chooses one, if any does.
    supplied: ClassVar[int] = 1  # How many of the function's first arguments pcbias gives.
    # Options of the decorator that change a user's results. They are stored as parameters.
    stored_options: ClassVar[tuple[str, ...]] = ()
    # What else the setting takes, for the error about an unknown name.
    other_values: ClassVar[str] = ""

    function: Callable[..., Any]
    _: KW_ONLY
    name: str = ""  # The function's, by default.
    version: str | None = None  # Stands for the hash of a user's code in ids.
    axes: Mapping[str, list[Value | None]] = field(default_factory=dict)
    built_in: bool = False  # The catalogue sets this.

    # A parameter is stored as `NAME.PARAMETER`. A built-in part may also declare settings with
    # names of their own, and its function gets those that it has parameters for.
    settings: Mapping[str, Setting] = field(default_factory=dict)
    # The values that some of a built-in part's parameters may take.
    rules: Mapping[str, Rule] = field(default_factory=dict)
    listed_before: str = "flip"  # The general setting that its own come before, in names.
    # For a part that its own settings turn on, beside any other of its kind: whether they do.
    when: Callable[[Settings], object] | None = None
    # From the condition, the data's `Outline` and the members: raises, or yields warnings.
    check: Callable[[Any, Any, int], Iterable[str] | None] = lambda *_: ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "version", checked_version(self.version))
        if not callable(self.function) or not self._takes_what_is_supplied():
            wanted = "one argument" if self.supplied == 1 else f"{self.supplied} arguments"
            raise InputError(
                f"Put the decorator on a function of {wanted} or more, not {self.function!r}."
            )
        object.__setattr__(self, "name", self.name or name_of(self.function))
        for option in self.parameters.keys() & set(self.stored_options):
            raise InputError(
                f"{self.name} has a parameter named {option}, which is pcbias's own. Rename "
                f"it, or write @pcbias.{self.kind}({option}=True)."
            )

    @classmethod
    def declare(cls, function: Any, options: Mapping[str, Any], traits: Mapping[str, Any]) -> Any:
        """The body of a decorator, which may be used bare or with keywords.

        Only pcbias's own files may give `traits`, since a stored condition couldn't recall them.
        """

        def make(function: Callable[..., Any]) -> Part:
            if traits and not getattr(function, "__module__", "").startswith("pcbias._"):
                raise unknown("option", next(iter(traits)), options)
            return cls(function, **options, **traits)

        return make if function is None else make(function)

    @classmethod
    def unlisted(cls, label: str) -> "Part":
        """What is known of a part that isn't built in, without its code."""
        if cls not in _UNLISTED:
            _UNLISTED[cls] = cls(lambda *_: NotImplemented)  # `Call.load` gives the real function.
        return _UNLISTED[cls]

    @classmethod
    def adopt(cls, given: object) -> "Part | str | None":
        """A grid's value that is no built-in name, as a part or a label. None if it is neither."""
        return given if isinstance(given, cls) else None

    def __call__(self, *arguments: Any, **parameters: Any) -> Any:
        """With keywords alone, the same part with those values. A list is an axis.

        With the arguments that pcbias would give, this is the plain function.
        """
        if arguments:
            return self.function(*arguments, **parameters)
        return self.with_axes(parameters)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{key}={v!r}' for key, v in self.axes.items())})"

    @functools.cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return {key: p for key, p in self._keywords.items() if key not in self.settings}

    def label(self, capture: Captures) -> str:
        """Its value in a condition: a built-in name, or the user's code under a name and a hash."""
        return self.name if self.built_in else capture(self.function, self.version)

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
                raise InputError(
                    f"{self.name} needs a value: write {self.name}({key}=...), or give it with "
                    f"--set {self.name}.{key}=VALUE."
                )
            elif self._shows(parameter.default):
                axes[key] = [self._parse(key, parameter.default)]
        if (size := math.prod(map(len, axes.values()))) > MAX_CONDITIONS:
            raise InputError(
                f"{self.name} has {size:,} combinations of parameters, and the limit is "
                f"{MAX_CONDITIONS:,}. Give some of them fewer values."
            )
        for option in () if self.built_in else self.stored_options:
            axes[option] = [getattr(self, option) or None]
        rows = (zip(axes, row, strict=True) for row in itertools.product(*axes.values()))
        return [{key: value for key, value in row if value is not None} for row in rows]

    def may_take(self, parameter: str) -> bool:
        """A user's part may take any, as far as can be told without its code."""
        return not self.built_in or parameter in self.parameters

    def call_in(self, condition: Settings, label: str, parameters: dict[str, Value]) -> "Call":
        options = {key: parameters.pop(key) for key in self.stored_options if key in parameters}
        own = {key: condition[key] for key in self.settings if key in self._keywords}
        part = dataclasses.replace(self, **options) if options else self  # type: ignore[arg-type]
        return Call(label, tuple((own | parameters).items()), tuple(options.items()), part)

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        try:
            return inspect.signature(self.function)
        except ValueError as error:  # It is compiled code.
            raise InputError(
                f"The arguments of {self.function!r} can't be read. Wrap it in a function."
            ) from error

    @functools.cached_property
    def _keywords(self) -> dict[str, inspect.Parameter]:
        """The function's arguments that pcbias doesn't give."""
        rest = list(self._signature.parameters.values())[self.supplied :]
        return {p.name: p for p in rest if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}

    def _takes_what_is_supplied(self) -> bool:
        given = self._signature.parameters.values()
        return len(given) >= self.supplied or any(p.kind is p.VAR_POSITIONAL for p in given)

    def _shows(self, default: object) -> bool:
        """Whether a parameter that is left at this default is stored."""
        return isinstance(default, str) or (
            isinstance(default, numbers.Real) and math.isfinite(default)
        )

    def _parse(self, key: str, given: object) -> Value | None:
        """By the annotation or the default. `--set 2` and a Python `2.0` must give one id."""
        parameter, label = self.parameters[key], f"{self.name}.{key}"
        if given is None and parameter.default is None:
            return None
        if key in self.rules:
            return self.rules[key].parse(label, given)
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


@dataclass(frozen=True)
class Call:
    """A part with the values that one condition gives it. Equal calls do the same thing."""

    label: str
    arguments: tuple[tuple[str, Value], ...]
    options: tuple[tuple[str, Value], ...]
    part: Any = field(compare=False, repr=False)

    def __str__(self) -> str:
        given = ", ".join(f"{key}={format_value(value)}" for key, value in self.arguments)
        return f"{short_name(self.label)}({given})"

    @property
    def is_users(self) -> bool:
        return isinstance(self.label, UserCode)

    def load(self) -> "functools.partial[Any]":
        """The function, with its parameters bound. A user's is a fresh copy, globals and all."""
        if not isinstance(self.label, UserCode):
            return functools.partial(self.part.function, **dict(self.arguments))
        function = self.label.load()
        # Any other argument is for a part of another kind with the same name, as two lambdas have.
        own = inspect.signature(function).parameters
        return functools.partial(function, **{k: v for k, v in self.arguments if k in own})
