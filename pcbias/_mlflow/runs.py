"""Writes a run for each condition, changing only what is out of date and keeping users' edits.

MLflow can't replace a metric or a parameter: logging a metric again adds a second point, and its
client has no call that deletes either. So when an ensemble grows:

- in a database, we DELETE our old rows with SQL, and the run keeps its id;
- on a tracking server, we delete the run and create a successor, which inherits the user's edits.
  Each step leaves a tag, so the next update finishes a replacement that was interrupted.
"""

import functools
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Experiment, Param, Run, ViewType

from pcbias._mlflow.attachments import FIGURES_TAG, our_artifacts
from pcbias._mlflow.backend import Backend
from pcbias._mlflow.experiments import every_page, is_active
from pcbias._mlflow.run_contents import RunContent
from pcbias._mlflow.writes import ENDED, RUN_NAME, ClientWrites, SqlWrites
from pcbias._store.migrate import mlflow_tags

_CONDITION, _PROGRESS = "pcbias.condition", "progress"
_NAME = "pcbias.name"  # The name that pcbias gave the run. Any other name is the user's.
_NUMBERS = "pcbias.numbers"  # The `stamp` of the metrics and parameters that the run holds.
_GENERATION = "pcbias.generation"  # How many runs of the same condition it succeeds.
_REPLACED = "pcbias.replaced"  # Set on a run that pcbias deleted, as opposed to the user.
_INHERITS = "pcbias.inherits"  # The ids of replaced runs whose edits are still to be copied.
_FEW = 8  # Up to this many runs, a search for each is quicker than listing the experiment.


class Written(NamedTuple):
    experiment: Experiment
    run: Run
    content: RunContent
    earlier: list[Run]  # The runs that its condition had before this update, oldest first.


class RunWriter:
    """Our metrics all carry the run's start time as their timestamp, unlike a user's."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.client = backend, MlflowClient(backend.uri)
        self.writes = ClientWrites(self.client) if backend.is_server else SqlWrites(backend.uri)

    def write(
        self,
        experiment: Experiment,
        contents: list[RunContent],
        with_numbers: Collection[str] | None = None,
    ) -> Iterator[Written]:
        """Skips what the user has deleted. Conditions not in `with_numbers` get only a status."""
        if not is_active(experiment):
            return
        self.writes.commit()
        existing = self._existing(experiment, contents)
        for content in contents:
            if not (earlier := existing[content.condition]):
                tags = {_CONDITION: content.condition, _NAME: content.name}
                earlier = [self.writes.create(experiment, content.name, tags)]
            run = earlier[-1]
            if _REPLACED in run.data.tags:  # Its replacement was interrupted.
                run = self._successor(run)
            if not is_active(run.info):
                continue
            if added := mlflow_tags(run.data.tags, content.params, content.study.label):
                self.writes.set_tags(run, added)
                run.data.tags.update(added)
            has_numbers = with_numbers is None or content.condition in with_numbers
            changed = [k for k, v in content.params.items() if run.data.params.get(k, v) != v]
            tags = {}
            if has_numbers and (changed or run.data.tags.get(_NUMBERS) != content.stamp):
                run = self._cleared(run, changed)
                # The stamp goes last, so that an interrupted update is done again.
                tags = {_NUMBERS: content.stamp} if self._log_numbers(run, content) else {}
            self._log_state(run, content, tags)
            self.writes.pause()
            yield Written(experiment, run, content, earlier)
        self.writes.commit()

    def close(self) -> None:
        self.writes.close()

    def inherit(self, written: Written) -> None:
        """Copy the user's parameters, metrics, datasets and files from its predecessors."""
        client, id = self.client, written.run.info.run_id
        awaited = written.run.data.tags.get(_INHERITS, "").split()
        for old_id in (run.info.run_id for run in written.earlier if run.info.run_id in awaited):
            old, known = client.get_run(old_id), client.get_run(id).data.params
            params = [Param(k, v) for k, v in old.data.params.items() if k not in known]
            start = old.info.start_time
            keys = [each.key for each in old.data.to_proto().metrics if each.timestamp != start]
            points = (point for key in keys for point in client.get_metric_history(old_id, key))
            client.log_batch(id, [point for point in points if point.timestamp != start], params)
            if old.inputs and old.inputs.dataset_inputs:
                client.log_inputs(id, old.inputs.dataset_inputs)
            if paths := {file.path for file in client.list_artifacts(old_id)} - our_artifacts(old):
                with tempfile.TemporaryDirectory() as scratch:
                    for path in paths:
                        client.download_artifacts(old_id, path, scratch)
                    client.log_artifacts(id, scratch)
        if awaited:
            client.delete_tag(id, _INHERITS)

    def _existing(self, experiment: Experiment, contents: list[RunContent]) -> dict[str, list[Run]]:
        """Each condition's runs, including deleted ones. The last is the one to keep up to date."""
        filters = [f"tags.`{_CONDITION}` = '{content.condition}'" for content in contents]
        search = functools.partial(self.client.search_runs, [experiment.experiment_id])
        found = defaultdict(list)
        for each in filters if len(filters) <= _FEW else [""]:
            for run in every_page(functools.partial(search, each, ViewType.ALL)):
                if id := run.data.tags.get(_CONDITION):
                    found[id].append(run)
        for runs in found.values():
            runs.sort(key=_precedence)
            for run in runs[:-1]:
                if is_active(run.info) and _NAME in run.data.tags and not run.data.params:
                    self.client.delete_run(run.info.run_id)  # Left by a request that was retried.
        return found

    def _cleared(self, run: Run, params: list[str]) -> Run:
        """The run, or its successor, without our metrics and without these parameters."""
        start = run.info.start_time
        if not (params or any(each.timestamp == start for each in run.data.to_proto().metrics)):
            return run
        if not isinstance(self.writes, SqlWrites):
            return self._successor(run)
        self.writes.clear(run, params)
        return run

    def _successor(self, run: Run) -> Run:
        """Delete the run, and create one with its name and tags."""
        self.writes.commit()
        id = run.info.run_id
        if is_active(run.info):
            self.client.set_tag(id, _REPLACED, "true")
            self.client.delete_run(id)
        run = self.client.get_run(id)  # The user may have edited it since it was read.
        info, dropped = run.info, (_REPLACED, _NUMBERS, FIGURES_TAG)
        tags = {key: value for key, value in run.data.tags.items() if key not in dropped}
        tags[_GENERATION] = str(_generation(run) + 1)
        tags[_INHERITS] = f"{tags.get(_INHERITS, '')} {id}".strip()
        return self.client.create_run(info.experiment_id, info.start_time, tags, info.run_name)

    def _log_numbers(self, run: Run, content: RunContent) -> bool:
        """Returns whether the metrics were logged, as well as the parameters."""
        # Logging the zeros of a run that has just started would only force a replacement later.
        trained = content.status in ENDED or any(value for _, value, _ in content.metrics)
        self.writes.log(run, content.params, content.metrics if trained else ())
        return trained

    def _log_state(self, run: Run, content: RunContent, tags: dict[str, str]) -> None:
        """Its progress, name, status and duration. `tags` go in the same request."""
        state = {_PROGRESS: content.progress}
        if run.info.run_name == run.data.tags[_NAME]:  # Ours changes when the grid gains an axis.
            state |= {_NAME: content.name, RUN_NAME: content.name}
        self.writes.set_tags(run, tags | dict(state.items() - run.data.tags.items()))
        # MLflow shows the time from a run's start to its end as its duration.
        end = run.info.start_time + round(1000 * content.seconds)
        if run.info.status != content.status or (
            content.status in ENDED and run.info.end_time != end
        ):
            self.writes.set_status(run, content.status, end)


def _generation(run: Run) -> int:
    return int(run.data.tags.get(_GENERATION, 0))


def _precedence(run: Run) -> tuple[int, bool, float, int]:
    """The latest successor wins. Among duplicates, a live run does, and then the fullest."""
    members = run.data.metrics.get("members", -1)
    return _generation(run), is_active(run.info), members, len(run.data.params)
