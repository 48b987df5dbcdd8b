"""Brings MLflow up to date: an experiment for each sweep, and a run for each condition."""

import contextlib
import warnings
from collections.abc import Collection, Iterator, Mapping

from filelock import FileLock
from mlflow.entities import Experiment

from pcbias._mlflow import database
from pcbias._mlflow.attachments import Attachments, show_findings
from pcbias._mlflow.backend import Backend, Warn
from pcbias._mlflow.experiments import experiment_for, is_active
from pcbias._mlflow.run_contents import RunContent, reported_contents
from pcbias._mlflow.runs import RunWriter, Written
from pcbias._store.store import Store
from pcbias.analysis._tables.study import Study, find_studies

_SHOWN = "pcbias.shown"  # An experiment's tag: the stamp of the sweep that its runs show.


def sync(
    store: Store,
    studies: list[Study] | None = None,
    warn: Warn = warnings.warn,
    stamps: Mapping[str, str] | None = None,
    anyway: Collection[str] = (),
) -> dict[str, Experiment]:
    """Write the runs, from the report's tables and figures. Returns each sweep's experiment.

    With the report's `stamps`, a sweep that MLflow shows already is skipped, unless it is wanted
    `anyway`.
    """
    with _writer(store, warn) as writer:
        studies, running = studies or find_studies(store), store.running.runs()
        experiments, stamps = _experiments(writer, store, studies), stamps or {}
        shown = {
            s for s in stamps if s in experiments and experiments[s].tags.get(_SHOWN) == stamps[s]
        }
        studies = [study for study in studies if study.sweep in anyway or study.sweep not in shown]
        # A running sweep's follower has newer numbers than the report.
        followed = {id for each in running if each.tracked for id in each.conditions}
        contents = reported_contents(store, studies, running)
        written = _write(writer, experiments, [c for c in contents if c.condition not in followed])
        attachments = Attachments(writer.writes, writer.backend, store)
        for each in written:
            attachments.describe(each.experiment, each.run, each.content)
        writer.writes.commit()
        for each in written:  # Files go last, since they may need credentials of their own.
            writer.inherit(each)
        for each in written:
            attachments.attach_figures(each.experiment, each.run, each.content)
        writer.writes.commit()
        for sweep in {study.sweep for study in studies} if not running else ():
            _mark(writer, experiments[sweep], stamps.get(sweep, ""))
        return experiments


def sync_live(
    store: Store,
    studies: list[Study],
    contents: list[RunContent],
    with_numbers: Collection[str],
    warn: Warn,
) -> None:
    """Write some runs of a running sweep. Conditions not in `with_numbers` get only a status."""
    sweeps = {content.study.sweep for content in contents}
    with _writer(store, warn, check=False) as writer:
        writer.backend.unmark()
        experiments = _experiments(writer, store, [s for s in studies if s.sweep in sweeps])
        for experiment in experiments.values():
            _mark(writer, experiment, "")
        written = _write(writer, experiments, contents, with_numbers)
        for each in written:  # The last report's findings no longer describe these runs.
            show_findings(writer.writes, each.run, "")
        writer.writes.commit()
        for each in written:
            writer.inherit(each)


def prepare(store: Store, warn: Warn) -> None:
    """Create, migrate or repair the store's own database."""
    with _writer(store, warn) as writer:
        writer.backend.unmark()


def _experiments(writer: RunWriter, store: Store, studies: list[Study]) -> dict[str, Experiment]:
    sweeps = {study.sweep: [s for s in studies if s.sweep == study.sweep] for study in studies}
    return {s: experiment_for(writer.client, writer.backend, store, sweeps[s]) for s in sweeps}


def _mark(writer: RunWriter, experiment: Experiment, stamp: str) -> None:
    if is_active(experiment) and experiment.tags.get(_SHOWN, "") != stamp:
        writer.client.set_experiment_tag(experiment.experiment_id, _SHOWN, stamp)


def _write(
    writer: RunWriter,
    experiments: Mapping[str, Experiment],
    contents: list[RunContent],
    with_numbers: Collection[str] | None = None,
) -> list[Written]:
    written: list[Written] = []
    for sweep, experiment in experiments.items():
        runs = [content for content in contents if content.study.sweep == sweep]
        written += writer.write(experiment, runs, with_numbers)
    return written


@contextlib.contextmanager
def _writer(store: Store, warn: Warn, check: bool = True) -> Iterator[RunWriter]:
    """`check` reads the whole of the store's own database, to see that it is intact."""
    backend = Backend.of(store)
    with backend.explained():
        backend.folder.mkdir(parents=True, exist_ok=True)
        # Processes that open a fresh database together crash in its migrations.
        with FileLock(backend.folder / ".lock"):
            database.restore(store, backend)
            if backend.own and (check or not backend.database.exists()):
                database.make_usable(backend, warn)
            with contextlib.closing(RunWriter(backend)) as writer:
                yield writer
