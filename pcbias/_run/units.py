"""The units of a plan: an ensemble to have, and a piece of work towards it."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pcbias._data.dataset import Outline
from pcbias._families.cost import Cost
from pcbias._families.diagonal.cost import DiagonalCost
from pcbias._spec.settings import Condition
from pcbias._store.ledger import Inventory


@dataclass(frozen=True)
class Block:
    """Members that Ray Tune schedules as one trial."""

    id: str
    condition: Condition
    members: tuple[int, ...]
    measurements: tuple[str, ...]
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


@dataclass(frozen=True)
class PlannedEnsemble:
    """One condition on one dataset, with the members and measurements asked for."""

    id: str
    data_id: str
    data: Outline
    condition: Condition
    members: int
    measurements: tuple[str, ...]
    forecast: bool

    @property
    def cost(self) -> Cost:
        kind, data = DiagonalCost if self.condition.diagonal else Cost, self.data
        return kind(self.condition, data.shape, data.classes, data.train, data.test)

    def lacking(self, inventory: Inventory) -> list[int]:
        return inventory.lacking(self.id, self.members, self.measurements)

    def joined(self, other: "PlannedEnsemble") -> "PlannedEnsemble":
        """What serves two requests for one condition, so that no member is trained twice."""
        return dataclasses.replace(
            self,
            members=max(self.members, other.members),
            measurements=tuple(sorted({*self.measurements, *other.measurements})),
            forecast=self.forecast or other.forecast,
        )

    def blocks(self, inventory: Inventory, on_gpu: bool) -> Iterator[Block]:
        """They start at fixed members, so that a rerun stacks alike."""
        cost = self.cost
        size, stacks = cost.stack(on_gpu), defaultdict(list)
        for member in self.lacking(inventory):
            stacks[member // size].append(member)
        for members in map(tuple, stacks.values()):
            seconds = len(members) * cost.seconds
            gpus = cost.gpu_share(len(members)) if on_gpu else 0
            yield Block(self.id, self.condition, members, self.measurements, seconds, gpus)
