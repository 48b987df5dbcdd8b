"""A sweep's experiment in MLflow: whose it is, and the table that its link opens."""

import contextlib
import json
import secrets
from pathlib import PurePosixPath

from mlflow import MlflowClient
from mlflow.entities import Experiment

from pcbias._base.errors import Error
from pcbias._spec.settings import digest
from pcbias._store.store import Store
from pcbias._tracking.backend import PORTABLE, VIEW, Backend
from pcbias.analysis._read.study import Study

_OWNER, _ID = "pcbias.store", "store-id.txt"
_METRICS = "loc", "n_per_side", "loc_low", "loc_high", "loc_forecast", "test_accuracy"


def experiment_for(
    client: MlflowClient, backend: Backend, store: Store, studies: list[Study]
) -> Experiment:
    """`studies` are one sweep's. On a shared server, the first store keeps the sweep's name."""
    name = studies[0].sweep
    experiment = client.get_experiment_by_name(name)
    tags = {f"mlflow.sharedViewState.{VIEW}": _table(studies)}
    if not backend.own:
        tags[_OWNER] = owner = _owner(store)
        longer = f"{name} ({PurePosixPath(store.files.where()).name[:60]} {owner[:6]})"
        ours = client.get_experiment_by_name(longer)
        if ours or (experiment and experiment.tags.get(_OWNER, owner) != owner):
            name, experiment = longer, ours
    if experiment is None:
        location = None if backend.is_server else PORTABLE + studies[0].sweep
        kind = {"mlflow.experimentKind": "custom_model_development"}
        return client.get_experiment(client.create_experiment(name, location, tags | kind))
    if experiment.lifecycle_stage != "active":  # A deleted experiment still holds its name.
        client.restore_experiment(experiment.experiment_id)
    for key, value in tags.items() - experiment.tags.items():
        client.set_experiment_tag(experiment.experiment_id, key, value)
    return experiment


def _owner(store: Store) -> str:
    """Stores on two machines may have one path, and a copy has its original's random id."""
    files = store.files
    if not files.exists(_ID):
        with contextlib.suppress(Error), files.locked():  # A read-only store goes by its path.
            if not files.exists(_ID):
                files.write(_ID, secrets.token_hex(8).encode())
    return digest({"id": files.read(_ID).hex() if files.exists(_ID) else "", "at": files.where()})


def _table(studies: list[Study]) -> str:
    """MLflow's table shows no setting and no metric, unless a saved view lists them."""
    axes = {"dataset": None} if len(studies) > 1 else {}
    axes |= dict.fromkeys(axis for study in studies for axis in study.headings)
    metrics = [f"metrics.`{key}`" for key in _METRICS]
    columns = [
        *metrics[:2],
        *(f"params.`{axis}`" for axis in axes),
        *metrics[2:],
        "tags.`progress`",
    ]
    widths = {column: max(72, 28 + 7 * len(column.partition("`")[2])) for column in columns}
    order = [*columns, "runDateAndNestInfo", "duration"]
    view = {"selectedColumns": columns, "columnOrder": order, "columnWidths": widths}
    return json.dumps(view | {"orderByAsc": True})
