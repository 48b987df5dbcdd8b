"""Tells conditions apart in words: which settings vary among them, and what each is called."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from pcbias._conditions.settings import BY_CHANNEL, DEFAULTS, RULES, Condition
from pcbias._conditions.user_code.code import short_name

_UNSAID = (
    ("transform", "none"),
    ("standardise", BY_CHANNEL),
    ("whiten_power", 1),
    ("schedule", "steps"),
)


def format_value(value: object) -> str:
    """A value as `--set` takes it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):  # With every digit, so that two values never read alike.
        return short if float(short := f"{value:.12g}") == value else repr(float(value))
    return str(value)


def choices(key: str) -> tuple[str, ...]:
    """A setting's listed values, in order. Empty for a number, or a transform's parameter."""
    return RULES[key].choices if key in RULES else ()


def in_order(keys: Iterable[str]) -> list[str]:
    """As `Condition` lists them, with a transform's parameters next to it."""
    places = {key: i for i, key in enumerate(RULES)}
    return sorted(keys, key=lambda k: (places.get(k, places["transform"]), k not in places, k))


def varying(conditions: Sequence[Condition]) -> list[str]:
    """The settings that take more than one value among the conditions they apply to."""
    values: dict[str, set[object]] = defaultdict(set)
    each = [condition.settings() for condition in conditions]
    for settings in each:
        for key, value in settings.items():
            values[key].add(value)
    for spellings in (("width", "widths"), ("amplify_strength", "amplify_to")):  # Of one axis.
        for key in spellings if values.keys() >= {*spellings} else ():
            values[key].add(None)
    for key in (key for key in values if "." in key):  # A parameter may be left at None.
        own = (s for s in each if short_name(s.get("transform", "")) == key.partition(".")[0])
        values[key].update(settings.get(key) for settings in own)
    return in_order(key for key in values if len(values[key]) > 1)


def shared(conditions: Sequence[Condition]) -> str:
    """The settings that are the same wherever they apply, less the plain ones that are off."""
    settings = {
        key: value
        for condition in conditions
        for key, value in condition.settings().items()
        if (value or DEFAULTS.get(key, True)) and (key, value) not in _UNSAID
    }
    keys = in_order(settings.keys() - varying(conditions))
    return " ".join(f"{key}={format_value(settings[key])}" for key in keys)


def describe(condition: Condition, keys: Iterable[str]) -> str:
    """A name from the given settings, such as `whiten=zca lr=0.001`."""
    settings = condition.settings()
    named = (f"{key}={format_value(settings[key])}" for key in keys if key in settings)
    return " ".join(named) or condition.model
