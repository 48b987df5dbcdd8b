"""Attaches the report to a run: its findings as the description, which also shows the figures."""

import base64
import functools
import hashlib
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote

from mlflow.entities import Experiment, Run
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from pcbias._mlflow.backend import PORTABLE, Backend
from pcbias._mlflow.experiments import text_hash
from pcbias._mlflow.run_contents import RunContent
from pcbias._mlflow.writes import ClientWrites
from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias.analysis._report.assessment import figure_path
from pcbias.analysis._report.folder import read_table
from pcbias.analysis._report.stamps import own_files
from pcbias.analysis._tables.study import Study

FIGURES_TAG = "pcbias.figures"  # A hash of the figures that pcbias gave the run, then their names.
_DESCRIPTION = "mlflow.note.content"
_OUR_LINES = "pcbias.note"  # A hash of each line that pcbias wrote in the description.
_BOTH = _DESCRIPTION, _OUR_LINES
_RESERVED_NAMES = "condition.png", "sweep.png"
_LONGEST_DESCRIPTION = 5000  # MLflow's limit, in characters.
_LONGEST_FINDINGS, _MOST_FIGURES = 3000, 9  # These leave room for the user's own text.


class Attachments:
    def __init__(self, writes: ClientWrites, backend: Backend, store: Store) -> None:
        self._writes, self._backend, self._report = writes, backend, store.report
        self._figures, self._findings, self._claims = (
            _by_study(read_table(store, name)) for name in ("figures", "findings", "claims")
        )
        self._descriptions: dict[str, str] = {}  # By study.
        self._files = set(own_files(store.report))
        self._holders: dict[str, str] = {}  # By study: the condition whose run has its figures.

    def describe(self, experiment: Experiment, run: Run, content: RunContent) -> None:
        study = content.study
        if study.slug not in self._descriptions:
            self._descriptions[study.slug] = self._text(study) + self._images(experiment, study)
        show_findings(self._writes, run, self._descriptions[study.slug])

    def attach_figures(self, experiment: Experiment, run: Run, content: RunContent) -> None:
        figures, uri = self._artifacts(experiment, content), run.info.artifact_uri
        if not (figures or run.data.tags.get(FIGURES_TAG)):
            return
        stamp = " ".join([hashlib.sha256(b"".join(figures.values())).hexdigest()[:16], *figures])
        folder = self._local_folder(uri)
        if run.data.tags.get(FIGURES_TAG) == stamp and (not folder or _holds(folder, figures)):
            return
        repository = self._repository(uri)
        for file in repository.list_artifacts():
            if file.path in our_artifacts(run) - figures.keys():  # It would show older results.
                repository.delete_artifacts(file.path)
        if figures:
            _upload(repository, figures)
        self._writes.set_tags(run, {FIGURES_TAG: stamp if figures else ""})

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
        figures = {f"{Path(path).stem}.svg": _fitting(self._report.read(path)) for path in paths}
        folder = f"{experiment.artifact_location.removeprefix(PORTABLE).strip('/')}/figures"
        _upload(self._repository(PORTABLE + folder), figures)
        address = f"ajax-api/2.0/mlflow-artifacts/artifacts/{quote(folder)}"
        return "".join(f'\n\n<img src="{address}/{name}">' for name in figures)

    def _artifacts(self, experiment: Experiment, content: RunContent) -> dict[str, bytes]:
        """A run has its condition's figure, once that is drawn.

        If a description can't show the study's figures, its first run has those too.
        """
        study, paths = content.study, {}
        holder = self._holders.setdefault(study.slug, content.condition) == content.condition
        if holder and not experiment.artifact_location.startswith(PORTABLE):
            paths = self._drawn(study)
        if (own := f"{figure_path(study, 'condition', content.condition)}.png") in self._files:
            paths["condition.png"] = own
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


def show_findings(writes: ClientWrites, run: Run, findings: str) -> None:
    """Replace our lines of the description. Any other line, or an edited one, is the user's."""
    if _changed_tags(tuple(map(run.data.tags.get, _BOTH)), findings):
        now = writes.tags(run)  # The user may have written since the run was read.
        writes.set_tags(run, _changed_tags(tuple(map(now.get, _BOTH)), findings))


@functools.lru_cache(maxsize=16)  # Most of a study's runs have the same description.
def _changed_tags(tags: tuple[str | None, ...], findings: str) -> dict[str, str]:
    before = {key: value or "" for key, value in zip(_BOTH, tags, strict=True)}
    users = _users_text(before[_DESCRIPTION], before[_OUR_LINES].split())
    room = max(0, _LONGEST_DESCRIPTION - len(users) - 2)
    ours = f"{findings}\n"[: room + 1].rpartition("\n")[0].strip()
    after = {
        _DESCRIPTION: "\n\n".join(part for part in (users, ours) if part),
        _OUR_LINES: " ".join(text_hash(line.strip()) for line in ours.split("\n") if line),
    }
    return dict(after.items() - before.items())


def _users_text(description: str, hashes: list[str]) -> str:
    """Without the lines that have these hashes, or a blank line between two of them."""
    lines = description.split("\n")
    ours = {i for i, line in enumerate(lines) if text_hash(line.strip()) in hashes}
    ours |= {i + 1 for i in ours if i + 2 in ours and not lines[i + 1].strip()}
    return "\n".join(line for i, line in enumerate(lines) if i not in ours).strip("\r\n")


def _fitting(png: bytes) -> bytes:
    """MLflow strips an image's width. An SVG that has only a shape takes the width of the page."""
    width, height = int.from_bytes(png[16:20]), int.from_bytes(png[20:24])
    address = "data:image/png;base64," + base64.b64encode(png).decode()
    image = f'<image width="{width}" height="{height}" href="{address}"/>'
    space = "http://www.w3.org/2000/svg"
    return f'<svg xmlns="{space}" viewBox="0 0 {width} {height}">{image}</svg>'.encode()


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
