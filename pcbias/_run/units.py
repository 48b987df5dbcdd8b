"""The units of a plan: an ensemble to have, and a piece of work towards it."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pcbias._conditions.settings import NO_DATA_NAME, Condition
from pcbias._data.dataset import Outline
from pcbias._measurements._measurement import Measurement
from pcbias._models import family_of
from pcbias._models.base import Cost
from pcbias._store.ledger import Inventory

_CHECKPOINT_BYTES_PER_SECOND = 8e6  # A fifteenth of what a cloud's plain disk writes.
_SMALL = 1e7  # Bytes of a checkpoint that the head takes in its stride.


@dataclass(frozen=True)
class PlannedEnsemble:
    """One condition on one dataset, with the members and measurements asked for."""

    id: str
    data_id: str
    data: Outline | None
    condition: Condition
    members: int
    measurements: tuple[Measurement, ...]

    @property
    def dataset(self) -> str:
        return self.data.name if self.data else NO_DATA_NAME

    @property
    def tables(self) -> tuple[str, ...]:
        """Those that each member must have rows in."""
        further = (each.name for each in self.measurements if each.probe)
        return tuple(sorted({*self.condition.traits.records, *further}))

    @property
    def cost(self) -> Cost:
        return family_of(self.condition).cost(self.condition, self.data)

    @property
    def disk(self) -> float:
        """Bytes for one member."""
        return self.cost.disk + sum(each.disk(self.cost) for each in self.measurements)

    def lacking(self, inventory: Inventory) -> list[int]:
        return inventory.lacking(self.id, self.members, self.tables)

    def joined(self, other: "PlannedEnsemble") -> "PlannedEnsemble":
        """What serves two requests for one condition, so that no member is trained twice."""
        by_name = {each.name: each for each in (*self.measurements, *other.measurements)}
        return dataclasses.replace(
            self,
            members=max(self.members, other.members),
            measurements=tuple(by_name[name] for name in sorted(by_name)),
        )

    def blocks(self, inventory: Inventory, on_gpu: bool) -> Iterator["Block"]:
        """Blocks start at fixed member indices, so a rerun rounds the same way."""
        cost = self.cost
        size, stacks = cost.stack(on_gpu), defaultdict(list)
        for member in self.lacking(inventory):
            stacks[member // size].append(member)
        for members in map(tuple, stacks.values()):
            yield Block(self, members, cost.gpu_share(len(members)) if on_gpu else 0)


@dataclass(frozen=True)
class Spacing:
    """Of checkpoints. It is wider than was asked for, if they would keep the head busy."""

    asked: float  # Seconds.
    at_once: int = 1  # Blocks that send them.

    def seconds(self, size: float) -> float:
        needed = self.at_once * size / _CHECKPOINT_BYTES_PER_SECOND
        return max(self.asked, needed) if size > _SMALL else self.asked


@dataclass(frozen=True)
class Block:
    """Members of one ensemble that train together. Ray Tune schedules a block as one trial."""

    ensemble: PlannedEnsemble
    members: tuple[int, ...]
    gpus: float

    @property
    def seconds(self) -> float:
        return len(self.members) * self.ensemble.cost.seconds

    @property
    def checkpoint_bytes(self) -> float:
        return len(self.members) * self.ensemble.cost.checkpoint_bytes

    def with_more_room(self) -> list["Block"]:
        """The same work as two halves, or on a card of its own. Empty if neither is possible."""
        half = len(self.members) // 2
        if not half:
            return [dataclasses.replace(self, gpus=1.0)] if 0 < self.gpus < 1 else []
        halves = self.members[:half], self.members[half:]
        return [dataclasses.replace(self, members=members) for members in halves]
