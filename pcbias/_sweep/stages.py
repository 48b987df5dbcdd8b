"""A run, in five stages: plan, prepare, train, commit, analyse.

`Sweep.run` and `pcbias run` both call `run_stages`. `_run` does the first four, and knows nothing
of the fifth.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pcbias._base import cpus
from pcbias._base.errors import Error, InputError, first_line
from pcbias._base.interruption import terminable
from pcbias._conditions.grid import Changes
from pcbias._conditions.user_code.excerpt import source_text
from pcbias._mlflow.live import LiveTracking
from pcbias._run.execution import Execution
from pcbias._run.head import Committed, committing
from pcbias._run.plan import Declaration, Plan, make_plan
from pcbias._run.prepare import prepare
from pcbias._run.progress import Display
from pcbias._run.ray.cluster import refuse_temporary_store
from pcbias._run.train import Executor
from pcbias._store.inventory import Inventory
from pcbias._store.runs import RunLog
from pcbias._store.store import Store
from pcbias._sweep.own_scores import only_twins, twins_of, with_own_scores
from pcbias._sweep.statistics import Statistics
from pcbias.analysis._claims.experiment import PAPERS, Experiment
from pcbias.analysis._report.folder import Read, Report, write_report
from pcbias.analysis._tables.study import Study, find_studies

Answer = Callable[[Read, list[Study]], object]


@dataclass(frozen=True, eq=False)
class Preset:
    """One preset of a sweep, or of each sweep of a suite, with the changes that a run makes."""

    name: str
    experiments: Mapping[Declaration, Experiment]
    changes: Changes
    command: Sequence[str] | None = None  # If pcbias's own command line asked for it.


@dataclass(frozen=True, eq=False)
class Outcome:
    plan: Plan
    store: Store
    inventory: Inventory
    reported: bool  # Whether the report was written.
    error: Error | None  # For the caller to raise, once it has shown the rest.


def run_stages(
    preset: Preset,
    location: str,
    how: Execution,
    display: Display,
    report: bool = True,
    answer: Answer = lambda *_: None,
) -> Outcome:
    """With `report` off, the report and MLflow are left as they are.

    `answer` gets this run's results as soon as they are known.
    """
    plan = plan_preset(preset)
    log = _log_of(preset, plan)

    def trained(plan: Plan, mlflow: LiveTracking) -> Committed:
        executor = Executor.of(plan, how)
        work = prepare(plan, _open_store(location, plan), display)
        work = executor.ready(work)
        if planned := [each.id for each in work.ensembles]:
            mlflow.start_early()
        statistics = Statistics(plan, work.store, in_detail=not how.inline)
        with work.store.logging(log, planned), committing(work, display, mlflow) as head:
            work = executor.train(work, head, statistics if report else lambda *_: None)
        return head.finish(work)

    with (
        terminable("Run the same sweep again to resume."),
        cpus.limited_threads(),
        contextlib.closing(LiveTracking(location, report, display.warn)) as mlflow,
    ):
        plan.announce(display.say, display.warn)
        if twins_of(plan):
            display.say("The conditions with no sampler come first, to give the rest scores.")
            with contextlib.closing(LiveTracking(location, False, display.warn)) as untracked:
                if (first := trained(only_twins(plan), untracked)).error:
                    raise first.error
            plan = with_own_scores(plan, first.store, first.inventory, display.warn)
        done = trained(plan, mlflow)
        error = done.error
        try:
            _assess(done, preset)
        except InputError as fault:  # The report is still worth writing.
            error = error or fault
        reported = report and _update_views(done, display, mlflow, answer)
        return Outcome(done.plan, done.store, done.inventory, reported, error)


def plan_preset(preset: Preset, fetch: bool = True) -> Plan:
    """The plan, once each sweep's experiment has checked that it can judge those ensembles."""
    plan, cautions = make_plan(preset.name, list(preset.experiments), preset.changes, fetch), []
    for sweep, own in plan.asked.items():
        asked = [(each.condition, each.members) for each in own.values()]
        cautions += preset.experiments[sweep].check(asked)
    return dataclasses.replace(plan, warnings=[*cautions, *plan.warnings])


def _log_of(preset: Preset, plan: Plan) -> RunLog:
    data = {id: each for each, id in plan.sources.items() if id in plan.datasets}
    own = [each for each in preset.experiments.values() if not each.built_in]
    return RunLog(plan.name, data, source_text([*plan.users_code, *own]), preset.command)


def _open_store(location: str, plan: Plan) -> Store:
    refuse_temporary_store(location)
    store = Store(location, create=True)
    # A user's sweep and one of the papers' would be reported as one if they shared a name.
    labels = {sweep.name: sweep.analysis for sweep in plan.asked if sweep.name in PAPERS}
    for row in store.sweeps() if labels else ():
        if labels.get(row["sweep"], row["analysis"]) != row["analysis"]:
            raise InputError(
                f"{store.location} holds another sweep named {row['sweep']}, which is a "
                "built-in experiment's name. Rename yours, or use another store."
            )
    return store


def _assess(done: Committed, preset: Preset) -> None:
    """Run users' experiments while their code is at hand, and keep the outputs in the store."""
    own = {sweep.name: sweep for sweep, each in preset.experiments.items() if not each.built_in}
    for study in find_studies(done.store) if own else ():
        if (sweep := own.get(study.sweep)) is None:
            continue
        if (ran := study.only(done.plan.asked[sweep])).conditions:
            from pcbias.analysis._report.user_experiments import assess_and_keep

            assess_and_keep(preset.experiments[sweep], ran, done.store, done.inventory)


def _update_views(done: Committed, display: Display, mlflow: LiveTracking, answer: Answer) -> bool:
    asked = {sweep.name: own for sweep, own in done.plan.asked.items()}

    def first(report: Report, read: Read) -> None:
        ran = (study.only(asked.get(study.sweep, ())) for study in report.studies)
        answer(read, [study for study in ran if study.conditions])
        display.say("\nUpdating the report and MLflow...")

    try:
        report = write_report(done.store, answer=first)
    except BrokenPipeError:
        raise
    except Exception as fault:  # The report is a view, so the sweep has still succeeded.
        display.warn(
            f"The report and MLflow weren't updated: {first_line(fault)}. The results are stored, "
            "and `pcbias report` tries again."
        )
        return False
    mlflow.finish(done.store, report, list(asked))
    return True
