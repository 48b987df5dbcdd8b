"""What experiments and derived tables read: the stored ensembles of one sweep on one dataset."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcbias._base.errors import InputError, unknown
from pcbias._base.words import least_to_most
from pcbias._conditions.catalogue import without_version
from pcbias._conditions.condition import CHOOSERS, LEARNING_TABLES, SETTINGS, Condition
from pcbias._conditions.rules import format_value
from pcbias._conditions.user_code.code import short_name
from pcbias._measurements._stored import among, has_labels, row_labels, table_named
from pcbias._store.datasets import is_filled
from pcbias._store.inventory import Inventory
from pcbias._store.schemas import SPLITS, stacked, to_array
from pcbias._store.store import Store
from pcbias.analysis._stats.consistency import Curve
from pcbias.analysis._stats.health import is_unstable
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._stats.loc import loc_of
from pcbias.analysis._tables.matching import conditions_with, rows_with
from pcbias.analysis._tables.members import (
    each_accessibility,
    grouped_accessibility,
    read_curves,
    read_labels,
)
from pcbias.analysis._tables.remembered import members_stamp, summary_of
from pcbias.analysis._tables.study import Study
from pcbias.analysis._tables.summary import Summary, loss_of_a_guess

_SIZES = ("model", "depth", "width", "widths", "filter_scale", "features", "lr", "epochs", "steps")
Where = Callable[[Condition], object]
T = TypeVar("T")


class Unscored(InputError):
    """A score from the data alone hasn't been computed."""


@dataclass(frozen=True, eq=False, repr=False)
class StoredEnsemble:
    """One condition's usable members. Arrays read from it have the member as their first axis."""

    evidence: "Evidence"
    id: str
    members: list[int]

    @property
    def store(self) -> Store:
        return self.evidence.store

    @property
    def study(self) -> Study:
        return self.evidence.study

    @property
    def diverged(self) -> int:
        return len(self.evidence.inventory.in_state(self.id, "diverged"))

    @property
    def summary(self) -> Summary:
        """The statistics of a classifier's condition."""
        return self.evidence.summary(self.id)

    @property
    def condition(self) -> Condition:
        """Its settings, as attributes, or by name as in `condition["low_pass.cutoff"]`."""
        return self.study.conditions[self.id]

    @property
    def name(self) -> str:
        """The settings that distinguish it in its sweep, such as `depth=2 whiten=zca`."""
        return self.study.name(self.id)

    def read(self, table: str, column: str, /, **where: object) -> np.ndarray:
        """A column as [members, rows of a member, ...], from the rows that have these values."""
        tables = self.study.rows[self.id]["measurements"]
        if (stored := among(table := table_named(table), tables)) is None:
            raise unknown("table of this ensemble", table, list(map(without_version, tables)))
        parts, by = [], list[str]()
        names = None if has_labels(stored) else list(dict.fromkeys(["member", column, *where]))
        for rows in self.store.read_members(stored, self.id, self.members, names):
            if absent := [name for name in (column, *where) if name not in rows.column_names]:
                (whole,) = self.store.read_members(stored, self.id, self.members[:1])
                raise unknown(f"column of {table}", absent[0], whole.column_names)
            if len(rows := rows_with(table, rows, where)):
                # The columns that tell a member's rows apart, in a measurement of the user's.
                by = [] if names else ["epoch", *row_labels(stored, rows.schema)]
                parts.append(rows.select(list(dict.fromkeys(["member", column, *by]))))
        counts = Counter(member for rows in parts for member in rows["member"].to_pylist())
        if len(counts) != len(self.members) or len(set(counts.values())) != 1:
            chosen = f" with {where}" if where else ""
            raise InputError(f"In {table}, not every member has equally many rows{chosen}, or any")
        rows = stacked(parts)
        if not _is_rectangular(rows[column]):
            raise InputError(
                f"In {table}, the arrays of {column} differ in length. Give them one length, as "
                "by padding with NaN, or read them with Results.table"
            )
        found = to_array(rows[column])
        if by:
            found = found[_aligned(table, rows.select(by), len(self.members))]
        return found.reshape(len(self.members), -1, *found.shape[1:])

    def accuracy(self, split: str) -> np.ndarray:
        """[members, epochs + 1] on `train` or `test`, starting with the untrained networks."""
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        return self.read("curves", "accuracy", split=split)

    def accessibility(self) -> np.ndarray:
        """[members, training examples]"""
        return np.array(list(each_accessibility(self.store, self.id, self.members)))

    def loc(self) -> Interval:
        """On the training split, with half of the members on each side."""
        return loc_of(grouped_accessibility(self.store, self.id, self.members)).interval

    @functools.cached_property
    def unstable(self) -> bool:
        if "curves" not in self.condition.part("model").records:
            return False
        where = self.store, self.id, self.members
        loss, _ = read_curves(*where)["train"]
        return is_unstable(loss, loss_of_a_guess(self.condition, loss, read_labels(*where)))

    def __repr__(self) -> str:
        return f"<StoredEnsemble {self.name}>"


def _is_rectangular(column: pa.ChunkedArray) -> bool:
    while pa.types.is_list(column.type):
        if column.null_count or len(pc.list_value_length(column).unique()) > 1:
            return False
        column = pc.list_flatten(column)
    return True


def _aligned(table: str, labels: pa.Table, members: int) -> list[int]:
    """The row numbers that put each member's rows in the order of the first member's labels."""
    rows = [tuple(row.values()) for row in labels.to_pylist()]
    size, order = len(rows) // members, []
    for start in range(0, len(rows), size):
        places = {rows[i]: i for i in range(start, start + size)}
        if places.keys() != {*rows[:size]}:
            keys = " or ".join(labels.column_names)
            raise InputError(
                f"In {table}, members have rows for different values of {keys}. "
                "Choose rows that they all have with a keyword, or read them with Results.table"
            )
        order += [places[row] for row in rows[:size]]
    return order


def scale_of(ensembles: Sequence[StoredEnsemble]) -> str:
    """The members, the examples and the size of the networks, in words."""
    parts = [f"{least_to_most(len(ensemble.members) for ensemble in ensembles)} members"]
    if examples := ensembles[0].study.data.get("train"):
        parts.append(f"{examples:,} examples")
    settings = [ensemble.condition.settings() for ensemble in ensembles]
    for key in _SIZES:
        values = sorted({s[key] for s in settings if key in s})
        if values and (key != "filter_scale" or values != [SETTINGS[key].default]):
            parts.append(f"{key}={','.join(map(format_value, values))}")
    return ", ".join(parts)


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """A sweep's ensembles on one dataset.

    Its methods choose conditions by `where`, a function of a condition, and by keywords, each a
    setting's value or a list of them. `needs` is a table that the ensembles must have.
    """

    store: Store
    study: Study
    inventory: Inventory
    known: dict[str, Summary] = field(default_factory=dict)  # By stamp. Studies share conditions.
    _stamps: dict[str, str] = field(default_factory=dict, init=False)
    _computed: dict[object, Any] = field(default_factory=dict, init=False)  # For `once`.

    @property
    def dataset(self) -> str:
        return self.study.dataset

    @functools.cached_property
    def summaries(self) -> dict[str, Summary]:
        """Of the classifiers' conditions that have a usable member, in the order of the grid."""
        ids = self.study.conditions
        return {id: self.summary(id) for id in ids if self.inventory.measured(id, LEARNING_TABLES)}

    def summary(self, id: str) -> Summary:
        """A condition's statistics, which are computed again only if its members have changed."""
        if id not in self._stamps:
            self._stamps[id] = members_stamp(self.inventory, id)
        if (stamp := self._stamps[id]) not in self.known:
            condition = self.study.conditions[id]
            self.known[stamp] = summary_of(self.store, self.inventory, id, condition, stamp)
        return self.known[stamp]

    def ensembles(
        self, where: Where | None = None, needs: str = "curves", **settings: object
    ) -> list[StoredEnsemble]:
        """In the order of the grid. A condition with no usable member is left out."""
        self._check(*settings)
        conditions, rows, found = self.study.conditions, self.study.rows, []
        chosen = [conditions_with(*s, conditions, rows, [self.study]) for s in settings.items()]
        for id, condition in conditions.items():
            asked = rows[id]["measurements"]
            if (
                among(needs, asked)
                and all(id in ids for ids in chosen)
                and (where is None or where(condition))
                and (kept := self.inventory.measured(id, asked))
            ):
                found.append(StoredEnsemble(self, id, kept))
        return found

    def groups(
        self, vary: str, where: Where | None = None, needs: str = "curves", **settings: object
    ) -> list[list[StoredEnsemble]]:
        """Sets of two ensembles or more that differ only in the settings that `vary` names.

        Names are separated by spaces, and each set is in the order of the first. Every set is
        given, so that none is picked for its result.
        """
        first, *_ = keys = vary.split()
        self._check(*keys)
        groups = defaultdict(list)
        for ensemble in self.ensembles(where, needs, **settings):
            changed = ensemble.condition.changed()
            # A part's parameters, such as `focal.gamma`, vary along with the part.
            parts = [short_name(ensemble.condition[key]) for key in keys if key in CHOOSERS]
            varied = [*keys, *(key for key in changed if key.rpartition(".")[0] in parts)]
            if first in ensemble.condition.settings():
                groups[tuple(i for i in changed.items() if i[0] not in varied)].append(ensemble)
        order = self.study.values(first)
        return [
            sorted(group, key=lambda ensemble: order.index(ensemble.condition[first]))
            for group in groups.values()
            if len({ensemble.condition[first] for ensemble in group}) > 1
        ]

    def pairs(
        self, vary: str, where: Where | None = None, needs: str = "curves", **settings: object
    ) -> list[tuple[StoredEnsemble, StoredEnsemble]]:
        """From each of the `groups`: one with the setting's first value, and one with another."""
        key = vary.split()[0]
        return [
            (a, b)
            for group in self.groups(vary, where, needs, **settings)
            for a in group
            for b in group
            if group[0].condition[key] == a.condition[key] != b.condition[key]
        ]

    def _check(self, *keys: str) -> None:
        further = (key for c in self.study.conditions.values() for key, _ in c.further)
        known = dict.fromkeys([*SETTINGS, *further])
        for key in keys:
            if key not in known and "." not in key:  # --set may have taken a part away.
                raise unknown("setting", key, known)

    def example(self, column: str) -> np.ndarray:
        """A column of `examples` on the training split. A null among numbers is NaN."""
        if not is_filled(self._examples[column]):
            raise Unscored(
                f"The store has no {column} yet. Run the sweep to its end, with --neighbours."
            )
        return self._examples[column].to_numpy()

    def thumbnails(self, examples: Sequence[int]) -> list[bytes]:
        table = self.store.table("examples", self.study.data_id, ["thumbnail"])
        return table["thumbnail"].take(list(examples)).to_pylist()  # The training split is first.

    @functools.cached_property
    def _examples(self) -> pa.Table:
        columns = ["split", "label", "critical_pc", "stable_pc", "discriminability"]
        table = self.store.table("examples", self.study.data_id, columns)
        return table.filter(pc.equal(table["split"], "train"))


def once(compute: Callable[[Evidence], T]) -> Callable[[Evidence], T]:
    """Keep a function's result with the evidence, for the tables and figures that share it."""

    @functools.wraps(compute)
    def kept(evidence: Evidence) -> T:
        if compute not in evidence._computed:
            evidence._computed[compute] = compute(evidence)
        return evidence._computed[compute]

    return kept


def kappa_curves(ensembles: Iterable[StoredEnsemble]) -> list[Curve]:
    """Of those that have one, which takes two members."""
    return [curve for each in ensembles if (curve := each.summary.consistency)]
