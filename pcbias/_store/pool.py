"""Several stores read as one, with the members that `collect` would give. Nothing is copied."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pcbias._conditions.condition import LEARNING_TABLES
from pcbias._conditions.recorded import RECORDED
from pcbias._data.spectrum import Spectrum
from pcbias._store.collect import STATES
from pcbias._store.datasets import CRITICAL, NEIGHBOURLY
from pcbias._store.files import Folder
from pcbias._store.inventory import Fault, Findings, Inventory, has
from pcbias._store.schemas import DESCRIPTIONS, Row
from pcbias._store.store import Store


class _Source(NamedTuple):
    """Where one member's rows of one table are."""

    store: Store
    member: int  # Its number there.


class Pool(Store):
    """Only for reading. Where several of the stores have a thing, it comes from the first."""

    def __init__(self, locations: Sequence[str]) -> None:
        super().__init__(locations[0])
        self.stores = list({store.location: store for store in map(Store, locations)}.values())
        self._sources: dict[tuple[str, int, str], _Source] = {}  # By condition, member and table.
        self._frozen_sweeps = [row for store in self.stores for row in store.sweeps()]

    def keep(self, sweeps: list[Row]) -> None:
        """From now on it has these rows of `sweeps`, and only their conditions."""
        self._frozen_sweeps = sweeps

    def report_in(self, folder: Path) -> None:
        self.report = Folder(str(folder))

    def remembering(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    # Members

    def inventory(self, thorough: bool = False, within: Collection[str] | None = None) -> Inventory:
        """It is taken once, and checks every byte of the conditions that are kept by then."""
        return self._inventory

    def losses(self) -> Iterator[tuple[Store, Fault]]:
        """The damaged files, apart from descriptions that another of the stores has."""
        for store, inventory in self._inventories:
            for fault in inventory.losses:
                table, _, name = fault.path.removesuffix(".parquet").partition("/")
                if not (table in DESCRIPTIONS and self.has(table, name)):
                    yield store, fault

    def read_members(
        self, table: str, condition: str, members: list[int], columns: list[str] | None = None
    ) -> Iterator[pa.Table]:
        def place(member: int) -> tuple[Store, int]:
            source = self._sources[condition, member, table]
            return source.store, member - source.member

        for (store, shift), own in itertools.groupby(members, place):
            for rows in store.read_members(table, condition, [m - shift for m in own], columns):
                if shift and (i := rows.schema.get_field_index("member")) >= 0:
                    numbers = pc.add(rows["member"], shift).cast(rows["member"].type)
                    rows = rows.set_column(i, rows.field(i), numbers)
                yield rows

    @functools.cached_property
    def _inventories(self) -> list[tuple[Store, Inventory]]:
        ids = self.conditions().keys()
        return [(store, store.inventory(thorough=True, within=ids)) for store in self.stores]

    @functools.cached_property
    def _inventory(self) -> Inventory:
        found = Findings(faults=[fault for _, fault in self.losses()])
        found.tables = sorted({table for _, each in self._inventories for table in each.tables})
        for id, condition in self.conditions().items():
            ours = found.members[id]
            for store, inventory in self._inventories:
                theirs = inventory.members[id]
                recorded = condition["model"].startswith(RECORDED)
                numbers = _new_runs(theirs, ours) if recorded else {m: m for m in theirs}
                for old, new in numbers.items():
                    ours[new] = _merged(ours.get(new), theirs[old] | {"member": new})
                    for table in theirs[old]["measurements"]:
                        self._sources.setdefault((id, new, table), _Source(store, old))
        return Inventory(lambda: found)

    # The tables with a file for each condition or dataset

    def has(self, table: str, id: str) -> bool:
        return any(store.has(table, id) for store in self.stores)

    def table(self, table: str, id: str, columns: list[str] | None = None) -> pa.Table:
        stores = self.stores
        if len(stores) > 1:
            stores = [store for store in stores if store.has(table, id)] or stores
        if len(stores) > 1 and table == "examples":  # One may lack the scores that come late.
            groups = NEIGHBOURLY, CRITICAL
            stores = [max(stores, key=lambda store: [store.has_scores(id, g) for g in groups])]
        if table == "draws":  # Each may know of other pools.
            return pa.concat_tables(store.table(table, id, columns) for store in stores)
        return stores[0].table(table, id, columns)

    def spectrum(self, data_id: str, basis: str, directions: bool = True) -> Spectrum:
        having = (store for store in self.stores if store.has_spectrum(data_id, basis))
        return next(having, self.stores[0]).spectrum(data_id, basis, directions)

    def conditions(self, ids: Iterable[str] | None = None) -> dict[str, Row]:
        kept = (row["condition"] for row in self.sweeps()) if ids is None else ids
        return {id: self._conditions[id] for id in kept if id in self._conditions}

    @functools.cached_property
    def _conditions(self) -> dict[str, Row]:
        return {id: row for store in self.stores[::-1] for id, row in store.conditions().items()}

    def datasets(self) -> dict[str, Row]:
        return {id: row for store in self.stores[::-1] for id, row in store.datasets().items()}

    def forecasts(self) -> list[str]:
        return sorted({id for s in self.stores for id in s.forecasts()} & self.conditions().keys())

    def revisions(self) -> dict[str, object]:
        found: dict[str, list[object]] = defaultdict(list)
        for store in self.stores:
            for id, revision in store.revisions().items():
                found[id].append(revision)
        return dict(found)


def _merged(ours: Row | None, theirs: Row) -> Row:
    """A trained member is the same network in every store, whatever each has measured of it."""
    if ours is None:
        return theirs
    row = max(ours, theirs, key=lambda row: STATES.index(row["state"]))
    return row | {"measurements": sorted({*ours["measurements"], *theirs["measurements"]})}


def _new_runs(theirs: dict[int, Row], ours: dict[int, Row]) -> dict[int, int]:
    """A number for each recorded run that isn't among ours. Its own may be another run's.

    A copy of a run has its duration, to the nanosecond.
    """
    known = {row["seconds"] for row in ours.values() if has(row, LEARNING_TABLES)}
    start = max(ours, default=-1) + 1
    return {m: start + m for m, row in theirs.items() if row["seconds"] not in known}
