"""From what a sweep asks for to the blocks of members that are left to train."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pcbias._cost import Cost
from pcbias._data import sources
from pcbias._data.dataset import Dataset
from pcbias._data.prepare import Prepared, Preparer, inputs_key
from pcbias._data.spectrum import CENTRED, UNCENTRED
from pcbias._data.transforms import amplified_variance
from pcbias._errors import InputError
from pcbias._measurements import ALWAYS_MEASURED
from pcbias._settings import NUMERICS_VERSION, RULES, Condition, describe, varying
from pcbias._store.ledger import Inventory
from pcbias._store.store import Store
from pcbias._sweep import Sweep, expand


@dataclass(frozen=True)
class Cell:
    """One condition on one dataset, with the members and measurements asked for."""

    id: str
    dataset: Dataset
    condition: Condition
    members: int
    measurements: tuple[str, ...]

    @property
    def cost(self) -> Cost:
        data = self.dataset
        sizes = len(data.classes), len(data.y_train), len(data.y_test)
        return Cost(self.condition, data.shape, *sizes)

    @property
    def convergence(self) -> bool:
        return "convergence" in self.measurements

    def lacking(self, inventory: Inventory) -> list[int]:
        return inventory.lacking(self.id, self.members, self.measurements)


@dataclass(frozen=True)
class Block:
    """Members that Ray Tune schedules as one trial."""

    id: str
    condition: Condition
    members: tuple[int, ...]
    convergence: bool
    seconds: float
    gpus: float

    def with_more_room(self) -> list["Block"]:
        """The same work as two halves, or on a card of its own. Empty if neither is possible."""
        half = len(self.members) // 2
        if not half:
            return [dataclasses.replace(self, gpus=1.0)] if 0 < self.gpus < 1 else []
        each = self.seconds / len(self.members)
        halves = self.members[:half], self.members[half:]
        return [dataclasses.replace(self, members=m, seconds=each * len(m)) for m in halves]


class Plan:
    """A sweep's cells, checked against their data. Making one writes and starts nothing."""

    def __init__(self, sweep: Sweep, preset: str, overrides: Mapping[str, object]) -> None:
        self.name = sweep.name
        requests = expand(sweep, preset, overrides)
        datasets = {name: sources.load(name) for name in dict.fromkeys(r.dataset for r in requests)}
        cells: dict[str, Cell] = {}
        for request in requests:
            dataset = datasets[request.dataset]
            condition = _fit(request.condition, dataset)
            # Batch norm makes VGG-19's linear approximation depend on the batch.
            extra = [m for m in sweep.measure if m != "convergence" or condition.model != "vgg19"]
            id = condition.identity(dataset.id)
            if id not in cells or cells[id].members < request.members:
                measurements = tuple(sorted({*ALWAYS_MEASURED, *extra}))
                cells[id] = Cell(id, dataset, condition, request.members, measurements)
        self.cells = list(cells.values())
        self.datasets = list({cell.dataset.id: cell.dataset for cell in self.cells}.values())
        self._axes = varying([cell.condition for cell in self.cells])
        self.warnings = list(dict.fromkeys(self._warnings(overrides)))

    def describe(self, cell: Cell) -> str:
        name = describe(cell.condition, self._axes)
        return f"{cell.dataset.name} {name}" if len(self.datasets) > 1 else name

    def describe_shared(self) -> str:
        conditions = [cell.condition for cell in self.cells]
        shared = set(RULES).intersection(*(c.settings() for c in conditions)) - set(self._axes)
        return describe(conditions[0], [key for key in RULES if key in shared])

    def blocks(self, inventory: Inventory, on_gpu: bool = False) -> list[Block]:
        """What is left, longest first. Blocks start at fixed members, so a rerun stacks alike."""
        blocks = []
        for cell in self.cells:
            cost = cell.cost
            size, stacks = cost.stack(on_gpu), defaultdict(list)
            for member in cell.lacking(inventory):
                stacks[member // size].append(member)
            for members in map(tuple, stacks.values()):
                seconds = len(members) * cost.seconds
                gpus = cost.gpu_share(len(members)) if on_gpu else 0
                blocks.append(
                    Block(cell.id, cell.condition, members, cell.convergence, seconds, gpus)
                )
        return sorted(blocks, key=lambda block: -block.seconds)

    def register(self, store: Store) -> None:
        """Describe the sweep, its conditions and its data in the store."""
        known = store.conditions()
        for dataset in self.datasets:
            store.add_examples(dataset)
            preparer = Preparer(dataset)
            for basis in (CENTRED, UNCENTRED):
                store.add_spectrum(dataset.id, basis, preparer.spectrum)
            preparer = _preparer(dataset, store)
            for cell in self.cells:
                if cell.dataset.id == dataset.id and cell.id not in known:
                    store.add_condition(_condition_row(cell, preparer))
        rows = [
            {
                "sweep": self.name,
                "condition": cell.id,
                "members": cell.members,
                "measurements": list(cell.measurements),
            }
            for cell in self.cells
        ]
        store.add_sweep(self.name, rows)

    def prepare(self, blocks: list[Block], store: Store) -> Iterator[tuple[str, Prepared]]:
        """The data of each condition with work left. Equal arrays come as one object, in a row."""
        wanted = {block.id for block in blocks}
        for dataset in self.datasets:
            preparer = _preparer(dataset, store)
            cells = [c for c in self.cells if c.id in wanted and c.dataset.id == dataset.id]
            for cell in sorted(cells, key=lambda cell: inputs_key(cell.condition)):
                yield cell.id, preparer.prepare(cell.condition, cell.measurements)

    def _warnings(self, overrides: Mapping[str, object]) -> Iterator[str]:
        used = {key for cell in self.cells for key in cell.condition.settings()}
        for key in overrides:
            if key in RULES and key not in used and key != "widths":
                yield f"{key} has no effect in any of these conditions."
        for cell in self.cells:
            data, condition = cell.dataset, cell.condition
            n, q = len(data.x_train), data.x_train[0].size
            if condition.whitened and n <= q and not 0 < condition.whiten_rank < n - 1:
                yield (
                    f"{data.name} has {n:,} training examples in {q:,} dimensions, so whitening "
                    f"makes them nearly orthogonal. Cap the rank, say with "
                    f"--set whiten_rank={n // 5 + 1}."
                )
            if condition.widths and {"depth", "width"} & set(overrides):
                yield "widths gives the layers, so depth and width are ignored beside it."
            if cell.members < 4:
                yield "LOC needs 2 members, its interval 4, and the fastest 20% needs 6."


def _preparer(dataset: Dataset, store: Store) -> Preparer:
    return Preparer(dataset, functools.partial(store.spectrum, dataset.id))


def _fit(condition: Condition, dataset: Dataset) -> Condition:
    """Check a condition against its data. Every batch size from n up is the same full batch."""
    n = len(dataset.y_train)
    if not condition.dense and not dataset.is_image:
        raise InputError(
            f"{condition.model} needs images, and {dataset.name} has plain rows of features. "
            "Use model=linear or model=mlp, or save the data as [n, height, width, channels]."
        )
    return dataclasses.replace(condition, batch_size=min(condition.batch_size, n))


def _condition_row(cell: Cell, preparer: Preparer) -> dict[str, object]:
    condition = cell.condition
    row = {"condition": cell.id, "dataset": cell.dataset.name, "data_id": cell.dataset.id}
    share = None
    if condition.amplified:
        share = amplified_variance(condition, preparer.spectrum(CENTRED))
    return row | condition.settings() | {"amplified_variance": share, "numerics": NUMERICS_VERSION}
