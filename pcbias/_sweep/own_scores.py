"""Serves `prune` and `curriculum` when they are given no table: the run makes the scores itself.

Each such condition has a twin in the plan, which is the same but for having no sampler. The twins
are trained first. Their scores then complete the other conditions, and so decide their ids.
"""

import dataclasses
import functools
from collections.abc import Callable

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.condition import LEARNING_TABLES
from pcbias._run.ensemble import PlannedEnsemble
from pcbias._run.plan import Plan
from pcbias._store.inventory import Inventory
from pcbias._store.store import Store
from pcbias._training.samplers.by_score import Scores, awaits_scores, scores_from, with_ranks
from pcbias.analysis._tables.derived.scores import FROM_DATA, FROM_TRAINING, condition_scores


def twins_of(plan: Plan) -> dict[str, PlannedEnsemble]:
    """By the id of each ensemble that awaits scores. Raises if one can't get them."""
    found = {}
    waiting = [each for each in plan.ensembles if awaits_scores(each.condition)]
    planned = {(each.data_id, each.condition): each for each in plan.ensembles if waiting}
    for each in waiting:
        c, known = each.condition, (*FROM_TRAINING, *FROM_DATA)
        if (by := c[f"{c.sampler}.by"]) not in known:
            raise unknown("score", by, known)
        if not (twin := planned.get((each.data_id, c.replace("sampler", "none")))):
            raise InputError(
                f"{c.sampler} has no scores. Give it a table, or add None to the grid's samplers, "
                "so that the run can take that condition's."
            )
        found[each.id] = twin
    return found


def only_twins(plan: Plan) -> Plan:
    twins = twins_of(plan)
    first = plan.without({each.id for each in plan.ensembles} - {t.id for t in twins.values()})
    waiting = (each.condition for each in plan.ensembles if each.id in twins)
    if all(c[f"{c.sampler}.by"] != "discriminability" for c in waiting):
        return first
    asked = {dataclasses.replace(s, neighbours=True): own for s, own in first.asked.items()}
    return dataclasses.replace(first, asked=asked)


def with_own_scores(
    plan: Plan, store: Store, inventory: Inventory, warn: Callable[[str], object]
) -> Plan:
    """Once the twins are stored. Members beyond those that the plan asks for are not used."""
    twins = twins_of(plan)

    @functools.cache
    def scores_of(twin: PlannedEnsemble) -> Scores | None:
        kept = [m for m in inventory.measured(twin.id, LEARNING_TABLES) if m < twin.members]
        if not kept:
            warn(
                f"Every member of {plan.describe(twin)} diverged, so the conditions that need its "
                "scores are left out. Lower lr."
            )
            return None
        row = store.conditions([twin.id])[twin.id]
        return scores_from(condition_scores(store, row, kept)["train"])

    def completed(each: PlannedEnsemble) -> PlannedEnsemble:
        if each.id not in twins or not (scores := scores_of(twins[each.id])):
            return each
        c = with_ranks(each.condition, scores, plan.datasets[each.data_id])
        return dataclasses.replace(each, id=c.identity(each.data_id), condition=c)

    asked = {s: {e.id: e for e in map(completed, own.values())} for s, own in plan.asked.items()}
    ensembles = {each.id: each for each in map(completed, plan.ensembles)}
    whole = dataclasses.replace(plan, asked=asked, ensembles=list(ensembles.values()))
    return whole.without(twins)  # Any that kept its id has no scores.
