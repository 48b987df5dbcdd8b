"""What an experiment's script reads: a study's ensembles, grouped into comparisons."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcbias._spec.settings import DEFAULTS, Condition, format_value
from pcbias._store.ledger import Inventory
from pcbias._store.schemas import to_array
from pcbias._store.store import Store
from pcbias.analysis._read.study import Study
from pcbias.analysis._read.summary import read_accessibility

_SIZES = ("model", "depth", "width", "widths", "filter_scale", "features", "lr", "epochs", "steps")


@dataclass(frozen=True, eq=False)
class StoredEnsemble:
    """One condition's usable members. Arrays read from it are [members, records, ...]."""

    store: Store
    study: Study
    id: str
    members: list[int]
    diverged: int

    @property
    def condition(self) -> Condition:
        return self.study.conditions[self.id]

    def read(self, table: str, column: str, **where: object) -> np.ndarray:
        def values(rows: pa.Table) -> np.ndarray:
            for key, value in where.items():
                rows = rows.filter(pc.equal(rows[key], value))
            return to_array(rows[column])

        names = list(dict.fromkeys(["member", column, *where]))
        files = self.store.ledger.read(table, self.id, self.members, names)
        found = np.concatenate([values(rows) for rows in files])
        return found.reshape(len(self.members), -1, *found.shape[1:])

    def accuracy(self, split: str) -> np.ndarray:
        """From epoch 0."""
        return self.read("curves", "accuracy", split=split)

    def accessibility(self) -> np.ndarray:
        return read_accessibility(self.store.ledger, self.id, self.members)

    @staticmethod
    def scale(ensembles: Sequence["StoredEnsemble"]) -> str:
        """The size that a comparison ran at, in words."""
        counts = sorted({len(ensemble.members) for ensemble in ensembles})
        parts = [f"{counts[0]}{f' to {counts[-1]}' * (len(counts) > 1)} members"]
        if examples := ensembles[0].study.data["train"]:
            parts.append(f"{examples:,} examples")
        settings = [ensemble.condition.settings() for ensemble in ensembles]
        for key in _SIZES:
            values = sorted({s[key] for s in settings if key in s})
            if values and (key != "filter_scale" or values != [DEFAULTS[key]]):
                parts.append(f"{key}={','.join(map(format_value, values))}")
        return ", ".join(parts)


@dataclass(frozen=True)
class Evidence:
    store: Store
    study: Study
    inventory: Inventory

    def ensembles(
        self, where: Callable[[Condition], object], needs: str = "curves"
    ) -> list[StoredEnsemble]:
        """The conditions that suit, and have a member with this measurement."""
        found = []
        for id, condition in self.study.conditions.items():
            asked = self.study.rows[id]["measurements"]
            if needs in asked and where(condition) and (kept := self.inventory.measured(id, asked)):
                diverged = len(self.inventory.in_state(id, "diverged"))
                found.append(StoredEnsemble(self.store, self.study, id, kept, diverged))
        return found

    def groups(
        self, vary: str, where: Callable[[Condition], object], needs: str = "curves"
    ) -> list[list[StoredEnsemble]]:
        """Sets of two ensembles or more that differ only in the settings that `vary` names.

        Each is in the order of the first of those settings. Every set is reported, so none is
        picked for its result.
        """
        keys, groups = vary.split(), defaultdict(list)
        for ensemble in self.ensembles(where, needs):
            rest = {k: v for k, v in ensemble.condition.changed().items() if k not in keys}
            groups[tuple(rest.items())].append(ensemble)
        order = self.study.values(keys[0])
        return [
            sorted(
                ensembles, key=lambda ensemble: order.index(getattr(ensemble.condition, keys[0]))
            )
            for ensembles in groups.values()
            if len({getattr(ensemble.condition, keys[0]) for ensemble in ensembles}) > 1
        ]

    def against_first(
        self, vary: str, where: Callable[[Condition], object], needs: str = "curves"
    ) -> list[tuple[StoredEnsemble, StoredEnsemble]]:
        """Pairs from each group: one with the setting's first value, and one with another."""
        key = vary.split()[0]
        return [
            (a, b)
            for group in self.groups(vary, where, needs)
            for a in group
            for b in group
            if getattr(group[0].condition, key)
            == getattr(a.condition, key)
            != getattr(b.condition, key)
        ]

    def example(self, column: str) -> np.ndarray:
        """A column of `examples` on the training split. A null among numbers is NaN."""
        return self._examples[column].to_numpy()

    def thumbnails(self, examples: Sequence[int]) -> list[bytes]:
        table = self.store.described("examples", self.study.data_id, ["thumbnail"])
        return table["thumbnail"].take(list(examples)).to_pylist()  # The training split is first.

    @functools.cached_property
    def _examples(self) -> pa.Table:
        columns = ["split", "label", "critical_pc", "stable_pc", "discriminability"]
        table = self.store.described("examples", self.study.data_id, columns)
        return table.filter(pc.equal(table["split"], "train"))
