"""A tracking server can't replace a metric, so there a run with new numbers gets a successor.

Each step leaves a tag, so that a replacement that is cut short is finished by the next update.
"""

import tempfile

from mlflow import MlflowClient
from mlflow.entities import Param, Run

from pcbias._mlflow.artifacts import FIGURES_TAG, our_files
from pcbias._mlflow.experiments import is_active
from pcbias._mlflow.runs import NUMBERS_TAG

_GENERATION = "pcbias.generation"  # How many runs of its condition came before it.
_REPLACED = "pcbias.replaced"  # pcbias deleted this run, and not its user.
_INHERITS = "pcbias.inherits"  # The ids of runs whose user's additions are still to be copied.


def generation(run: Run) -> int:
    return int(run.data.tags.get(_GENERATION, 0))


def is_replaced(run: Run) -> bool:
    return _REPLACED in run.data.tags


def replace(client: MlflowClient, run: Run) -> Run:
    """A run with the name and tags of this one, which is deleted."""
    id = run.info.run_id
    if is_active(run.info):
        client.set_tag(id, _REPLACED, "true")
        client.delete_run(id)
    run = client.get_run(id)  # The user may have edited it since it was read.
    tags = {
        k: v for k, v in run.data.tags.items() if k not in (_REPLACED, NUMBERS_TAG, FIGURES_TAG)
    }
    tags[_GENERATION] = str(generation(run) + 1)
    tags[_INHERITS] = f"{tags.get(_INHERITS, '')} {id}".strip()
    return client.create_run(run.info.experiment_id, run.info.start_time, tags, run.info.run_name)


def inherit(client: MlflowClient, run: Run, earlier: list[Run]) -> None:
    """Copy the parameters, metrics, datasets and files that a user gave the runs it replaced."""
    id, awaited = run.info.run_id, run.data.tags.get(_INHERITS, "").split()
    for old_id in (each.info.run_id for each in earlier if each.info.run_id in awaited):
        old, known = client.get_run(old_id), client.get_run(id).data.params
        params = [Param(key, value) for key, value in old.data.params.items() if key not in known]
        start = old.info.start_time  # It is the timestamp of every metric of ours.
        keys = [metric.key for metric in old.data.to_proto().metrics if metric.timestamp != start]
        points = (point for key in keys for point in client.get_metric_history(old_id, key))
        client.log_batch(id, [point for point in points if point.timestamp != start], params)
        if old.inputs and old.inputs.dataset_inputs:
            client.log_inputs(id, old.inputs.dataset_inputs)
        if paths := {file.path for file in client.list_artifacts(old_id)} - our_files(old):
            with tempfile.TemporaryDirectory() as scratch:
                for path in paths:
                    client.download_artifacts(old_id, path, scratch)
                client.log_artifacts(id, scratch)
    if awaited:
        client.delete_tag(id, _INHERITS)
