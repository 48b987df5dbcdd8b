"""The second stage: find what the store lacks, and give it all that needs no trained network.

The arrays that members train on are made one condition at a time, as training asks for them.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pcbias._base.version import code_hash
from pcbias._data.dataset import Embed
from pcbias._data.prepare import Prepared
from pcbias._run.describe import (
    Describer,
    Preparers,
    grouped,
    register_sweeps,
    warn_of_unlike_splits,
)
from pcbias._run.ensemble import PlannedEnsemble, prepared
from pcbias._run.plan import Plan
from pcbias._run.progress import Display
from pcbias._run.tryout import rehearse
from pcbias._store.inventory import Inventory
from pcbias._store.store import Store

_QUICK_SEARCH = 5e10  # Multiply-adds: about a second of a search for neighbours.


@dataclass(frozen=True, eq=False)
class Work:
    """What preparing hands to training. Nothing can be committed until it is `described`."""

    plan: Plan
    store: Store
    inventory: Inventory  # What the store had when the run began.
    ensembles: Sequence[PlannedEnsemble]  # Those that lack members, in the order of `arrays`.
    preparers: Preparers
    display: Display
    described: bool = False

    @property
    def needs_rehearsal(self) -> bool:
        """Whether describing it also tries a user's code, which must pass before any training."""
        return any(
            e.has_users_transform
            or e.has_users_sampler
            or any(m.needs_trying(e.condition) for m in e.measurements)
            for e in self.ensembles
        )

    def embed(self, elsewhere: Embed | None = None) -> None:
        for dataset in self.plan.datasets.values() if self.ensembles else ():
            dataset.complete(self.display.say, elsewhere)

    def announce_pcs(self) -> None:
        datasets = self.plan.datasets.items()
        if new := [each.name for id, each in datasets if not self.store.has("examples", id)]:
            self.display.say(f"Finding the PCs of {', '.join(new)}...")

    def describe(self, describer: Describer | None = None) -> "Work":
        """Store what describes its data, conditions and sweeps. The PCs may rule some out."""
        describer, store, warn = (
            describer or Describer(self.preparers),
            self.store,
            self.display.warn,
        )
        plan = describer.register_data(self.plan, warn)
        for group in self.preparers.groups(plan.ensembles):
            if group.preparer:
                rehearse([e for e in group.ensembles if e.lacking(self.inventory)], group.preparer)
            describer.register_conditions(group, self.display.say)
        warn_of_unlike_splits(plan, store, warn)
        register_sweeps(plan, store)
        left = [each for each in self.ensembles if each.id not in describer.ruled_out]
        return dataclasses.replace(self, plan=plan, ensembles=left, described=True)

    def arrays(self) -> Iterator[tuple[str, Prepared | None]]:
        """Each ensemble's id and data. Equal arrays come one after another, as one object."""
        for _, preparer, ensembles in self.preparers.groups(self.ensembles):
            for ensemble in ensembles:
                yield ensemble.id, prepared(ensemble, preparer) if preparer else None

    def score_examples(self, neighbours: bool | None, describer: Describer | None = None) -> None:
        """Store the scores that come from the data alone. Training doesn't wait for them.

        Unless `neighbours` decides, they are found where a sweep wants them, or it is quick.
        """
        (describer or Describer(self.preparers)).score_examples(
            self.plan, self._wants_neighbours if neighbours is None else lambda _: neighbours
        )

    def _wants_neighbours(self, data_id: str) -> bool:
        data = self.plan.datasets[data_id].outline
        quick = (
            data.train * (data.train + data.test) * (math.prod(data.shape) + 200) < _QUICK_SEARCH
        )
        asking = (own for sweep, own in self.plan.asked.items() if sweep.neighbours)
        return quick or any(each.data_id == data_id for own in asking for each in own.values())


def prepare(plan: Plan, store: Store, display: Display) -> Work:
    display.say(f"Store: {store.location}")
    inventory = store.repair(within={each.id for each in plan.ensembles})
    for fault in inventory.losses:
        display.warn(fault.in_words(store.location))
    display.say(f"{plan.overview(inventory)} Code: {code_hash()}.")
    in_order = (each for group in grouped(plan.ensembles).values() for each in group)
    lacking = [each for each in in_order if each.lacking(inventory)]
    return Work(plan, store, inventory, lacking, Preparers(plan.datasets, store), display)
