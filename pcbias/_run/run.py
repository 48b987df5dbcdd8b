"""A run from its plan to its report. `Sweep.run` and `pcbias run` both call this."""

import contextlib
import functools
import time
from dataclasses import dataclass

from pcbias._base import cpus
from pcbias._base.background import in_background
from pcbias._base.errors import Error, InputError, first_line
from pcbias._base.termination import terminable
from pcbias._base.version import code_hash
from pcbias._base.words import clock, count
from pcbias._mlflow.live import LiveTracking
from pcbias._run import checks
from pcbias._run.datasets import score_examples
from pcbias._run.heartbeat import heartbeat
from pcbias._run.plan import Plan
from pcbias._run.progress import Display
from pcbias._run.ray import cluster
from pcbias._run.register import register, register_data
from pcbias._run.writer import ResultWriter
from pcbias._store.ledger import Inventory
from pcbias._store.store import Store
from pcbias.analysis._report.folder import write_report
from pcbias.analysis._tables.study import Study, find_studies


@dataclass(frozen=True)
class Execution:
    inline: bool
    checkpoint_every: float  # Seconds, as is the next.
    patience: float
    report: bool = True
    neighbours: bool = True


@dataclass(frozen=True)
class Outcome:
    store: Store
    inventory: Inventory
    studies: list[Study] | None  # Those of the report that this run is part of, if there is one.
    error: Error | None  # What the caller should raise, once it has shown the rest.


def run(plan: Plan, location: str, how: Execution, display: Display) -> Outcome:
    with (
        terminable("Run the same sweep again to resume."),
        cpus.limited_threads(),
        contextlib.closing(LiveTracking(location, how.report, display.warn)) as live,
    ):
        return _run(plan, location, how, display, live)


def check_machine(plan: Plan, inline: bool) -> str | None:
    """The address of the cluster that would train it. With none, it must fit this machine."""
    address = None if inline else cluster.cluster_address()
    if address is None:
        checks.fit_this_machine(plan.ensembles, cluster.may_have_gpu())
    return address


def _run(
    plan: Plan, location: str, how: Execution, display: Display, live: LiveTracking
) -> Outcome:
    plan.announce(display.say, display.warn)
    address = check_machine(plan, how.inline)
    cluster.check_lasting(location)
    store = Store(location, create=True)
    display.say(f"Store: {store.files.where()}")
    inventory = store.survey(repair=True, within={each.id for each in plan.ensembles})
    for fault in inventory.losses:
        display.warn(fault.in_words(store.files.where()))
    display.say(f"{plan.overview(inventory)} Code: {code_hash()}.")
    for dataset in plan.datasets.values() if plan.lacking(inventory) else ():
        dataset.complete(display.say)
    if new := [each.name for id, each in plan.datasets.items() if not store.has("examples", id)]:
        display.say(f"Finding the PCs of {', '.join(new)}...")
    if new and plan.lacking(inventory) and not how.inline:
        with in_background(functools.partial(cluster.load_ray, address)) as loading:
            register_data(plan, store)
            loading.result()
    register(plan, store, inventory, display)

    error = None
    if plan.lacking(inventory):
        writer = _train(plan, inventory, store, address, how, display, live)
        inventory = store.survey()
        error = _unfinished(plan.lacking(inventory), writer)
    else:
        _score(plan, store, how)
    store.ledger.align({table for each in plan.ensembles for table in each.tables})
    try:
        _assess(plan, store, inventory)
    except InputError as fault:  # The report is still worth writing.
        error = error or fault
    if not how.report:
        return Outcome(store, inventory, None, error)

    display.say("Updating the report and MLflow...")
    try:
        report = write_report(store)
    except Exception as fault:  # The report is a view, so the sweep has still succeeded.
        display.warn(
            f"The report and MLflow weren't updated: {first_line(fault)}. The results are stored, "
            "and `pcbias report` tries again."
        )
        return Outcome(store, inventory, None, error)
    live.finish(store, report)
    ran = {(sweep.name, each.data_id) for sweep, own in plan.asked.items() for each in own.values()}
    return Outcome(
        store, inventory, [s for s in report.studies if (s.sweep, s.data_id) in ran], error
    )


def _train(
    plan: Plan,
    inventory: Inventory,
    store: Store,
    address: str | None,
    how: Execution,
    display: Display,
    live: LiveTracking,
) -> ResultWriter:
    members = plan.lacking(inventory)
    seconds = sum(len(each.lacking(inventory)) * each.cost.seconds for each in plan.ensembles)
    meter, started = display.meter(seconds, members), time.monotonic()
    writer = ResultWriter(store, meter, display.warn)
    score = functools.partial(_score, plan, store, how)
    with meter.shown(), writer.watch.kept(), heartbeat(plan, inventory, store, writer, live):
        if how.inline:
            from pcbias._run import inline

            inline.train(plan, inventory, store, writer, how.checkpoint_every)
            score()
        else:
            meter.stage(f"Joining Ray at {address}" if address else "Starting Ray")
            with cluster.connected(address, writer.warn):
                from pcbias._run.ray import executor

                limits = how.checkpoint_every, how.patience
                executor.train(plan, inventory, store, writer, bool(address), *limits, score)
    display.say(f"Ran {count(members, 'member')} in {clock(time.monotonic() - started)}.")
    return writer


def _score(plan: Plan, store: Store, how: Execution) -> None:
    for preparer, _ in plan.by_dataset(store):
        if preparer:
            score_examples(store, preparer, how.neighbours)


def _unfinished(lacking: int, writer: ResultWriter) -> Error | None:
    if not lacking:
        return None
    reason = f" The first failure: {writer.first_failure}." if writer.first_failure else ""
    members = f"{count(lacking, 'member')} {'is' if lacking == 1 else 'are'}"
    error = Error(f"{members} not stored, and the next run will try again.{reason}")
    error.__cause__ = writer.cause
    return error


def _assess(plan: Plan, store: Store, inventory: Inventory) -> None:
    """Run users' experiments while their code is at hand, and keep the outputs in the store."""
    own = {sweep.name: sweep for sweep in plan.asked if not sweep.experiment.built_in}
    for study in find_studies(store) if own else ():
        if (sweep := own.get(study.sweep)) and (ran := study.only(plan.asked[sweep])).conditions:
            from pcbias.analysis._report.kept import assess_and_keep

            assess_and_keep(sweep.experiment, ran, store, inventory)
