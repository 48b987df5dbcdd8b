"""The report's figures and findings in MLflow: a run's artifacts, and its description."""

import hashlib
import re
import tempfile
from pathlib import Path
from urllib.parse import quote

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from pcbias._mlflow.backend import PORTABLE, Backend
from pcbias._mlflow.notes import show_findings
from pcbias._mlflow.runs import RunView, grouped
from pcbias._store.store import Store
from pcbias.analysis._report.folder import figure_path, read_table
from pcbias.analysis._tables.study import Study

FIGURES_TAG = "pcbias.figures"  # A hash of the figures that pcbias gave a run, and their names.
_OWN_NAMES = "condition.png", "sweep.png"
_LONGEST_TEXT, _MOST_SHOWN = 3000, 9  # They leave room in a description for its user's text.


def our_files(run: Run) -> set[str]:
    """A run's other artifacts are its user's."""
    return {*_OWN_NAMES, *run.data.tags.get(FIGURES_TAG, "").split()[1:]}


class Artifacts:
    def __init__(self, client: MlflowClient, backend: Backend, store: Store) -> None:
        self._client, self._backend, self._report = client, backend, store.report
        self._drawn, self._findings, self._claims = (
            grouped(read_table(store, name), "sweep", "data_id")
            for name in ("figures", "findings", "claims")
        )
        self._descriptions: dict[str, str] = {}

    def describe(self, experiment: Experiment, run: Run, view: RunView) -> None:
        study = view.study
        if study.slug not in self._descriptions:
            self._descriptions[study.slug] = self._words(study) + self._shared(experiment, study)
        show_findings(self._client, run, self._descriptions[study.slug])

    def attach_figures(self, run: Run, view: RunView) -> None:
        figures, uri = self._read(self._own(view)), run.info.artifact_uri
        stamp = " ".join([hashlib.sha256(b"".join(figures.values())).hexdigest()[:16], *figures])
        folder = self._folder(uri)
        if run.data.tags.get(FIGURES_TAG) == stamp and (not folder or _holds(folder, figures)):
            return
        repository = self._repository(uri)
        # One that is no longer drawn would show an older ensemble.
        for file in repository.list_artifacts():
            if file.path in our_files(run) - figures.keys():
                repository.delete_artifacts(file.path)
        _upload(repository, figures)
        self._client.set_tag(run.info.run_id, FIGURES_TAG, stamp)

    def _folder(self, uri: str) -> Path | None:
        """Where those artifacts lie, if `pcbias ui` serves them."""
        here = not self._backend.is_server and uri.startswith(PORTABLE)
        return self._backend.artifacts / uri.removeprefix(PORTABLE) if here else None

    def _repository(self, uri: str) -> ArtifactRepository:
        folder = self._folder(uri)
        return get_artifact_repository(folder.as_uri() if folder else uri, self._backend.uri)

    def _words(self, study: Study) -> str:
        key = study.sweep, study.data_id
        lines = [row["lead"] for row in self._findings[key]]
        lines += [f"{row['says']} {row['verdict'].capitalize()}." for row in self._claims[key]]
        # A character reference is never read as Markdown or as HTML.
        plain = (re.sub(r"[^\w .,=%:;'-]|_", lambda m: f"&#{ord(m[0])};", line) for line in lines)
        return "".join(f"- {line}\n" for line in plain)[:_LONGEST_TEXT].rpartition("\n")[0]

    def _shared(self, experiment: Experiment, study: Study) -> str:
        """The sweep's figures lie once beside its runs. Returns the Markdown that shows them."""
        rows = (row for row in self._drawn[study.sweep, study.data_id] if not row["condition"])
        paths = [f"{figure_path(study, row['name'])}.png" for row in rows][:_MOST_SHOWN]
        figures = self._read({Path(path).name: path for path in paths})
        if not (figures and experiment.artifact_location.startswith(PORTABLE)):
            return ""
        folder = f"{experiment.artifact_location.removeprefix(PORTABLE).strip('/')}/figures"
        _upload(self._repository(PORTABLE + folder), figures)
        address = f"ajax-api/2.0/mlflow-artifacts/artifacts/{quote(folder)}"
        return "".join(f'\n\n<img width="640" src="{address}/{name}">' for name in figures)

    def _own(self, view: RunView) -> dict[str, str]:
        """Where conditions are drawn one by one, its own figure or else the first. Else all."""
        study, drawn = view.study, self._drawn[view.study.sweep, view.study.data_id]
        if not any(row["condition"] for row in drawn):
            return {f"{row['name']}.png": f"{figure_path(study, row['name'])}.png" for row in drawn}
        if self._report.exists(own := f"{figure_path(study, 'condition', view.condition)}.png"):
            return {"condition.png": own}
        return {"sweep.png": f"{figure_path(study, drawn[0]['name'])}.png"}

    def _read(self, paths: dict[str, str]) -> dict[str, bytes]:
        return {name: self._report.read(p) for name, p in paths.items() if self._report.exists(p)}


def _holds(folder: Path, files: dict[str, bytes]) -> bool:
    paths = {folder / name: content for name, content in files.items()}
    return all(path.is_file() and path.read_bytes() == content for path, content in paths.items())


def _upload(repository: ArtifactRepository, files: dict[str, bytes]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in files.items():
            Path(scratch, name).write_bytes(content)
        repository.log_artifacts(scratch)
