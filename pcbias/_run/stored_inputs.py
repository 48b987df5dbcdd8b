"""Prepares a stored condition's data again, as its networks took them."""

import dataclasses
import json
import os
from typing import TYPE_CHECKING, Any

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.condition import Condition
from pcbias._conditions.data import Data
from pcbias._conditions.part import Part
from pcbias._conditions.user_code.code import Captures, UserCode
from pcbias._data import loading
from pcbias._data.dataset import Dataset, example_shape
from pcbias._data.precision import without_constants
from pcbias._run.describe import Preparers
from pcbias._run.ensemble import PlannedEnsemble, Source
from pcbias._run.tryout import note_reads
from pcbias._store.conditions import condition_of
from pcbias._store.schemas import SPLITS, Row
from pcbias._store.store import Store

if TYPE_CHECKING:
    from torch import Tensor

_PATHS = "source", "test", "relabel", "encoder"  # The arguments of `Data` that may be relative.


def stored_inputs(
    store: Store,
    row: Row,
    condition: Condition,
    split: str,
    data: Data | None,
    transform: Part | None,
) -> "tuple[Tensor, Tensor]":
    """`row` is from `conditions`. Without `data`, they are read from where a run read them.

    `transform` is the function that the user says the condition had.
    """
    import torch

    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    if not condition.classifier:
        raise InputError(f"{row['condition']} isn't a classifier that pcbias trained.")
    dataset = _loaded(data or _as_logged(store, row), row)
    if transform and isinstance(condition.transform, UserCode):
        code = _as_a_run_knows(transform, store, condition, dataset)
        if code != condition.transform:
            raise InputError(
                f"{row['condition']} trained on {condition.transform}, and that function is "
                f"{code}, so its code or a file that it reads is different. "
                'table("runs") has the source that was run.'
            )
        condition = dataclasses.replace(condition, transform=code)
    preparer = Preparers({dataset.id: dataset}, store).of(Source(dataset.id, condition.standardise))
    x, y = (
        own[SPLITS.index(split)] for own in (preparer.rows(condition), preparer.labels(condition))
    )
    return torch.tensor(x.reshape(-1, *example_shape(dataset.shape))), torch.tensor(y).long()


def _as_a_run_knows(given: Part, store: Store, condition: Condition, dataset: Dataset) -> UserCode:
    """Its hash covers the files that it reads at all the values that it was run with."""
    capture = Captures()
    code = capture(given.function, given.version)
    rows = (row for row in store.conditions().values() if row["transform"] == condition.transform)
    tried = (dataclasses.replace(condition_of(row), transform=code) for row in rows)
    ensembles = [PlannedEnsemble("", dataset.id, dataset.outline, c, 1, ()) for c in tried]
    note_reads(ensembles, {dataset.id: dataset}, capture)
    return capture(given.function, given.version)


def _loaded(data: Data, row: Row) -> Dataset:
    if (dataset := without_constants(loading.load(data))).id != row["data_id"]:
        raise InputError(
            f"{data!r} isn't the data that {row['condition']} trained on, or it has changed since. "
            'Give data=pcbias.Data(...), with the options that table("runs") lists.'
        )
    return dataset


def _as_logged(store: Store, row: Row) -> Data:
    """From the latest run whose data can still be found."""
    names = {field.name for field in dataclasses.fields(Data)}
    for run in reversed(store.runs().select(["data", "folder"]).to_pylist()):
        given: dict[str, Any] = json.loads(run["data"]).get(row["data_id"], {})
        built_in = given.get("source") in loading.BUILT_IN
        for key in given.keys() & {*_PATHS} - ({"source"} if built_in else set()):
            if os.path.exists(
                path := os.path.join(run["folder"] or "", os.path.expanduser(given[key]))
            ):
                given[key] = path
        sources = [given.get("source", ""), *filter(None, [given.get("test")])]
        if (built_in or all(map(os.path.exists, sources))) and given.keys() <= names:
            return Data(**given)
    raise InputError(
        f"A store doesn't hold its data, and {row['dataset']} isn't where its runs read it, or was "
        "in memory. Give it, as in inputs(..., data=pcbias.Data(...))."
    )
