"""Computes each condition's statistics as soon as its members are stored, while others train.

They go into the store's memo, where the terminal, the report and MLflow find them.
"""

import contextlib
from collections import Counter
from collections.abc import Callable
from typing import Any

from pcbias._base.errors import Error
from pcbias._conditions.condition import LEARNING_TABLES
from pcbias._measurements.early_predictions import EARLY
from pcbias._run.ensemble import PlannedEnsemble
from pcbias._run.plan import Plan
from pcbias._store.inventory import Findings, Inventory
from pcbias._store.memo import packed
from pcbias._store.parcel import Parcel
from pcbias._store.store import Store
from pcbias.analysis._report import details
from pcbias.analysis._tables.remembered import members_stamp, plain, summary_name
from pcbias.analysis._tables.summary import summarise

_SUMMARISED = *LEARNING_TABLES, EARLY
_DETAILED = *_SUMMARISED, "convergence", "held_out"


class Statistics:
    """A run's `FollowUp`. With `in_detail`, it also makes what the report's views will show."""

    def __init__(self, plan: Plan, store: Store, in_detail: bool) -> None:
        self._store, self._in_detail = store, in_detail
        self._conditions = Counter(each.data_id for each in plan.ensembles)

    def __call__(self, ensemble: PlannedEnsemble, call: Callable[..., Any]) -> None:
        if not (ensemble.data and ensemble.condition.has_answers):
            return
        sizes = self._conditions[ensemble.data_id], ensemble.data.train
        detailed = self._in_detail and details.all_detailed(*sizes)
        # The report computes whatever is left undone, and gives the cause if that fails too.
        with contextlib.suppress(Error, OSError):
            tables = _DETAILED if detailed else _SUMMARISED
            if parcel := self._store.parcel(ensemble.id, ensemble.members, tables):
                for name, content in call(_computed, parcel, ensemble, detailed).items():
                    self._store.memo.put_packed(name, content)


def _computed(parcel: Parcel, ensemble: PlannedEnsemble, detailed: bool) -> dict[str, bytes]:
    id, condition, data = ensemble.id, ensemble.condition, ensemble.data
    inventory = Inventory(lambda: Findings({id: parcel.rows}))
    if not (data and inventory.measured(id, LEARNING_TABLES)):
        return {}
    summary = summarise(parcel, inventory, id, condition)
    found = {summary_name(id): packed(members_stamp(inventory, id), plain(summary))}
    if detailed:
        listed = data.train <= details.MOST_EXAMPLES
        name, stamp = details.in_memo(inventory, id, listed)
        shown = details.details_of(parcel, inventory, id, condition, summary, data.classes, listed)
        found[name] = packed(stamp, shown)
    return found
