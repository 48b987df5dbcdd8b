"""Writes an experiment per sweep and a run per condition, changing only what is out of date."""

import contextlib
import functools
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag, ViewType

from pcbias._mlflow import backup, successors
from pcbias._mlflow.artifacts import Artifacts
from pcbias._mlflow.backend import Backend, Warn
from pcbias._mlflow.database import make_usable
from pcbias._mlflow.experiments import every_page, experiment_for, is_active
from pcbias._mlflow.notes import show_findings
from pcbias._mlflow.runs import NUMBERS_TAG, TABLES, RunView, views
from pcbias._store import activity
from pcbias._store.store import Store
from pcbias.analysis._report.folder import read_table
from pcbias.analysis._tables.study import Study, find_studies

_CONDITION, _PROGRESS = "pcbias.condition", "progress"
_NAME = "pcbias.name"  # The name that pcbias gave a run. Any other is its user's.
_ENDED = "FINISHED", "FAILED", "KILLED"
_FEW = 8  # Runs that are quicker to look up one by one.


class _Written(NamedTuple):
    experiment: Experiment
    run: Run
    view: RunView
    earlier: list[Run]  # The runs that its condition had, oldest first.


def sync(
    store: Store, studies: list[Study] | None = None, warn: Warn = warnings.warn
) -> dict[str, Experiment]:
    """Bring MLflow up to the report. Returns each sweep's experiment."""
    with _writer(store, warn) as writer:
        studies, running = studies or find_studies(store), activity.under_way(store.files)
        # A sweep that tracks itself has newer numbers than the report.
        followed = {id for each in running if each.tracked for id in each.conditions}
        found = views(studies, {name: read_table(store, name) for name in TABLES}, running)
        wanted = _by_sweep(view for view in found if view.condition not in followed)
        artifacts, experiments = Artifacts(writer.client, writer.backend, store), {}
        written: list[_Written] = []
        for sweep in dict.fromkeys(study.sweep for study in studies):
            experiments[sweep] = writer.experiment(sweep, studies)
            written += writer.write(experiments[sweep], wanted[sweep])
        for each in written:
            artifacts.describe(each.experiment, each.run, each.view)
        for each in written:  # Files go last, since they may need credentials of their own.
            successors.inherit(writer.client, each.run, each.earlier)
            artifacts.attach_figures(each.run, each.view)
        return experiments


def write_live(
    store: Store,
    studies: list[Study],
    wanted: Iterable[RunView],
    with_numbers: Collection[str],
    warn: Warn,
) -> None:
    """Some runs alone. Those that aren't `with_numbers` get only their status and progress."""
    with _writer(store, warn, check=not studies) as writer:
        writer.backend.unmark()
        written: list[_Written] = []
        for sweep, own in _by_sweep(wanted).items():
            written += writer.write(writer.experiment(sweep, studies), own, with_numbers)
        for each in written:  # The findings are of the last report, until the sweep has ended.
            show_findings(writer.client, each.run, "")
        for each in written:
            successors.inherit(writer.client, each.run, each.earlier)


def _by_sweep(wanted: Iterable[RunView]) -> dict[str, list[RunView]]:
    found = defaultdict(list)
    for view in wanted:
        found[view.study.sweep].append(view)
    return found


@contextlib.contextmanager
def _writer(store: Store, warn: Warn, check: bool = True) -> Iterator["_Writer"]:
    """`check` reads the whole of the store's own database, to see that it is sound."""
    backend = Backend.of(store)
    with backend.explained():
        backend.folder.mkdir(parents=True, exist_ok=True)
        # Processes that open a fresh database together crash in its migrations.
        with FileLock(backend.folder / ".lock"):
            backup.restore(store.files, backend)
            if backend.own and (check or not backend.database.exists()):
                make_usable(backend, warn)
            yield _Writer(store, backend)


class _Writer:
    def __init__(self, store: Store, backend: Backend) -> None:
        self._store, self.backend = store, backend
        self.client = MlflowClient(backend.uri)

    def experiment(self, sweep: str, studies: list[Study]) -> Experiment:
        own = [study for study in studies if study.sweep == sweep]
        return experiment_for(self.client, self.backend, self._store, own)

    def write(
        self,
        experiment: Experiment,
        wanted: list[RunView],
        with_numbers: Collection[str] | None = None,
    ) -> Iterator[_Written]:
        """What a user has deleted stays so."""
        if not is_active(experiment):
            return
        existing = self._existing(experiment, wanted)
        for view in wanted:
            if not (earlier := existing[view.condition]):
                tags = {_CONDITION: view.condition, _NAME: view.name}
                earlier = [self.client.create_run(experiment.experiment_id, None, tags, view.name)]
            run = earlier[-1]
            if not (is_active(run.info) or successors.is_replaced(run)):
                continue
            if successors.is_replaced(run):  # That was cut short.
                run = successors.replace(self.client, run)
            has_numbers = with_numbers is None or view.condition in with_numbers
            changed = [k for k, v in view.params.items() if run.data.params.get(k, v) != v]
            if has_numbers and (changed or run.data.tags.get(NUMBERS_TAG) != view.stamp):
                run = self._cleared(run, changed)
                self._log_numbers(run, view)
            self._log_state(run, view)
            yield _Written(experiment, run, view, earlier)

    def _existing(self, experiment: Experiment, wanted: list[RunView]) -> dict[str, list[Run]]:
        """Each condition's runs, deleted ones too. The last is the one that is kept up to date."""
        filters = [f"tags.`{_CONDITION}` = '{view.condition}'" for view in wanted]
        search = functools.partial(self.client.search_runs, [experiment.experiment_id])
        found = defaultdict(list)
        for each in filters if len(filters) <= _FEW else [""]:
            for run in every_page(functools.partial(search, each, ViewType.ALL)):
                if id := run.data.tags.get(_CONDITION):
                    found[id].append(run)
        for runs in found.values():
            runs.sort(key=_recency)
            for run in runs[:-1]:
                if is_active(run.info) and _NAME in run.data.tags and not run.data.params:
                    self.client.delete_run(run.info.run_id)  # A request was sent twice.
        return found

    @functools.cached_property
    def _database(self) -> sqlalchemy.Engine:
        return sqlalchemy.create_engine(self.backend.uri, poolclass=sqlalchemy.NullPool)

    def _cleared(self, run: Run, params: list[str]) -> Run:
        """A run without our metrics or these parameters. MLflow's client can replace neither."""
        id, start = run.info.run_id, run.info.start_time  # Every metric of ours has that timestamp.
        if not (params or any(each.timestamp == start for each in run.data.to_proto().metrics)):
            return run
        if self.backend.is_server:
            return successors.replace(self.client, run)
        self.client.set_tag(id, NUMBERS_TAG, "")
        rows = [("metrics", "timestamp", start), ("latest_metrics", "timestamp", start)]
        with self._database.begin() as connection:
            for table, column, value in [*rows, *(("params", "key", key) for key in params)]:
                where = sqlalchemy.column("run_uuid") == id, sqlalchemy.column(column) == value
                connection.execute(sqlalchemy.table(table).delete().where(*where))
        return run

    def _log_numbers(self, run: Run, view: RunView) -> None:
        id, time = run.info.run_id, run.info.start_time
        # A run that has just started has nothing worth replacing it for later.
        trained = view.status in _ENDED or any(value for _, value, _ in view.metrics)
        metrics = [Metric(key, value, time, step) for key, value, step in view.metrics if trained]
        self.client.log_batch(id, metrics, [Param(*item) for item in view.params.items()])
        if trained:  # The stamp goes last, so that a sync that is cut short is done again.
            self.client.log_batch(id, tags=[RunTag(NUMBERS_TAG, view.stamp)])

    def _log_state(self, run: Run, view: RunView) -> None:
        id, info, tags = run.info.run_id, run.info, {_PROGRESS: view.progress}
        if _has_our_name(run, view):  # It changes when the grid gains an axis.
            tags |= {_NAME: view.name, "mlflow.runName": view.name}
        if changed := tags.items() - run.data.tags.items():
            self.client.log_batch(id, tags=[RunTag(*tag) for tag in changed])
        if info.status != view.status and view.status in _ENDED:
            self.client.set_terminated(id, view.status)
        elif info.status != view.status:
            self.client.update_run(id, view.status)


def _recency(run: Run) -> tuple[int, bool, float, int]:
    """Release 0.2.0 counted no generations, and a request that is sent twice makes an empty run."""
    members = run.data.metrics.get("members", -1)
    return successors.generation(run), is_active(run.info), members, len(run.data.params)


def _has_our_name(run: Run, view: RunView) -> bool:
    name = run.info.run_name
    if _NAME in run.data.tags:
        return name == run.data.tags[_NAME]
    # Release 0.2.0 kept no record of it. Its names were some settings, and then the data.
    settings = {f"{key}={value}" for key, value in view.params.items()} | {view.params["model"]}
    start, on, end = name.partition(f" on {view.study.label}")
    return name == view.name or (bool(on) and not end and {*start.split()} <= settings)
