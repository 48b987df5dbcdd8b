"""Tells conditions apart in words: which settings vary among them, and what each is called."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from pcbias._conditions.catalogue import built_in
from pcbias._conditions.condition import CHOOSERS, SETTINGS, Condition
from pcbias._conditions.rules import format_value


def choices(key: str) -> tuple[str, ...]:
    """A setting's listed values, in order. Empty for a number, or a user's parameter."""
    if key in SETTINGS:
        return SETTINGS[key].choices
    name, _, parameter = key.partition(".")
    parts = (built_in(kind)[name] for kind in CHOOSERS if name in built_in(kind))
    return next((part.rules[parameter].choices for part in parts if parameter in part.rules), ())


def in_order(keys: Iterable[str], conditions: Iterable[Condition] = ()) -> list[str]:
    """In the order of `SETTINGS`. A parameter follows the setting that chooses its part."""
    places = {key: i for i, key in enumerate(SETTINGS)}
    with_parameters = [condition for condition in conditions if condition.further]

    def place(key: str) -> int:
        kinds = filter(None, (condition.kind_with(key) for condition in with_parameters))
        return places[key if key in places else next(kinds, "transform")]

    return sorted(keys, key=lambda key: (place(key), key not in places, key))


def varying(conditions: Sequence[Condition]) -> list[str]:
    """The settings that take more than one value among the conditions they apply to."""
    values: dict[str, set[object]] = defaultdict(set)
    each = [condition.settings() for condition in conditions]
    for settings in each:
        for key, value in settings.items():
            values[key].add(value)
    for key, setting in SETTINGS.items():
        if key in values and setting.instead_of in values:  # The two make one axis.
            values[key].add(None)
            values[setting.instead_of].add(None)
    for key in (key for key in values if "." in key):  # A parameter may be left at None.
        own = (s for c, s in zip(conditions, each, strict=True) if c.kind_with(key))
        values[key].update(settings.get(key) for settings in own)
    return in_order((key for key in values if len(values[key]) > 1), conditions)


def shared(conditions: Sequence[Condition]) -> str:
    """The settings that are the same wherever they apply, without those that are off."""

    def is_off(key: str, value: object) -> bool:
        setting = SETTINGS.get(key)
        return bool(setting and value == setting.default and (setting.quiet or not value))

    settings = {k: v for c in conditions for k, v in c.settings().items() if not is_off(k, v)}
    keys = in_order(settings.keys() - varying(conditions), conditions)
    return " ".join(f"{key}={format_value(settings[key])}" for key in keys)


def describe(condition: Condition, keys: Iterable[str]) -> str:
    """A name from the given settings, such as `whiten=zca lr=0.001`."""
    settings = condition.settings()
    named = (f"{key}={format_value(settings[key])}" for key in keys if key in settings)
    return " ".join(named) or condition.model


def names_of_sets(sets: Sequence[Sequence[Condition]]) -> list[str]:
    """Tells sets of conditions apart by the settings in which they differ, such as `depth=2,3`."""
    values: list[dict[str, list[str]]] = [defaultdict(list) for _ in sets]
    for own, conditions in zip(values, sets, strict=True):
        for key, value in dict.fromkeys(item for c in conditions for item in c.settings().items()):
            own[key].append(format_value(value))
    keys = in_order({key for own in values for key in own})
    keys = [key for key in keys if any(own.get(key) != values[0].get(key) for own in values)]
    return [" ".join(f"{k}={','.join(own[k])}" for k in keys if k in own) for own in values]
