"""Attaches the report to a run: its findings as the description, and its figures as artifacts."""

import hashlib
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, RunTag
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from pcbias._mlflow.backend import PORTABLE, Backend
from pcbias._mlflow.experiments import text_hash
from pcbias._mlflow.run_contents import RunContent
from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias.analysis._report.assessment import figure_path
from pcbias.analysis._report.folder import read_table
from pcbias.analysis._report.stamps import own_files
from pcbias.analysis._tables.study import Study

FIGURES_TAG = "pcbias.figures"  # A hash of the figures that pcbias gave the run, then their names.
_DESCRIPTION = "mlflow.note.content"
_OUR_LINES = "pcbias.note"  # A hash of each line that pcbias wrote in the description.
_RESERVED_NAMES = "condition.png", "sweep.png"
_LONGEST_DESCRIPTION = 5000  # MLflow's limit, in characters.
_LONGEST_FINDINGS, _MOST_FIGURES = 3000, 9  # These leave room for the user's own text.


class Attachments:
    def __init__(self, client: MlflowClient, backend: Backend, store: Store) -> None:
        self._client, self._backend, self._report = client, backend, store.report
        self._figures, self._findings, self._claims = (
            _by_study(read_table(store, name)) for name in ("figures", "findings", "claims")
        )
        self._descriptions: dict[str, str] = {}  # By study.
        self._files = set(own_files(store.report))

    def describe(self, experiment: Experiment, run: Run, content: RunContent) -> None:
        study = content.study
        if study.slug not in self._descriptions:
            self._descriptions[study.slug] = self._text(study) + self._images(experiment, study)
        show_findings(self._client, run, self._descriptions[study.slug])

    def attach_figures(self, run: Run, content: RunContent) -> None:
        figures, uri = self._artifacts(content), run.info.artifact_uri
        stamp = " ".join([hashlib.sha256(b"".join(figures.values())).hexdigest()[:16], *figures])
        folder = self._local_folder(uri)
        if run.data.tags.get(FIGURES_TAG) == stamp and (not folder or _holds(folder, figures)):
            return
        repository = self._repository(uri)
        for file in repository.list_artifacts():
            if file.path in our_artifacts(run) - figures.keys():  # It would show older results.
                repository.delete_artifacts(file.path)
        _upload(repository, figures)
        self._client.set_tag(run.info.run_id, FIGURES_TAG, stamp)

    def _text(self, study: Study) -> str:
        key = study.sweep, study.data_id
        lines = [row["lead"] for row in self._findings[key]]
        lines += [f"{row['says']} {row['conclusion'].capitalize()}." for row in self._claims[key]]
        # Character references keep users' text from being read as Markdown or HTML.
        plain = (re.sub(r"[^\w .,=%:;'-]|_", lambda m: f"&#{ord(m[0])};", line) for line in lines)
        return "".join(f"- {line}\n" for line in plain)[:_LONGEST_FINDINGS].rpartition("\n")[0]

    def _images(self, experiment: Experiment, study: Study) -> str:
        """Upload the study's figures once for all its runs. Returns the HTML that shows them."""
        paths = list(self._drawn(study).values())[:_MOST_FIGURES]
        if not (paths and experiment.artifact_location.startswith(PORTABLE)):
            return ""
        figures = {Path(path).name: self._report.read(path) for path in paths}
        folder = f"{experiment.artifact_location.removeprefix(PORTABLE).strip('/')}/figures"
        _upload(self._repository(PORTABLE + folder), figures)
        address = f"ajax-api/2.0/mlflow-artifacts/artifacts/{quote(folder)}"
        return "".join(f'\n\n<img width="640" src="{address}/{name}">' for name in figures)

    def _artifacts(self, content: RunContent) -> dict[str, bytes]:
        """A run gets all its study's figures, unless the experiment draws single conditions.

        Then it gets its condition's figure or, until that is drawn, the study's first.
        """
        study, paths = content.study, self._drawn(content.study)
        if any(row["condition"] for row in self._own_figures(study)):
            own = f"{figure_path(study, 'condition', content.condition)}.png"
            first = {"sweep.png": next(iter(paths.values()))} if paths else {}
            paths = {"condition.png": own} if own in self._files else first
        return {name: self._report.read(path) for name, path in paths.items()}

    def _own_figures(self, study: Study) -> list[Row]:
        """Beside a user's experiment, LOC's many figures are left to the report."""
        rows = self._figures[study.sweep, study.data_id]
        return [row for row in rows if row["experiment"] == study.analysis]

    def _drawn(self, study: Study) -> dict[str, str]:
        """The PNGs of the whole study that the report has: each one's path, by a short name."""
        rows = (row for row in self._own_figures(study) if not row["condition"])
        paths = {f"{row['name']}.png": f"{figure_path(study, row['name'])}.png" for row in rows}
        return {name: path for name, path in paths.items() if path in self._files}

    def _local_folder(self, uri: str) -> Path | None:
        """Where the artifacts at this URI are on disk, if `pcbias ui` serves them."""
        here = not self._backend.is_server and uri.startswith(PORTABLE)
        return self._backend.artifacts / uri.removeprefix(PORTABLE) if here else None

    def _repository(self, uri: str) -> ArtifactRepository:
        folder = self._local_folder(uri)
        return get_artifact_repository(folder.as_uri() if folder else uri, self._backend.uri)


def our_artifacts(run: Run) -> set[str]:
    """The names of the run's artifacts that pcbias may replace. Any other is the user's."""
    return {*_RESERVED_NAMES, *run.data.tags.get(FIGURES_TAG, "").split()[1:]}


def show_findings(client: MlflowClient, run: Run, findings: str) -> None:
    """Replace our lines of the description. Any other line, or an edited one, is the user's."""
    if not _changed_tags(run, findings):
        return
    run = client.get_run(run.info.run_id)  # The user may have written since it was read.
    client.log_batch(run.info.run_id, tags=[RunTag(*tag) for tag in _changed_tags(run, findings)])


def _changed_tags(run: Run, findings: str) -> set[tuple[str, str]]:
    before = {key: run.data.tags.get(key, "") for key in (_DESCRIPTION, _OUR_LINES)}
    users = _users_text(before[_DESCRIPTION], before[_OUR_LINES].split())
    room = max(0, _LONGEST_DESCRIPTION - len(users) - 2)
    ours = f"{findings}\n"[: room + 1].rpartition("\n")[0].strip()
    after = {
        _DESCRIPTION: "\n\n".join(part for part in (users, ours) if part),
        _OUR_LINES: " ".join(text_hash(line.strip()) for line in ours.split("\n") if line),
    }
    return after.items() - before.items()


def _users_text(description: str, hashes: list[str]) -> str:
    """Without the lines that have these hashes, or a blank line between two of them."""
    lines = description.split("\n")
    ours = {i for i, line in enumerate(lines) if text_hash(line.strip()) in hashes}
    ours |= {i + 1 for i in ours if i + 2 in ours and not lines[i + 1].strip()}
    return "\n".join(line for i, line in enumerate(lines) if i not in ours).strip("\r\n")


def _by_study(rows: list[Row]) -> dict[tuple[str, str], list[Row]]:
    found = defaultdict(list)
    for row in rows:
        found[row["sweep"], row["data_id"]].append(row)
    return found


def _holds(folder: Path, files: dict[str, bytes]) -> bool:
    paths = {folder / name: content for name, content in files.items()}
    return all(path.is_file() and path.read_bytes() == content for path, content in paths.items())


def _upload(repository: ArtifactRepository, files: dict[str, bytes]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in files.items():
            Path(scratch, name).write_bytes(content)
        repository.log_artifacts(scratch)
