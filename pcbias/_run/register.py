from collections.abc import Callable, Iterator

from pcbias._data.prepare import Preparer
from pcbias._run.ensemble import PlannedEnsemble
from pcbias._run.plan import Plan
from pcbias._run.prepare import Preparers, register_data
from pcbias._run.prepare import register_condition as register_condition  # moved
from pcbias._store.store import Store


def registered_data(  # moved
    plan: Plan, store: Store, warn: Callable[[str], object]
) -> Iterator[tuple[Preparer | None, list[PlannedEnsemble]]]:
    preparers = Preparers(plan.datasets, store)
    return preparers.groups(register_data(plan, preparers, warn).ensembles)
