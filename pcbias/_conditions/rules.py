"""What a setting is: the values that it may take, its default, and when it has an effect."""

import dataclasses
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from pcbias._base.errors import InputError, unknown

Value = str | int | float | bool
MAX_CONDITIONS = 100_000
LARGEST = 1e30  # Of a factor on the data or on a network's start, so that the result fits float32.
# For each type of float, the digits that a little arithmetic leaves sound, and the most typed ones.
_DIGITS = {"float64": (12, 9), "float32": (6, 4), "float16": (3, 3)}


class Settings(Protocol):
    """A `Condition`, as the parts that it is made of see it."""

    def __getattr__(self, key: str) -> Any: ...
    def __getitem__(self, key: str) -> Any: ...


@dataclass(frozen=True)
class Rule:
    """The values that a setting or a parameter takes."""

    kind: type
    expects: str = ""
    allows: Callable[[Any], object] = lambda _: True
    choices: tuple[str, ...] = ()
    bounded: bool = False

    def parse(self, key: str, given: object) -> Any:
        """Check a value from Python, or its spelling on the command line."""
        given = plain(given)
        if self.choices:
            if given not in self.choices:
                raise unknown(key, given, self.choices)
            return given
        value = _convert(given, self.kind)
        if value is None or not self.allows(value):
            raise InputError(f"{key} must be {self.expects}, not {given!r}.")
        if self.bounded and float(value) > LARGEST:
            raise InputError(f"{key} can be at most {LARGEST:g}, not {given!r}.")
        return value

    def within_float32(self) -> "Rule":
        return dataclasses.replace(self, bounded=True)


@dataclass(frozen=True)
class Setting:
    default: Value
    rule: Rule
    means: str  # For its column of `conditions`.
    when: Callable[[Settings], object] = lambda _: True  # Whether it has an effect.
    quiet: bool = False  # Whether a sweep's summary leaves it out at its default.
    implies: Mapping[str, Value] = field(default_factory=dict)  # Unless a grid gives those too.
    instead_of: str = ""  # Another setting that says the same thing in another way.
    exclusive: bool = False  # Whether a grid may give only one of those two.

    @property
    def kind(self) -> type:
        return self.rule.kind

    @property
    def choices(self) -> tuple[str, ...]:
        return self.rule.choices


def _convert(given: object, kind: type) -> Value | None:
    if kind is str:
        return given if isinstance(given, str) else None
    if kind is bool:
        return {"true": True, "false": False}.get(str(given).lower())
    if isinstance(given, bool) or not isinstance(given, str | numbers.Real):
        return None
    try:
        number = plain(float(given))
    except (ValueError, OverflowError):
        return None
    if not math.isfinite(number):
        return None
    if kind is int:
        return int(number) if number.is_integer() and abs(number) < 2**53 else None
    return number


def plain(value: Any) -> Any:
    """A number as Python's own, and as it would be typed: 0.1 + 0.2 is 0.3, and 1 / 3 stays."""
    kind = "float64"
    if getattr(value, "ndim", None) == 0:  # A scalar of numpy or torch, or an array with no axes.
        kind, value = str(value.dtype).removeprefix("torch."), value.item()
    if not isinstance(value, float):
        return value
    kind = kind if kind in _DIGITS else "float64"
    value, (noisy, short) = float(str(np.dtype(kind).type(value))), _DIGITS[kind]
    rounded = float(f"{value:.{noisy}g}") + 0.0  # Adding zero turns -0.0 into 0.0.
    return rounded if rounded == float(f"{value:.{short}g}") else value


def format_value(value: object) -> str:
    """A value as `--set` takes it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):  # With every digit, so that two values never read alike.
        return short if float(short := f"{value:.12g}") == value else repr(float(value))
    return str(value)


def listed(given: Any) -> list[Any]:
    """The values of an axis. Text, a function or a matrix is one value, though it is iterable."""
    single = isinstance(given, str) or callable(given) or getattr(given, "ndim", 1) != 1
    if single or not isinstance(given, Iterable):
        return [plain(given)]
    values = [plain(value) for value in itertools.islice(given, MAX_CONDITIONS + 1)]
    if len(values) > MAX_CONDITIONS:
        raise InputError(f"A setting can have at most {MAX_CONDITIONS:,} values. Give it fewer.")
    for i, (before, value, after) in enumerate(zip(values, values[1:], values[2:], strict=False)):
        # A range of floats that crosses zero misses it by a rounding error.
        floats = all(isinstance(each, float) for each in (before, value, after))
        if floats and before == -after and abs(value) < 1e-6 * abs(after):
            values[i + 1] = 0.0
    return values


def choice(*choices: str) -> Rule:
    return Rule(str, choices=choices)


COUNT = Rule(int, "a whole number, 1 or more", lambda v: v >= 1)
WHOLE = Rule(int, "a whole number, 0 or more", lambda v: v >= 0)
POSITIVE = Rule(float, "a number above 0", lambda v: v > 0)
NON_NEGATIVE = Rule(float, "a number, 0 or more", lambda v: v >= 0)
FACTOR = Rule(float, "a factor, 1 or more", lambda v: v >= 1)
SHARE = Rule(float, "a share above 0 and at most 1", lambda v: 0 < v <= 1)
BELOW_ONE = Rule(float, "a number from 0 up to, but not including, 1", lambda v: 0 <= v < 1)
UP_TO_ONE = Rule(float, "a number from 0 to 1", lambda v: 0 <= v <= 1)
OPEN_SHARE = Rule(float, "a number above 0 and below 1", lambda v: 0 < v < 1)
FLAG = Rule(bool, "true or false")
