"""What `pcbias run` and `sweep.main()` do with their flags, and what they print."""

from argparse import Namespace

from pcbias._base.terminal import say, say_some, table, warn
from pcbias._base.words import size
from pcbias._conditions.naming import describe, shared, varying
from pcbias._run.ensemble import PlannedEnsemble
from pcbias._run.execution import Execution
from pcbias._run.plan import Plan
from pcbias._run.progress import Display, meter_for_here
from pcbias._run.train import Executor
from pcbias._store.inventory import Inventory
from pcbias._store.store import Store
from pcbias._sweep.own_scores import only_twins, twins_of, with_own_scores
from pcbias._sweep.stages import Outcome, Preset, plan_preset, run_stages
from pcbias._training.samplers.by_score import awaits_scores
from pcbias.analysis._report.overview import show_location, show_results


def run_and_print(preset: Preset, options: Namespace) -> None:
    how = Execution(options.inline, options.checkpoint_every, options.patience, options.neighbours)
    if options.dry_run:
        plan, location = plan_preset(preset, fetch=False), options.store
        inventory = Store(location).inventory() if Store.exists(location) else Inventory()
        if twins_of(plan) and not only_twins(plan).lacking(inventory):
            plan = with_own_scores(plan, Store(location), inventory, warn)
        _print_plan(plan, inventory)
        Executor.of(plan, how, dry_run=True)  # Raises if the plan doesn't fit this machine.
        return
    display = Display(say, warn, meter_for_here())
    outcome = run_stages(preset, options.store, how, display, answer=show_results)
    _print_outcome(outcome)
    if outcome.error:
        raise outcome.error


def _print_outcome(outcome: Outcome) -> None:
    names = {each.id: outcome.plan.describe(each) for each in outcome.plan.ensembles}
    say_some(outcome.inventory.troubles_in_words(names))
    if outcome.reported:
        show_location(outcome.store)


def _id_in_words(ensemble: PlannedEnsemble, plan: Plan) -> str:
    if ensemble.data and ensemble.data_id not in plan.datasets:
        return "(not downloaded)"
    return "(awaits scores)" if awaits_scores(ensemble.condition) else ensemble.id


def _print_plan(plan: Plan, inventory: Inventory) -> None:
    plan.announce(say, warn)
    for sweep, ensembles in plan.asked.items():
        conditions = [ensemble.condition for ensemble in ensembles.values()]
        axes = varying(conditions)
        say(f"Sweep {sweep.name}")
        table(
            ["Condition", "Data", "Settings", "Examples", "Stored", "On disk"],
            (
                [
                    _id_in_words(each, plan),
                    each.dataset,
                    describe(each.condition, axes),
                    f"{each.data.train:,}" if each.data else "",
                    f"{each.members - len(each.lacking(inventory))} of {each.members}",
                    size(each.members * each.disk),
                ]
                for each in ensembles.values()
            ),
            text_columns=3,
        )
        say(f"Where they apply: {shared(conditions)}\n")
    total = sum(len(each.lacking(inventory)) * each.disk for each in plan.ensembles)
    say(plan.overview(inventory))
    say(f"They will add about {size(total)}, apart from the data's spectra and thumbnails.")
