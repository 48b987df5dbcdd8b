"""What a store holds: each condition's members, and the files that are at fault.

check.py finds them.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from pcbias._base.words import spans
from pcbias._store.descriptions import path_of
from pcbias._store.schemas import Row


@dataclass(frozen=True)
class Fault:
    kind: str  # Damaged, Missing, Uncommitted, Foreign or Set aside.
    path: str
    remedy: str
    loses: bool = True  # Whether some results are left out because of it.

    def in_words(self, root: str) -> str:
        return f"{self.kind}: {root}/{self.path}. {self.remedy}"


def has(row: Row | None, measurements: Collection[str]) -> bool:
    """Whether a member needs no more training. Divergence is a result, and failure is not."""
    if row is None or row["state"] == "failed":
        return False
    return row["state"] == "diverged" or set(measurements) <= set(row["measurements"])


@dataclass
class Findings:
    members: dict[str, dict[int, Row]] = field(default_factory=lambda: defaultdict(dict))
    faults: list[Fault] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)  # Those that have rows by member.


class _Members(dict[str, dict[int, Row]]):
    def __missing__(self, condition: str) -> dict[int, Row]:
        return {}


class Inventory:
    """Each condition's rows of `members`, without the measurements whose files are damaged."""

    def __init__(self, look: Callable[[], Findings] = Findings) -> None:
        """`look` is called when the inventory is first used."""
        self._found = functools.cache(look)

    @cached_property
    def members(self) -> Mapping[str, dict[int, Row]]:
        return _Members(self._found().members)

    @property
    def faults(self) -> list[Fault]:
        return self._found().faults

    @property
    def tables(self) -> list[str]:
        return self._found().tables

    @property
    def losses(self) -> list[Fault]:
        """The faults that keep something out of the results."""
        return [fault for fault in self.faults if fault.loses]

    @cached_property
    def damaged(self) -> list[str]:
        return list(dict.fromkeys(fault.path for fault in self.losses))

    def with_members(self, changed: dict[str, dict[int, Row]]) -> "Inventory":
        """A copy in which some conditions have other rows."""
        found = Findings(defaultdict(dict, {**self.members, **changed}), self.faults, self.tables)
        return Inventory(lambda: found)

    def has_examples(self, condition: Row) -> bool:
        """Whether the files that name its examples and classes have survived."""
        paths = (path_of(table, condition["data_id"]) for table in ("datasets", "examples"))
        return not any(path in self.damaged for path in paths)

    def lacking(self, condition: str, members: int, measurements: Collection[str]) -> list[int]:
        rows = self.members[condition]
        return [member for member in range(members) if not has(rows.get(member), measurements)]

    def counts(self, asked: Row) -> Counter[str]:
        """The members that a row of `sweeps` asks for, by state, and those that are `missing`."""
        rows = self.members[asked["condition"]]
        # A recorded loop asks for no number of members.
        wanted = map(rows.get, range(asked["members"]) or rows)
        return Counter(
            row["state"]
            if row and (row["state"] == "failed" or has(row, asked["measurements"]))
            else "missing"
            for row in wanted
        )

    def troubles(self, condition: str) -> Iterator[tuple[str, str, str]]:
        """For each state that results leave out: the state, its members and one's reason."""
        for state in ("diverged", "failed", "repeated"):
            if rows := self.in_state(condition, state):
                yield state, spans([row["member"] for row in rows]), rows[0]["reason"]

    def troubles_in_words(self, names: Mapping[str, str]) -> list[str]:
        """A line for each of these conditions' `troubles`, failures first. `names` is by id."""
        found = [(name, *trouble) for id, name in names.items() for trouble in self.troubles(id)]
        return [
            f"{state.capitalize()}: {members} of {name} ({reason})"
            for name, state, members, reason in sorted(found, key=lambda f: f[1] != "failed")
        ]

    def in_state(self, condition: str, state: str) -> list[Row]:
        return [row for _, row in sorted(self.members[condition].items()) if row["state"] == state]

    def measured(self, condition: str, measurements: Collection[str]) -> list[int]:
        """The members that belong in statistics on these measurements."""
        return [row["member"] for row in self.in_state(condition, "done") if has(row, measurements)]
