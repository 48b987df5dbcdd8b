"""Declares any measurement, built in or a user's, and names the table that it is stored in."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, overload

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.catalogue import built_in
from pcbias._conditions.condition import Condition, digest
from pcbias._conditions.part import Part
from pcbias._conditions.rules import listed
from pcbias._conditions.user_code.code import Captures, short_name
from pcbias._data.prepare import Preparer
from pcbias._measurements._cadence import EVERY_EPOCH, Cadence
from pcbias._measurements._probe import Probe, Setup, Sizes
from pcbias._measurements._snapshot import KEYS, SnapshotProbe


@dataclass(frozen=True)
class PlannedMeasurement:
    """A measurement as a run holds it: plain values, which can be sent to workers."""

    name: str  # Of its table. This alone identifies it.
    cadence: Cadence = field(compare=False)
    code: str = field(default="", compare=False)  # A user's function, as its `UserCode`.
    arguments: dict[str, Any] = field(default_factory=dict, compare=False)  # Of a `SnapshotProbe`.

    @property
    def probe(self) -> Callable[[Setup], Probe] | None:
        """Starts it on a block of networks. None if it needs no network."""
        start = functools.partial(self._class, cadence=self.cadence, **self.arguments)
        return None if self.tables_in_advance else start

    @property
    def tables_in_advance(self) -> tuple[str, ...]:
        return self._class.tables_in_advance

    def in_advance(self, preparer: Preparer, condition: Condition) -> dict[str, pa.Table]:
        return self._class.in_advance(preparer, condition)

    def suits(self, condition: Condition) -> bool:
        return self._class.suits(condition)

    def needs_trying(self, condition: Condition) -> bool:
        """A built-in measurement too may fail on a network that isn't built in."""
        return bool(self.probe and (self.code or not condition.part("model").built_in))

    def extras(self, condition: Condition, preparer: Preparer) -> dict[str, np.ndarray]:
        return self._class.extras(condition, preparer)

    def disk(self, sizes: Sizes) -> float:
        """Bytes for one member, over the whole run."""
        c, probe = sizes.condition, self._class
        readings = probe.cadence_under(c, self.cadence).count(*c.length(sizes.data.train))
        return readings * probe.bytes_per_reading(sizes)

    @property
    def _class(self) -> type[Probe]:
        return SnapshotProbe if self.code else find_measurement(short_name(self.name)).probe


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Measurement(Part):
    """What `measurement` makes of a function of a `Snapshot`, or of a subclass of `Probe`."""

    kind = "measurement"

    cadence: Cadence = EVERY_EPOCH
    by: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.probe is self.function:  # The class HeldOut is the measurement held_out.
            object.__setattr__(self, "name", re.sub(r"\B([A-Z])", r"_\1", self.name).lower())
        if taken := [name for name in (*self.by, *self.parameters) if name in KEYS]:
            raise InputError(f"{self.name} can't use the name {taken[0]}: pcbias adds that column.")

    @property
    def probe(self) -> type[Probe]:
        given = self.function
        return given if isinstance(given, type) and issubclass(given, Probe) else SnapshotProbe

    @property
    def built_in_table(self) -> str:
        usual = self.cadence == find_measurement(self.name).cadence
        return self.name if usual else f"{self.name}@{self.cadence}"

    def resolve(self, capture: Captures) -> PlannedMeasurement:
        """The table's name covers all that decides its rows, so rows that differ never mix."""
        cadence = self.cadence
        if self.built_in:
            return PlannedMeasurement(self.built_in_table, cadence)
        code, values = self.label(capture), self.combinations()
        options = {cadence.option: cadence.spacing, "by": self.by, "parameters": values}
        if self.version is None:
            table = f"{self.name}@{digest(options | {'code': code})[:12]}"
        else:
            table = f"{code}-{digest(options)[:6]}"
        arguments = {"code": code, "by": self.by, "combinations": values}
        return PlannedMeasurement(table, cadence, code, arguments)


@overload
def measurement(
    function: Callable[..., Any] | str,
    /,
    *,
    every: int | Literal["last"] | None = None,
    steps: int | Literal["log"] | None = None,
    by: str | Sequence[str] = (),
    version: str | int | None = None,
) -> Measurement: ...
@overload
def measurement(
    *,
    every: int | Literal["last"] | None = None,
    steps: int | Literal["log"] | None = None,
    by: str | Sequence[str] = (),
    version: str | int | None = None,
) -> Callable[[Callable[..., Any]], Measurement]: ...
def measurement(
    function: Any = None,
    /,
    *,
    every: Any = None,
    steps: Any = None,
    by: Any = (),
    version: Any = None,
) -> Any:
    """Make a function into something that a sweep can `measure`.

    The function takes a `Snapshot` and its own parameters. It returns a number, a dict of columns,
    or several such dicts, which the columns named in `by` tell apart.

    It is called before training, at the end, and after every epoch between. `every=5` makes that
    every fifth epoch, `steps=50` every 50th step, and `steps="log"` steps 1, 2, 4, 8 and so on.
    `every="last"` calls it at the end alone. `version` names the code in place of its hash.

    In place of the function, give a built-in measurement's name, or another measurement, to take it
    at another cadence: `measurement("projections", steps=50)`.
    """
    given = {
        "cadence": Cadence.of(every, steps),
        "by": tuple(map(str, listed(by))) or None,
        "version": version,
    }
    options = {key: value for key, value in given.items() if value is not None}
    if not isinstance(function, str | Measurement):
        return Measurement.declare(function, options, {})
    found = find_measurement(function)
    if found.probe.tables_in_advance and options:
        raise InputError(f"{found.name} is computed once, before training. It takes no options.")
    if found.built_in and options.keys() - {"cadence"}:
        raise InputError(f"{found.name} is built in, so it takes only `every` or `steps`.")
    return dataclasses.replace(found, **options)


def find_measurement(given: object) -> Measurement:
    """From an item of a sweep's `measure`."""
    if isinstance(given, Measurement):
        return given
    if not isinstance(given, str):
        raise InputError(
            f"measure takes names, and functions under @pcbias.measurement, not {given!r}."
        )
    if given not in (ours := built_in("measurement")):
        raise unknown("measurement", given, ours)
    return find_measurement(ours[given])


def resolve_measurements(
    sweep: str, measure: Iterable[object], capture: Captures
) -> list[PlannedMeasurement]:
    """One sweep's. Users find a table of theirs by its short name, so two can't share that."""
    planned = list(dict.fromkeys(find_measurement(each).resolve(capture) for each in measure))
    names = [short_name(each.name) for each in planned if each.code]
    if name := next((name for name in names if names.count(name) > 1), None):
        raise InputError(
            f"Sweep {sweep} has two measurements named {name}. Rename one, or give a "
            f"parameter all its values at once, as in {name}(k=[1, 2])."
        )
    return planned
