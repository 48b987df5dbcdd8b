"""Expands sweeps against their data."""

import functools
from collections.abc import Callable, Iterator, Mapping

from pcbias._base.errors import InputError
from pcbias._data import loading
from pcbias._data.dataset import Dataset, Outline
from pcbias._data.prepare import Prepared, Preparer, inputs_key
from pcbias._measurements import FORECAST, ON_REQUEST, per_member
from pcbias._run import checks
from pcbias._run.register import register_conditions, register_dataset
from pcbias._run.units import Block, PlannedEnsemble
from pcbias._spec.data import Data
from pcbias._spec.settings import describe, varying
from pcbias._store.ledger import Inventory
from pcbias._store.store import Store
from pcbias._sweep import Request, Sweep, expand, parts


class Plan:
    """A sweep's cells, checked against their data. Making one writes and starts nothing.

    `options` are fields of `Data`, which replace those of every dataset. With `fetch` off, a
    dataset that would have to be downloaded is planned from its known sizes, and can't be run.
    """

    def __init__(
        self,
        sweep: Sweep,
        preset: str,
        overrides: Mapping[str, object],
        options: Mapping[str, object] | None = None,
        fetch: bool = True,
    ) -> None:
        self.name, self._fetch = sweep.name, fetch
        self.datasets: dict[str, Dataset] = {}  # By fingerprint.
        self.asked: dict[
            Sweep, dict[str, PlannedEnsemble]
        ] = {}  # Each sweep's own view of its cells.
        self._found: dict[Data, tuple[str, Outline]] = {}
        requests = expand(sweep, preset, overrides, options)
        missing = {r.data: why for r in requests if (why := loading.missing(r.data))}
        if fetch and missing and all(request.data in missing for request in requests):
            raise InputError(next(iter(missing.values())))

        cells: dict[str, PlannedEnsemble] = {}
        for part in parts(sweep):
            own = self.asked[part] = {}
            for request in requests:
                if request.sweep is part and not (fetch and request.data in missing):
                    cell = self._cell(request)
                    own[cell.id] = own.get(cell.id, cell).joined(cell)
                    cells[cell.id] = cells.get(cell.id, cell).joined(cell)
        self.cells = list(cells.values())
        self._axes = varying([cell.condition for cell in self.cells])
        self.warnings = [
            *(f"{why} Until then its conditions are left out." for why in missing.values()),
            *(note for data in self.datasets.values() for note in data.notes),
            *dict.fromkeys(checks.warnings(self.cells, overrides)),
        ]
        if sweep.analysis == "loc" and any(cell.members < 4 for cell in self.cells):
            self.warnings.append(
                "LOC needs 2 members, its interval 4, and the fastest 20% needs 6."
            )

    def describe(self, cell: PlannedEnsemble) -> str:
        changed = cell.condition.changed() if len(self.asked) > 1 else self._axes
        name = describe(cell.condition, [key for key in self._axes if key in changed])
        return f"{cell.data.name} {name}" if len(self._found) > 1 else name

    def blocks(self, inventory: Inventory, on_gpu: bool = False) -> list[Block]:
        """What is left, longest first."""
        blocks = (block for cell in self.cells for block in cell.blocks(inventory, on_gpu))
        return sorted(blocks, key=lambda block: -block.seconds)

    def register(self, store: Store, say: Callable[[str], object] = lambda _: None) -> None:
        """Describe the sweeps, their conditions and their data in the store."""
        for dataset in self.datasets.values():
            if len(dataset.y_train) and not store.has("examples", dataset.id):
                say(f"Finding the PCs and neighbours of {dataset.name}, once for this store...")
            register_dataset(store, dataset)
            cells = [cell for cell in self.cells if cell.data_id == dataset.id]
            register_conditions(store, stored_preparer(dataset, store), cells, say)
        for sweep, cells_by_id in self.asked.items():
            rows = [
                {
                    "sweep": sweep.name,
                    "condition": cell.id,
                    "members": cell.members,
                    "measurements": list(cell.measurements),
                    "analysis": sweep.analysis,
                }
                for cell in cells_by_id.values()
            ]
            if rows:
                store.add_sweep(sweep.name, rows)

    def prepare(self, blocks: list[Block], store: Store) -> Iterator[tuple[str, Prepared]]:
        """The data of each condition with work left. Equal arrays come as one object, in a row."""
        wanted = {block.id for block in blocks}
        for dataset in self.datasets.values():
            preparer = stored_preparer(dataset, store)
            cells = [c for c in self.cells if c.id in wanted and c.data_id == dataset.id]
            for cell in sorted(cells, key=lambda cell: inputs_key(cell.condition)):
                yield cell.id, preparer.prepare(cell.condition, cell.measurements)

    def _cell(self, request: Request) -> PlannedEnsemble:
        if request.data not in self._found:
            self._found[request.data] = self._find(request.data)
        data_id, outline = self._found[request.data]
        condition, asked = checks.fit(request.condition, outline), request.sweep.measure
        return PlannedEnsemble(
            id=condition.identity(data_id),
            data_id=data_id,
            data=outline,
            condition=condition,
            members=request.members,
            measurements=per_member(condition, asked),
            forecast=FORECAST in asked and ON_REQUEST[FORECAST](condition),
        )

    def _find(self, data: Data) -> tuple[str, Outline]:
        if not (self._fetch or loading.at_hand(data)):
            return repr(data), loading.outline(data)
        dataset = loading.load(data)
        return dataset.id, self.datasets.setdefault(dataset.id, dataset).outline


def stored_preparer(dataset: Dataset, store: Store) -> Preparer:
    """One that keeps its spectra in the store."""
    return Preparer(dataset, functools.partial(store.spectrum, dataset.id))
