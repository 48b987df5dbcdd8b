"""Writes an experiment per sweep and a run per condition, changing only what is out of date."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from pcbias._base.errors import Error, first_line
from pcbias._store import activity
from pcbias._store.store import Store
from pcbias._tracking.artifacts import FIGURES_TAG, Artifacts
from pcbias._tracking.backend import Backend
from pcbias._tracking.database import make_usable
from pcbias._tracking.experiments import experiment_for
from pcbias._tracking.runs import TABLES, RunView, views
from pcbias.analysis._read.study import Study, find_studies
from pcbias.analysis._report.folder import read_table

_CONDITION, _NUMBERS, _PROGRESS = "pcbias.condition", "pcbias.numbers", "progress"
_ENDED = "FINISHED", "FAILED", "KILLED"
_FEW = 8  # Runs that are quicker to look up one by one.


def sync(store: Store, studies: list[Study] | None = None) -> dict[str, str]:
    """Bring MLflow up to date with the report. Returns each sweep's experiment id."""
    studies, running = studies or find_studies(store), activity.under_way(store.files)
    # A sweep that tracks itself has newer numbers than the report.
    followed = {id for each in running if each.tracked for id in each.conditions}
    found = views(studies, {name: read_table(store, name) for name in TABLES}, running)
    wanted = _by_sweep(view for view in found if view.condition not in followed)
    with _writer(store) as writer:
        artifacts, ids = Artifacts(writer.client, writer.backend, store), {}
        for sweep in dict.fromkeys(study.sweep for study in studies):
            experiment = writer.experiment(sweep, studies)
            for run, view in writer.write(experiment, wanted[sweep]):
                artifacts.attach(experiment, run, view)
            ids[sweep] = experiment.experiment_id
        return ids


def write_live(
    store: Store, studies: list[Study], wanted: Iterable[RunView], with_numbers: Collection[str]
) -> None:
    """Some runs alone. Those that aren't `with_numbers` get only their status and progress."""
    with _writer(store, check=not studies) as writer:
        writer.backend.unmark()
        for sweep, own in _by_sweep(wanted).items():
            list(writer.write(writer.experiment(sweep, studies), own, with_numbers))


def _by_sweep(wanted: Iterable[RunView]) -> dict[str, list[RunView]]:
    found = defaultdict(list)
    for view in wanted:
        found[view.study.sweep].append(view)
    return found


@contextlib.contextmanager
def _writer(store: Store, check: bool = True) -> Iterator["_Writer"]:
    """`check` reads the whole of the store's own database, to see that it is sound."""
    backend = Backend.of(store)
    try:
        backend.folder.mkdir(parents=True, exist_ok=True)
        # Processes that open a fresh database together crash in its migrations.
        with FileLock(backend.folder / ".lock"):
            if backend.own and (check or not backend.database.exists()):
                make_usable(backend)
            yield _Writer(store, backend)
    except (MlflowException, SQLAlchemyError, OSError, ImportError) as error:
        remedy = f"make room or delete {backend.folder}," if backend.own else "check that address"
        raise Error(
            f"MLflow at {backend.name} wasn't updated: {first_line(error)}. The results are "
            f"stored. To catch up, {remedy} and run `pcbias ui`."
        ) from error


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
    ) -> Iterator[tuple[Run, RunView]]:
        existing = self._existing(experiment, wanted)
        for view in wanted:
            run = existing.get(view.condition)
            has_numbers = with_numbers is None or view.condition in with_numbers
            if run is None or (has_numbers and run.data.tags.get(_NUMBERS) != view.stamp):
                run = self._blank_run(experiment, view, run)
                self._log_numbers(run, view)
            self._log_state(run, view)
            yield run, view

    def _existing(self, experiment: Experiment, wanted: list[RunView]) -> dict[str, Run]:
        filters = [f"tags.`{_CONDITION}` = '{view.condition}'" for view in wanted]
        found: dict[str, Run] = {}
        for each in filters if len(filters) <= _FEW else [""]:
            for run in self._runs(experiment, each):
                id = run.data.tags.get(_CONDITION)
                if id and found.setdefault(id, run) is not run:  # A request was sent twice.
                    self.client.delete_run(run.info.run_id)
        return found

    def _runs(self, experiment: Experiment, where: str) -> list[Run]:
        runs: list[Run] = []
        token = None
        while True:
            page = self.client.search_runs([experiment.experiment_id], where, page_token=token)
            runs += page
            if not (token := page.token):
                return runs

    def _blank_run(self, experiment: Experiment, view: RunView, old: Run | None) -> Run:
        """A run with no metrics. MLflow can't replace one: logging it again adds a second point."""
        tags, started = {_CONDITION: view.condition}, old.info.start_time if old else None
        if old and self.backend.is_server and old.data.metrics:  # Its API can't delete them.
            tags |= {k: v for k, v in old.data.tags.items() if k not in (_NUMBERS, FIGURES_TAG)}
            tags.pop("mlflow.runName", None)
            self.client.delete_run(old.info.run_id)
        elif old:
            if old.data.metrics:
                self._delete_metrics(old)
            return old
        return self.client.create_run(experiment.experiment_id, started, tags, view.name)

    @functools.cached_property
    def _database(self) -> sqlalchemy.Engine:
        return sqlalchemy.create_engine(self.backend.uri, poolclass=sqlalchemy.NullPool)

    def _delete_metrics(self, run: Run) -> None:
        self.client.set_tag(run.info.run_id, _NUMBERS, "")
        with self._database.begin() as connection:
            for table in ("metrics", "latest_metrics"):
                statement = sqlalchemy.text(f"DELETE FROM {table} WHERE run_uuid = :run")
                connection.execute(statement, {"run": run.info.run_id})

    def _log_numbers(self, run: Run, view: RunView) -> None:
        id, time = run.info.run_id, run.info.start_time
        # A run that has just started has nothing worth replacing it for later.
        trained = view.status in _ENDED or any(value for _, value, _ in view.metrics)
        metrics = [Metric(key, value, time, step) for key, value, step in view.metrics if trained]
        self.client.log_batch(id, metrics, [Param(*item) for item in view.params.items()])
        if trained:  # The stamp goes last, so that a sync that is cut short is done again.
            self.client.log_batch(id, tags=[RunTag(_NUMBERS, view.stamp)])

    def _log_state(self, run: Run, view: RunView) -> None:
        id, info = run.info.run_id, run.info
        if run.data.tags.get(_PROGRESS) != view.progress:
            self.client.set_tag(id, _PROGRESS, view.progress)
        if info.run_name != view.name:  # The grid has gained an axis.
            self.client.update_run(id, name=view.name)
        if info.status != view.status and view.status in _ENDED:
            self.client.set_terminated(id, view.status)
        elif info.status != view.status:
            self.client.update_run(id, view.status)
