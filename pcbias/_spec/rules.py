"""The kinds of value that a setting may take."""

import dataclasses
import math
import numbers
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pcbias._base.errors import InputError, unknown

if TYPE_CHECKING:
    from pcbias._spec.settings import Condition

Value = str | int | float | bool
LARGEST = 1e30  # Of a factor on the data or on a network's start, so that the result fits float32.


@dataclass(frozen=True)
class Rule:
    """The values that one setting takes, and what the other settings must be for it to matter."""

    kind: type
    expects: str = ""
    allows: Callable[[Any], object] = lambda _: True
    choices: tuple[str, ...] = ()
    applies: Callable[["Condition"], object] = lambda _: True
    bounded: bool = False

    def parse(self, key: str, given: object) -> Any:
        """Check a value from Python, or its spelling on the command line."""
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

    def when(self, applies: Callable[["Condition"], object]) -> "Rule":
        return dataclasses.replace(self, applies=applies)


def _convert(given: object, kind: type) -> Value | None:
    if kind is str:
        return given if isinstance(given, str) else None
    if kind is bool:
        return {"true": True, "false": False}.get(str(given).lower())
    if isinstance(given, bool) or not isinstance(given, str | numbers.Real):
        return None
    try:
        number = float(given) + 0.0  # Adding zero turns -0.0, which would hash apart, into 0.0.
    except (ValueError, OverflowError):
        return None
    if not math.isfinite(number):
        return None
    if kind is int:
        return int(number) if number.is_integer() and abs(number) < 2**53 else None
    return number


def listed(given: Any) -> list[Any]:
    """The values of an axis. Text, a function or a matrix is one value, though it is iterable."""
    single = isinstance(given, str) or callable(given) or getattr(given, "ndim", 1) > 1
    return list(given) if isinstance(given, Iterable) and not single else [given]


def choice(*choices: str) -> Rule:
    return Rule(str, choices=choices)


COUNT = Rule(int, "a whole number, 1 or more", lambda v: v >= 1)
DEPTH = Rule(int, "a whole number from 1 to 1000", lambda v: 1 <= v <= 1000)
WHOLE = Rule(int, "a whole number, 0 or more", lambda v: v >= 0)
POSITIVE = Rule(float, "a number above 0", lambda v: v > 0)
NON_NEGATIVE = Rule(float, "a number, 0 or more", lambda v: v >= 0)
FACTOR = Rule(float, "a factor, 1 or more", lambda v: v >= 1)
SHARE = Rule(float, "a share above 0 and at most 1", lambda v: 0 < v <= 1)
BELOW_ONE = Rule(float, "a number from 0 up to, but not including, 1", lambda v: 0 <= v < 1)
UP_TO_ONE = Rule(float, "a number from 0 to 1", lambda v: 0 <= v <= 1)
OPEN_SHARE = Rule(float, "a number above 0 and below 1", lambda v: 0 < v < 1)
FLAG = Rule(bool, "true or false")
WIDTHS = Rule(
    str,
    "the hidden layers' widths joined by x, such as 512x256",
    lambda v: re.fullmatch(r"([1-9][0-9]{0,14}(x[1-9][0-9]{0,14})*)?", v),
)
