"""Finds the pairs of conditions that differ in one setting, in time linear in their number."""

import contextlib
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pcbias._base.errors import InputError
from pcbias._conditions.condition import CHOOSERS, Condition
from pcbias._conditions.rules import Value


@dataclass(frozen=True)
class Pair:
    """The baseline has the setting's first value, or the first at which training was sound."""

    axis: str
    baseline: str
    condition: str


def pairs_along(
    axis: str, values: Sequence[Value], conditions: Mapping[str, Condition], sound: Container[str]
) -> Iterator[Pair]:
    """`values` are the axis's, in order. The pairs come in the order of `conditions`."""
    place = {value: i for i, value in enumerate(values)}
    settings = {id: s for id, c in conditions.items() if axis in (s := c.settings())}
    ordered = sorted(settings, key=lambda id: place[settings[id][axis]])
    if axis in CHOOSERS:
        earlier = _with_another_part(axis, {id: settings[id] for id in ordered})
    else:
        earlier = _with_another_value(
            axis, values[0], {id: conditions[id] for id in ordered}, sound
        )
    for id in settings:
        usable = [each for each in earlier[id] if each in sound] or earlier[id]
        first = [each for each in usable if settings[each][axis] == settings[usable[0]][axis]]
        yield from (Pair(axis, baseline, id) for baseline in first)


def _with_another_value(
    axis: str, first: Value, conditions: Mapping[str, Condition], sound: Container[str]
) -> dict[str, list[str]]:
    """Each condition's possible baselines, from conditions in the order of the axis."""
    ids = {condition: id for id, condition in conditions.items()}
    lines: dict[frozenset[object], list[str]] = {}  # Of each: its first, and its first sound one.
    found = {}
    for id, condition in conditions.items():
        others = frozenset(item for item in condition.settings().items() if item[0] != axis)
        if others not in lines:
            lines[others] = []
            # The first value may take the effect from other settings, as whiten=none does.
            with contextlib.suppress(InputError):  # Not every value suits every model.
                if condition[axis] != first and (start := ids.get(condition.replace(axis, first))):
                    lines[others] = [start] * (start != id)
        found[id] = list(line := lines[others])
        if not line or (line[-1] not in sound and id in sound):
            line.append(id)
    return found


def _with_another_part(axis: str, settings: dict[str, dict[str, Value]]) -> dict[str, list[str]]:
    """The same where the axis chooses a part. A setting that only one part has is no difference."""
    by_part = defaultdict(list)
    for id, own in settings.items():
        by_part[own[axis]].append(id)
    groups, found = list(by_part.values()), defaultdict[str, list[str]](list)
    keys = [{key for id in ids for key in settings[id]} - {axis} for ids in groups]
    for j, later in enumerate(groups):
        for i, earlier in enumerate(groups[:j]):
            common, alike = sorted(keys[i] & keys[j]), defaultdict(list)
            for id in earlier:
                alike[*map(settings[id].get, common)].append(id)
            for id in later:
                found[id] += alike[*map(settings[id].get, common)]
    return found
