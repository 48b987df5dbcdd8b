"""One ensemble of a plan, and the arrays that its members train on."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pcbias._conditions.condition import NO_DATA_NAME, Condition
from pcbias._data.dataset import Outline
from pcbias._data.prepare import Prepared, Preparer
from pcbias._measurements._declaration import PlannedMeasurement
from pcbias._models.model import Cost
from pcbias._store.inventory import Inventory


class Source(NamedTuple):
    """A dataset under one rule of standardisation. It has one `Preparer`, and its own spectra."""

    data_id: str
    rule: str


@dataclass(frozen=True)
class PlannedEnsemble:
    """One condition on one dataset, with the members and measurements asked for."""

    id: str
    data_id: str
    data: Outline | None
    condition: Condition
    members: int
    measurements: tuple[PlannedMeasurement, ...]

    @property
    def dataset(self) -> str:
        return self.data.name if self.data else NO_DATA_NAME

    @property
    def source(self) -> Source:
        return Source(self.data_id, self.condition.standardise)

    @property
    def has_users_transform(self) -> bool:
        return any(call.is_users for call in self.condition.calls("transform"))

    @property
    def has_users_sampler(self) -> bool:
        return any(call.is_users for call in self.condition.calls("sampler"))

    @property
    def tables(self) -> tuple[str, ...]:
        """The tables in which each member must have rows."""
        further = (each.name for each in self.measurements if each.probe)
        return tuple(sorted({*self.condition.part("model").records, *further}))

    @property
    def cost(self) -> Cost:
        return self.condition.part("model").cost(self.condition, self.data)

    @property
    def disk(self) -> float:
        """The bytes that one member adds to the store."""
        return self.cost.disk + sum(each.disk(self.cost) for each in self.measurements)

    def lacking(self, inventory: Inventory) -> list[int]:
        """The members that are still to be trained."""
        return inventory.lacking(self.id, self.members, self.tables)

    def joined(self, other: "PlannedEnsemble") -> "PlannedEnsemble":
        """One ensemble for two requests of a condition, so that no member is trained twice."""
        by_name = {each.name: each for each in (*self.measurements, *other.measurements)}
        return dataclasses.replace(
            self,
            members=max(self.members, other.members),
            measurements=tuple(by_name[name] for name in sorted(by_name)),
        )


def prepared(ensemble: PlannedEnsemble, preparer: Preparer) -> Prepared:
    return preparer.prepare(ensemble.condition, extras_of(ensemble, preparer))


def extras_of(ensemble: PlannedEnsemble, preparer: Preparer) -> dict[str, np.ndarray]:
    """The further arrays that its model and measurements need."""
    condition = ensemble.condition
    extras = condition.part("model").extras(condition, preparer)
    for measurement in ensemble.measurements:
        extras |= measurement.extras(condition, preparer)
    return extras
