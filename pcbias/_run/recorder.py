"""Records a training loop of the user's own into a store."""

import dataclasses
import math
import os
import re
import time
import warnings
import weakref
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from pcbias._base.defaults import location_or_default
from pcbias._base.errors import InputError
from pcbias._base.version import provenance
from pcbias._data import loading
from pcbias._data.dataset import Dataset
from pcbias._measure._probe import Keys
from pcbias._run.register import register_dataset
from pcbias._spec.data import Data
from pcbias._spec.grid import MAX_MEMBERS, checked_name
from pcbias._spec.models import DEFAULT_EXPERIMENT, RECORDED
from pcbias._spec.naming import format_value
from pcbias._spec.rules import COUNT, WHOLE
from pcbias._spec.settings import Condition, digest
from pcbias._store.conditions import condition_row
from pcbias._store.schemas import BlockResults
from pcbias._store.store import Store
from pcbias._training.record import SplitRecorder, learning_tables

_BATCH = 256


class Recorder:
    """Records one network as a member of the sweep `name`. Make it before training starts.

    `data` is `Data(train, test=test)`, each a torch Dataset or an (inputs, labels) pair, with the
    inputs as the model takes them. Call `record()` after each of the `epochs`: the last call stores
    the member. Runs with the same name, `config`, layers, data and epochs form one ensemble,
    and take the next free number in it unless `member` gives one.
    """

    def __init__(
        self,
        model: nn.Module,
        data: Data,
        *,
        name: str,
        epochs: int,
        member: int | None = None,
        config: Mapping[str, object] | None = None,
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        self._started = time.perf_counter()
        checked_name(name)
        self._model, self._member = model, None if member is None else WHOLE.parse("member", member)
        if (self._member or 0) >= MAX_MEMBERS:
            raise InputError(f"member counts the runs from 0, and must be under {MAX_MEMBERS:,}.")
        described = _describe(model, name, config or {})
        self._condition = Condition(model=described, epochs=COUNT.parse("epochs", epochs))
        dataset = _load(data)
        self._id = self._condition.identity(dataset.id)
        self._sources = {"train": data.source} | ({} if data.test is None else {"test": data.test})
        logits, labels = self._evaluate()
        self._order = _class_order(dataset, labels["train"], logits["train"].shape[1])

        self._store = Store(location_or_default(store), create=True)
        if self._member in self._taken():
            raise InputError(
                f"Member {member} of this run is in {self._store.files.where()} already. "
                "Give another member, or another name or config if the training has changed."
            )
        register_dataset(self._store, dataset)
        row = condition_row(self._condition, dataset.name, dataset.id)
        self._store.add("conditions", self._id, lambda: row)
        # Members may be numbered by their seeds, so the sweep asks for no particular count.
        asked = {"sweep": name, "condition": self._id, "members": 0, "analysis": DEFAULT_EXPERIMENT}
        self._store.add_sweep(
            name, [asked | {"measurements": list(self._condition.traits.records)}]
        )

        identity = torch.eye(len(self._order))
        ys = {"train": torch.tensor(dataset.y_train), "test": torch.tensor(dataset.y_test)}
        self._splits = {
            s: SplitRecorder(s, ys[s], identity[:, ys[s]], self._condition) for s in logits
        }
        self._epoch, self._diverged = -1, ""
        self._add(logits)
        message = f"A run of {name} wasn't stored: record() needs {epochs} calls."
        self._unfinished = weakref.finalize(self, warnings.warn, message)

    def record(self) -> None:
        """Read which examples are correct. Its modes and torch's random state stay as they were."""
        if self._epoch == self._condition.epochs:
            raise InputError(
                f"All {self._epoch} epochs are recorded. Make a Recorder for each run."
            )
        self._add(self._evaluate()[0])
        if self._epoch == self._condition.epochs:
            self._commit()
            self._unfinished.detach()

    def _add(self, logits: dict[str, Tensor]) -> None:
        self._epoch += 1
        for split, recorder in self._splits.items():
            recorder.record(logits[split][:, self._order].T.contiguous()[None])
            if not (math.isfinite(loss := recorder.losses[-1][0]) or self._diverged):
                self._diverged = f"{split} loss was {loss} after epoch {self._epoch}"
                warnings.warn(
                    f"The run will be stored as diverged: {self._diverged}.", stacklevel=3
                )

    @torch.no_grad()
    def _evaluate(self) -> tuple[dict[str, Tensor], dict[str, np.ndarray]]:
        modes = {module: module.training for module in self._model.modules()}
        like = next(self._model.parameters(), torch.empty(0))
        logits, labels = {}, {}
        try:
            self._model.eval()
            with torch.random.fork_rng(devices=[like.device] if like.is_cuda else []):
                for split, source in self._sources.items():
                    found = [(self._forward(x, like), y) for x, y in _batches(source)]
                    logits[split] = torch.cat([z for z, _ in found])
                    labels[split] = np.concatenate([np.ravel(y) for _, y in found])
        finally:
            for module, mode in modes.items():
                module.training = mode
        return logits, labels

    def _forward(self, x: Tensor, like: Tensor) -> Tensor:
        output = self._model(x.to(like) if x.is_floating_point() else x.to(like.device))
        output = getattr(output, "logits", output)
        if not isinstance(output, Tensor) or output.ndim > 2 or output.shape[:1] != x.shape[:1]:
            raise InputError("The model must return logits, as a tensor [examples, classes].")
        output = output.float().cpu().reshape(len(x), -1)
        # One logit is the log-odds of class 1.
        return torch.cat([torch.zeros_like(output), output], 1) if output.shape[1] == 1 else output

    def _taken(self) -> set[int]:
        return set(self._store.survey().members[self._id])

    def _commit(self) -> None:
        with self._store.files.locked():
            taken, member = self._taken(), self._member
            if member is None or member in taken:
                member = min(set(range(len(taken) + 1)) - taken)
            self._store.ledger.commit(self._results(member))
        if self._member not in (None, member):
            message = f"Another run has stored member {self._member}, so this one is {member}."
            warnings.warn(message, stacklevel=3)

    def _results(self, member: int) -> BlockResults:
        tables, keys = {}, Keys(self._id, [member])
        if not self._diverged:
            tables = learning_tables(self._splits.values(), [0], keys, None)
        about = provenance(str(next(self._model.parameters(), torch.empty(0)).device))
        reasons = {member: self._diverged} if self._diverged else {}
        seconds = time.perf_counter() - self._started
        return BlockResults.of(self._id, [member], reasons, tables, seconds, about)


def _describe(model: nn.Module, name: str, config: Mapping[str, object]) -> str:
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    for key, value in config.items():
        parts = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(part, str | Real | None) for part in parts):
            raise InputError(f"config[{key!r}] must be text, a number, None or a list of those.")
    settings = ",".join(f"{key}={format_value(value)}" for key, value in sorted(config.items()))
    layers = re.sub(r" at 0x[0-9a-f]+", "", repr(model))
    content = {"layers": layers, "sizes": [list(p.shape) for p in model.parameters()]}
    return f"{RECORDED}{name}{f'[{settings}]' * bool(settings)}@{digest(content)[:8]}"


def _load(data: Data) -> Dataset:
    """The copy that the store describes. Nothing is held out, since the loop trains on it all."""
    if not isinstance(data, Data) or isinstance(data.source, str) or isinstance(data.test, str):
        raise InputError(
            "data must be Data(train, test=test), each a torch Dataset or (inputs, labels)."
        )
    if data.subsample or data.classes:
        raise InputError("A Recorder reads every example. Give it the subset that you train on.")
    if data.test is not None:
        return loading.load(data)
    twice = loading.load(dataclasses.replace(data, test=data.source))
    names = {"train": twice.example_names("train"), "test": []}
    return dataclasses.replace(twice, x_test=twice.x_test[:0], y_test=twice.y_test[:0], names=names)


def _batches(source: Any) -> Iterator[tuple[Tensor, Any]]:
    try:
        if isinstance(source, tuple):
            source = TensorDataset(*(torch.as_tensor(part) for part in source))
        for batch in DataLoader(source, _BATCH):
            yield batch[0], batch[1]
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The data can't be batched for the model ({error}). Give tensors, with whole labels."
        ) from error


def _class_order(dataset: Dataset, labels: np.ndarray, outputs: int) -> list[int]:
    """The model's outputs in the order of the store's classes, and then any that no example has."""
    if labels.dtype.kind not in "biuf" or not 0 <= labels.min() <= labels.max() < outputs:
        raise InputError(f"Labels must index the model's {outputs} outputs, counting from 0.")
    used = [int(labels[np.argmax(dataset.y_train == k)]) for k in range(len(dataset.classes))]
    return used + sorted(set(range(outputs)) - set(used))
