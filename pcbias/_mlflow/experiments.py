"""A sweep's experiment in MLflow: whose it is, and the table that its link opens."""

import contextlib
import functools
import hashlib
import itertools
import json
import secrets
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.entities import Experiment, RunInfo, ViewType
from mlflow.store.entities import PagedList

from pcbias._base.errors import Error
from pcbias._conditions.settings import digest
from pcbias._mlflow.backend import PORTABLE, VIEW, Backend
from pcbias._store.store import Store
from pcbias.analysis._tables.study import Study

T = TypeVar("T")
_OWNER, _SWEEP, _ID = "pcbias.store", "pcbias.sweep", "store-id.txt"
_VIEW, _VIEW_HASH = f"mlflow.sharedViewState.{VIEW}", "pcbias.view"
_METRICS = "loc", "n_per_side", "loc_low", "loc_high", "loc_forecast", "test_accuracy"


def experiment_for(
    client: MlflowClient, backend: Backend, store: Store, studies: list[Study]
) -> Experiment:
    """`studies` are one sweep's. Its tags identify it, since a user may rename or delete it."""
    sweep, table = studies[0].sweep, _table(studies)
    owner = "" if backend.own else _owner(store)
    tags = {_SWEEP: sweep} | ({_OWNER: owner} if owner else {})
    # On a shared server, the first store keeps the sweep's name.
    longer = f"{sweep} ({PurePosixPath(store.files.where()).name[:60]} {owner[:6]}".rstrip() + ")"
    location = None if backend.is_server else PORTABLE + sweep

    def is_ours(each: Experiment) -> bool:
        if _SWEEP in each.tags:
            return each.tags[_SWEEP] == sweep
        return each.artifact_location == location if location else each.name in (sweep, longer)

    where = f"tags.`{_OWNER}` = '{owner}'" if owner else ""
    search = functools.partial(client.search_experiments, ViewType.ALL, filter_string=where)
    found = [each for each in every_page(search) if is_ours(each)]
    if not found and owner:  # A user may have made it beforehand, to choose where artifacts go.
        named = client.get_experiment_by_name(sweep)
        if named and is_active(named) and all(named.tags.get(k, v) == v for k, v in tags.items()):
            found = [named]
    if not found:
        names = itertools.chain([sweep, longer], (f"{longer} {n}" for n in itertools.count(2)))
        name = next(name for name in names if not client.get_experiment_by_name(name))
        tags |= {"mlflow.experimentKind": "custom_model_development"}
        found = [client.get_experiment(client.create_experiment(name, location, tags))]
    # Other stores may write to this one's database, and release 0.2.0 doubled a renamed experiment.
    experiment = max(
        found, key=lambda e: (e.tags.get(_OWNER, "") == owner, _SWEEP in e.tags, e.name == sweep)
    )
    shown = text_hash(experiment.tags.get(_VIEW, ""))
    if experiment.tags.get(_VIEW_HASH, shown) == shown:  # Unless a user has changed it.
        tags |= {_VIEW: table, _VIEW_HASH: text_hash(table)}
    for key, value in tags.items() if is_active(experiment) else ():
        if experiment.tags.get(key) != value:
            client.set_experiment_tag(experiment.experiment_id, key, value)
    return experiment


def is_active(entity: Experiment | RunInfo) -> bool:
    return entity.lifecycle_stage == "active"


def every_page(search: Callable[..., PagedList[T]]) -> list[T]:
    found = list(page := search())
    while page.token:
        found += (page := search(page_token=page.token))
    return found


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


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
