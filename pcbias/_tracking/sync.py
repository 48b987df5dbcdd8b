"""Writes an experiment per sweep and a run per condition, changing only what is out of date."""

import functools
import hashlib
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from pcbias._base.errors import Error, first_line
from pcbias._store.store import Store
from pcbias._tracking.backend import Backend
from pcbias._tracking.database import make_usable
from pcbias._tracking.runs import FIGURES, RunView, views
from pcbias.analysis._read.study import Study, find_studies

_CONDITION, _NUMBERS, _FIGURES = "pcbias.condition", "pcbias.numbers", "pcbias.figures"
_PORTABLE = "mlflow-artifacts:/"  # Resolved by the server, so it survives a move of the store.


def sync(store: Store, studies: list[Study] | None = None) -> dict[str, str]:
    """Bring MLflow up to date with the report. Returns each sweep's experiment id."""
    backend = Backend.of(store)
    try:
        backend.folder.mkdir(parents=True, exist_ok=True)
        # Processes that open a fresh database together crash in its migrations.
        with FileLock(backend.folder / ".lock"):
            if backend.own:
                make_usable(backend)
            writer = _Writer(store, backend)
            sweeps = itertools.groupby(
                views(store, studies or find_studies(store)), lambda view: view.sweep
            )
            return {sweep: writer.write(sweep, list(runs)) for sweep, runs in sweeps}
    except (MlflowException, SQLAlchemyError, OSError, ImportError) as error:
        remedy = f"make room or delete {backend.folder}," if backend.own else "check that address"
        raise Error(
            f"MLflow at {backend.name} wasn't updated: {first_line(error)}. The results are "
            f"stored. To catch up, {remedy} and run `pcbias ui`."
        ) from error


class _Writer:
    def __init__(self, store: Store, backend: Backend) -> None:
        self._store, self._backend = store, backend
        self._client = MlflowClient(backend.uri)

    def write(self, sweep: str, wanted: list[RunView]) -> str:
        experiment = self._experiment(sweep)
        existing = {run.data.tags.get(_CONDITION): run for run in self._runs(experiment)}
        for view in wanted:
            run = existing.get(view.condition)
            if run is None or run.data.tags.get(_NUMBERS) != view.stamp:
                run = self._blank_run(experiment, view, run)
                self._log_numbers(run, view)
            elif run.info.run_name != view.name:  # The grid has gained an axis.
                self._client.update_run(run.info.run_id, name=view.name)
            self._log_figures(run, view)
        return experiment.experiment_id

    def _experiment(self, name: str) -> Experiment:
        experiment = self._client.get_experiment_by_name(name)
        if experiment is None:
            location = None if self._backend.is_server else _PORTABLE + name
            kind = {"mlflow.experimentKind": "custom_model_development"}
            return self._client.get_experiment(self._client.create_experiment(name, location, kind))
        if experiment.lifecycle_stage != "active":  # A deleted experiment still holds its name.
            self._client.restore_experiment(experiment.experiment_id)
        return experiment

    def _runs(self, experiment: Experiment) -> Iterator[Run]:
        token = None
        while True:
            page = self._client.search_runs([experiment.experiment_id], page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _blank_run(self, experiment: Experiment, view: RunView, old: Run | None) -> Run:
        """A run with no metrics. MLflow can't replace one: logging it again adds a second point."""
        tags = {_CONDITION: view.condition}
        if old and self._backend.is_server and old.data.metrics:  # Its API can't delete them.
            tags |= {k: v for k, v in old.data.tags.items() if k not in (_NUMBERS, _FIGURES)}
            tags.pop("mlflow.runName", None)
            self._client.delete_run(old.info.run_id)
        elif old:
            if old.data.metrics:
                self._delete_metrics(old)
            self._client.update_run(old.info.run_id, name=view.name)
            return old
        return self._client.create_run(experiment.experiment_id, tags=tags, run_name=view.name)

    @functools.cached_property
    def _database(self) -> sqlalchemy.Engine:
        return sqlalchemy.create_engine(self._backend.uri, poolclass=sqlalchemy.NullPool)

    def _delete_metrics(self, run: Run) -> None:
        self._client.set_tag(run.info.run_id, _NUMBERS, "")
        with self._database.begin() as connection:
            for table in ("metrics", "latest_metrics"):
                statement = sqlalchemy.text(f"DELETE FROM {table} WHERE run_uuid = :run")
                connection.execute(statement, {"run": run.info.run_id})

    def _log_numbers(self, run: Run, view: RunView) -> None:
        id, time = run.info.run_id, run.info.start_time
        metrics = [Metric(key, value, time, step) for key, value, step in view.metrics]
        self._client.log_batch(id, metrics, [Param(*item) for item in view.params.items()])
        # It ends when it starts, because any duration would be this sync's and not training's.
        self._client.set_terminated(id, view.status, time)
        # The stamp goes last, so that a sync that is cut short is done again.
        self._client.log_batch(id, tags=[RunTag(_NUMBERS, view.stamp)])

    def _log_figures(self, run: Run, view: RunView) -> None:
        figures = {name: self._store.report.read(path) for name, path in view.figures.items()}
        stamp = hashlib.sha256(b"".join(figures.values())).hexdigest()[:16]
        uri = run.info.artifact_uri
        here = not self._backend.is_server and uri.startswith(_PORTABLE)
        folder = self._backend.artifacts / uri.removeprefix(_PORTABLE)
        if run.data.tags.get(_FIGURES) == stamp and (not here or _holds(folder, figures)):
            return
        if here:
            for name in FIGURES:  # One that is no longer drawn would show an older ensemble.
                (folder / name).unlink(missing_ok=True)
            _write(folder, figures)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                _write(Path(scratch), figures)
                self._client.log_artifacts(run.info.run_id, scratch)
        self._client.set_tag(run.info.run_id, _FIGURES, stamp)


def _holds(folder: Path, files: dict[str, bytes]) -> bool:
    paths = {folder / name: content for name, content in files.items()}
    return all(path.is_file() and path.read_bytes() == content for path, content in paths.items())


def _write(folder: Path, files: dict[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
