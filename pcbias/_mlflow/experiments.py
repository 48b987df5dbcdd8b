"""Finds or creates a sweep's experiment in MLflow, and saves the view that its link opens."""

import functools
import hashlib
import itertools
import json
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.entities import Experiment, RunInfo, ViewType
from mlflow.store.entities import PagedList

from pcbias._mlflow.backend import PORTABLE, VIEW, Backend
from pcbias._mlflow.run_contents import run_names
from pcbias._store.store import Store
from pcbias.analysis._tables.study import Study

T = TypeVar("T")
_SWEEP, _OWNER = "pcbias.sweep", "pcbias.store"  # The latter is set if stores may share MLflow.
_VIEW = f"mlflow.sharedViewState.{VIEW}"
_VIEW_HASH = "pcbias.view"  # A hash of the view as pcbias saved it.
_METRICS_FIRST = "kappa", "loc"
_METRICS_LAST = (
    "kappa_low kappa_high kappa_at loc_low loc_high n_per_side loc_forecast test_accuracy"
)
_RUN_NAME = "attributes.`Run Name`"


def experiment_for(
    client: MlflowClient, backend: Backend, store: Store, studies: list[Study]
) -> Experiment:
    """The experiment of these studies' sweep. It may be one that the user has deleted."""
    tags = {_SWEEP: studies[0].sweep} | ({} if backend.own else {_OWNER: store.identity()})
    experiment = _find_or_create(client, backend, store, tags)
    shown = text_hash(experiment.tags.get(_VIEW, ""))
    if experiment.tags.get(_VIEW_HASH, shown) == shown:  # Unless the user has changed the view.
        view = _saved_view(studies)
        tags |= {_VIEW: view, _VIEW_HASH: text_hash(view)}
    if is_active(experiment):
        for key, value in sorted(tags.items() - experiment.tags.items()):
            client.set_experiment_tag(experiment.experiment_id, key, value)
    return experiment


def _find_or_create(
    client: MlflowClient, backend: Backend, store: Store, tags: dict[str, str]
) -> Experiment:
    """An experiment is known by its tags, since users may rename it.

    One without a tag for its sweep is adopted if it has the artifact location that we would give
    it or, on a server, which chooses that location, the name.
    """
    sweep, owner = tags[_SWEEP], tags.get(_OWNER, "")
    # Where stores share MLflow, the first one gets the sweep's name, and the others this one.
    longer = f"{sweep} ({PurePosixPath(store.location).name[:60]} {owner[:6]}".rstrip() + ")"
    location = None if backend.is_server else PORTABLE + sweep

    def is_ours(each: Experiment) -> bool:
        if _SWEEP in each.tags:
            return each.tags[_SWEEP] == sweep
        return each.artifact_location == location if location else each.name in (sweep, longer)

    def precedence(each: Experiment) -> tuple[bool, ...]:
        """Other stores may write to this store's own database, and tags count before names."""
        return each.tags.get(_OWNER, "") == owner, _SWEEP in each.tags, each.name == sweep

    where = f"tags.`{_OWNER}` = '{owner}'" if owner else ""
    search = functools.partial(client.search_experiments, ViewType.ALL, filter_string=where)
    if found := [each for each in every_page(search) if is_ours(each)]:
        return max(found, key=precedence)
    # A user may have created it beforehand, to choose where its artifacts go.
    named = client.get_experiment_by_name(sweep) if owner else None
    if named and is_active(named) and all(named.tags.get(k, v) == v for k, v in tags.items()):
        return named
    names = itertools.chain([sweep, longer], (f"{longer} {n}" for n in itertools.count(2)))
    name = next(name for name in names if not client.get_experiment_by_name(name))
    kind = {"mlflow.experimentKind": "custom_model_development"}
    return client.get_experiment(client.create_experiment(name, location, tags | kind))


def is_active(entity: Experiment | RunInfo) -> bool:
    return entity.lifecycle_stage == "active"


def every_page(search: Callable[..., PagedList[T]]) -> list[T]:
    found = list(page := search())
    while page.token:
        found += (page := search(page_token=page.token))
    return found


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _saved_view(studies: list[Study]) -> str:
    """MLflow's table shows no setting and no metric, unless a saved view lists them."""
    axes = {"dataset": None} if len(studies) > 1 else {}
    axes |= dict.fromkeys(axis for study in studies for axis in study.headings)
    columns = [
        *(f"metrics.`{key}`" for key in _METRICS_FIRST),
        *(f"params.`{axis}`" for axis in axes),
        *(f"metrics.`{key}`" for key in _METRICS_LAST.split()),
        "tags.`progress`",
    ]
    widths = {column: max(72, 28 + 7 * len(column.partition("`")[2])) for column in columns}
    names = [name for study in studies for name in run_names(study).values()]
    widths[_RUN_NAME] = min(480, max(190, 60 + 13 * _telling_length(names) // 2))
    widths["runDateAndNestInfo"] = 100  # It can't be hidden or moved, and shows the status too.
    order = [_RUN_NAME, *columns, "duration", "runDateAndNestInfo"]
    view = {"selectedColumns": columns, "columnOrder": order, "columnWidths": widths}
    return json.dumps(view | {"orderByAsc": True})


def _telling_length(names: list[str]) -> int:
    """How many of their first characters tell all the names apart, with the rest of that word."""
    pairs = (zip(a, b, strict=False) for a, b in itertools.pairwise(sorted(names)))
    alike = (next((i for i, (x, y) in enumerate(pair) if x != y), 0) for pair in pairs)
    return max(alike, default=0) + 6
