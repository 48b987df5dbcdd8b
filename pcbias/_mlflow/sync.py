"""Brings MLflow up to date: an experiment for each sweep, and a run for each condition."""

import contextlib
import warnings
from collections.abc import Collection, Iterator

from filelock import FileLock
from mlflow.entities import Experiment

from pcbias._mlflow import database
from pcbias._mlflow.attachments import Attachments, show_findings
from pcbias._mlflow.backend import Backend, Warn
from pcbias._mlflow.experiments import experiment_for
from pcbias._mlflow.run_contents import RunContent, reported_contents
from pcbias._mlflow.runs import RunWriter, Written
from pcbias._store.store import Store
from pcbias.analysis._tables.study import Study, find_studies


def sync(
    store: Store, studies: list[Study] | None = None, warn: Warn = warnings.warn
) -> dict[str, Experiment]:
    """Write every run, from the report's tables and figures. Returns each sweep's experiment."""
    with _writer(store, warn) as writer:
        studies, running = studies or find_studies(store), store.running.runs()
        # A running sweep's follower has newer numbers than the report.
        followed = {id for each in running if each.tracked for id in each.conditions}
        contents = reported_contents(store, studies, running)
        wanted = [each for each in contents if each.condition not in followed]
        experiments, written = _write(writer, store, studies, wanted)
        attachments = Attachments(writer.client, writer.backend, store)
        for each in written:
            attachments.describe(each.experiment, each.run, each.content)
        for each in written:  # Files go last, since they may need credentials of their own.
            writer.inherit(each)
            attachments.attach_figures(each.run, each.content)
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
        own = [study for study in studies if study.sweep in sweeps]
        _, written = _write(writer, store, own, contents, with_numbers)
        for each in written:  # The last report's findings no longer describe these runs.
            show_findings(writer.client, each.run, "")
        for each in written:
            writer.inherit(each)


def prepare(store: Store, warn: Warn) -> None:
    """Create, migrate or repair the store's own database."""
    with _writer(store, warn) as writer:
        writer.backend.unmark()


def _write(
    writer: RunWriter,
    store: Store,
    studies: list[Study],
    contents: list[RunContent],
    with_numbers: Collection[str] | None = None,
) -> tuple[dict[str, Experiment], list[Written]]:
    experiments, written = {}, list[Written]()
    for sweep in dict.fromkeys(study.sweep for study in studies):
        own = [study for study in studies if study.sweep == sweep]
        experiments[sweep] = experiment_for(writer.client, writer.backend, store, own)
        runs = [content for content in contents if content.study.sweep == sweep]
        written += writer.write(experiments[sweep], runs, with_numbers)
    return experiments, written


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
            yield RunWriter(backend)
