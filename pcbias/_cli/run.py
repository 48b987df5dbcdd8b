"""`pcbias run`: train what a sweep lacks, then report."""

import time
from argparse import Namespace

from pcbias._base.errors import Error, InputError
from pcbias._base.version import code_hash
from pcbias._base.words import count
from pcbias._cli import display, sweep_files
from pcbias._cli.display import say, warn
from pcbias._cli.status import name_troubles
from pcbias._data import memory
from pcbias._run.plan import Plan
from pcbias._run.ray.cluster import cluster_address, connected, may_have_gpu
from pcbias._spec.settings import describe, shared, varying
from pcbias._store.ledger import Inventory
from pcbias._store.store import Store
from pcbias._sweep import Sweep


def command(options: Namespace) -> int:
    sweep = options.sweep if isinstance(options.sweep, Sweep) else sweep_files.find(options.sweep)
    overrides = sweep_files.overrides(options.set, options.dataset)
    data_options = sweep_files.data_options(options)
    plan = Plan(sweep, options.preset, overrides, data_options, fetch=not options.dry_run)
    for warning in plan.warnings:
        warn(warning)
    if options.dry_run:
        _list(plan, Store(options.store).survey() if Store.exists(options.store) else Inventory())
        return 0

    address = cluster_address()
    if address is None:
        _check_memory(plan)
        if not may_have_gpu() and any(cell.condition.precision == "tf32" for cell in plan.cells):
            raise InputError("precision=tf32 needs a GPU. On a CPU, use float32 or bfloat16.")
    store = Store(options.store, create=True)
    inventory = store.survey(repair=True)
    for path in inventory.damaged:
        warn(f"{store.files.where(path)} was damaged. The sweep that needs it recomputes it.")
    say(f"{_overview(plan, inventory)} Code: {code_hash()}.")
    plan.register(store, say)
    if any(cell.lacking(inventory) for cell in plan.cells):
        _train(plan, inventory, store, address, options)
        inventory = store.survey()

    _report(plan, store, inventory)
    if lacking := sum(len(cell.lacking(inventory)) for cell in plan.cells):
        raise Error(f"{lacking:,} members are not stored. The same command tries them again.")
    return 0


def _overview(plan: Plan, inventory: Inventory) -> str:
    asked = sum(cell.members for cell in plan.cells)
    left = sum(len(cell.lacking(inventory)) for cell in plan.cells)
    names = ", ".join(dict.fromkeys(cell.data.name for cell in plan.cells))
    conditions = count(len(plan.cells), "condition")
    members = f"{asked - left:,} stored, {left:,} to train"
    return f"{plan.name}: {conditions} on {names}. Members: {members}."


def _list(plan: Plan, inventory: Inventory) -> None:
    for sweep, cells in plan.asked.items():
        conditions = [cell.condition for cell in cells.values()]
        axes = varying(conditions)
        say(f"Sweep {sweep.name}")
        display.table(
            ["Condition", "Data", "Settings", "Examples", "Stored", "On disk"],
            (
                [
                    id if cell.data_id in plan.datasets else "(not downloaded)",
                    cell.data.name,
                    describe(cell.condition, axes),
                    f"{cell.data.train:,}",
                    f"{cell.members - len(cell.lacking(inventory))} of {cell.members}",
                    display.size(cell.members * cell.cost.disk(cell.measurements)),
                ]
                for id, cell in cells.items()
            ),
            text_columns=3,
        )
        say(f"Where they apply: {shared(conditions)}\n")
    total = sum(len(c.lacking(inventory)) * c.cost.disk(c.measurements) for c in plan.cells)
    say(_overview(plan, inventory))
    say(f"They will add about {display.size(total)}, apart from the data's spectra and thumbnails.")


def _check_memory(plan: Plan) -> None:
    limit = memory.limit()
    cell = max(plan.cells, key=lambda cell: cell.cost.memory)
    if cell.cost.memory > limit:
        raise InputError(
            f"One member of {plan.describe(cell)} needs {display.size(cell.cost.memory)}, and this "
            f"machine has {display.size(limit)}. Lower width, depth, batch_size or epochs."
        )


def _train(
    plan: Plan, inventory: Inventory, store: Store, address: str | None, options: Namespace
) -> None:
    blocks = plan.blocks(inventory)
    members = sum(len(block.members) for block in blocks)
    meter = display.Meter(sum(block.seconds for block in blocks), members)
    started = time.monotonic()
    with meter.shown():
        meter.stage(f"Joining Ray at {address}" if address else "Starting Ray")
        with connected(address, meter.warn):
            from pcbias._run.ray import executor as rounds

            limits = rounds.Limits(options.checkpoint_every, options.patience)
            rounds.train(plan, inventory, store, address is not None, limits, meter)
    elapsed = display.clock(time.monotonic() - started)
    say(f"Ran {members:,} members in {elapsed}.")


def _report(plan: Plan, store: Store, inventory: Inventory) -> None:
    from pcbias._cli import report
    from pcbias._tracking.backend import Backend
    from pcbias.analysis._report.folder import write_report

    say("Updating the report and MLflow...")
    (studies, _, stamp), backend = write_report(store), Backend.of(store)
    if not backend.shows(stamp):
        from pcbias._tracking.sync import sync  # MLflow takes seconds to import.

        try:
            sync(store, studies)
            backend.mark(stamp)
        except Error as error:  # MLflow is a view, so the sweep has still succeeded.
            warn(str(error))
    names = {cell.id: plan.describe(cell) for cell in plan.cells}
    ran = {(s.name, cell.data_id) for s, cells in plan.asked.items() for cell in cells.values()}
    report.show_results(store, [s for s in studies if (s.sweep, s.data_id) in ran], set(names))
    name_troubles(inventory, names)
    report.show_location(store)
