"""`pcbias run`: train what a sweep lacks, then report."""

from argparse import Namespace

from pcbias._base.defaults import preset_or_default
from pcbias._base.terminal import say, warn
from pcbias._base.words import size
from pcbias._cli import data_options, display, report, sweep_files
from pcbias._cli.status import name_troubles
from pcbias._conditions.naming import describe, shared, varying
from pcbias._run.plan import Plan
from pcbias._run.progress import Display, meter_for_here
from pcbias._run.run import Execution, check_machine, run
from pcbias._store.ledger import Inventory
from pcbias._store.store import Store
from pcbias._sweep import Sweep, plan_of


def command(options: Namespace) -> int:
    sweep = options.sweep if isinstance(options.sweep, Sweep) else sweep_files.find(options.sweep)
    settings = sweep_files.overrides(options.set, options.dataset)
    plan = plan_of(
        sweep,
        preset_or_default(options.preset),
        settings,
        data_options.given(options),
        fetch=not options.dry_run,
    )
    if options.dry_run:
        _list(plan, Store(options.store).survey() if Store.exists(options.store) else Inventory())
        check_machine(plan, options.inline)
        return 0

    how = Execution(
        options.inline, options.checkpoint_every, options.patience, neighbours=options.neighbours
    )
    outcome = run(plan, options.store, how, Display(say, warn, meter_for_here()))
    names = {ensemble.id: plan.describe(ensemble) for ensemble in plan.ensembles}
    if outcome.studies is not None:
        report.show_results(outcome.store, [study.only(names) for study in outcome.studies])
    name_troubles(outcome.inventory, names)
    if outcome.studies is not None:
        report.show_location(outcome.store)
    if outcome.error:
        raise outcome.error
    return 0


def _list(plan: Plan, inventory: Inventory) -> None:
    plan.announce(say, warn)
    for sweep, ensembles in plan.asked.items():
        conditions = [ensemble.condition for ensemble in ensembles.values()]
        axes = varying(conditions)
        say(f"Sweep {sweep.name}")
        display.table(
            ["Condition", "Data", "Settings", "Examples", "Stored", "On disk"],
            (
                [
                    "(not downloaded)" if each.data and each.data_id not in plan.datasets else id,
                    each.dataset,
                    describe(each.condition, axes),
                    f"{each.data.train:,}" if each.data else "",
                    f"{each.members - len(each.lacking(inventory))} of {each.members}",
                    size(each.members * each.disk),
                ]
                for id, each in ensembles.items()
            ),
            text_columns=3,
        )
        say(f"Where they apply: {shared(conditions)}\n")
    total = sum(len(each.lacking(inventory)) * each.disk for each in plan.ensembles)
    say(plan.overview(inventory))
    say(f"They will add about {size(total)}, apart from the data's spectra and thumbnails.")
