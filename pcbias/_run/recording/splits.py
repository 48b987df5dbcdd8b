"""A split of a user's data, in batches as their model takes it, and always in one order."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset, default_collate

from pcbias._base.errors import InputError, first_line
from pcbias._run.recording.loaders import rows_of

_BATCH = 256
_LABEL_KEYS = "labels", "label"
_LABELS = "Labels must be whole numbers, one for each example, that index the model's outputs."
Inputs = dict[str, Tensor]  # By the name of the model's argument. "" is its one positional input.


class Split:
    """From an (inputs, labels) pair, a Dataset or a DataLoader."""

    def __init__(self, source: Any, model: nn.Module) -> None:
        self.source: Any = source
        self.rows: Sequence[int]  # Those of the source that are recorded.
        self.labels = np.empty(0)  # As the first pass found them.
        self._arguments: list[str] = []
        with contextlib.suppress(ValueError):  # A traced model has no signature.
            self._arguments = list(inspect.signature(model.forward).parameters)
        self._collate: Any = None
        self._options: dict[str, Any] = {"batch_size": _BATCH}
        if isinstance(source, DataLoader):
            self.source, self.rows = source.dataset, rows_of(source)
            if isinstance(self.source, list | tuple | Tensor):  # These hold items, and are no pair.
                self.source = Subset(source.dataset, range(len(self.source)))
            self._collate = None if source.collate_fn is default_collate else source.collate_fn
            self._options = {
                "batch_size": getattr(source.batch_sampler, "batch_size", None) or _BATCH,
                "num_workers": source.num_workers,
                "worker_init_fn": source.worker_init_fn,
            }
        else:
            self.rows = range(len(source[0] if _is_pair(source) else source))
        if not self.rows:
            raise InputError("A split of the data is empty. Give at least one example.")

    @property
    def has_plain_items(self) -> bool:
        """Whether the source's own (input, label) items are what the model gets."""
        if _is_pair(self.source):
            return True
        return self._collate is None and not isinstance(self.source[self.rows[0]], Mapping)

    def batches(self) -> Iterator[Inputs]:
        """One pass. The first gathers the labels, and later ones check their first batch's."""
        first, labels = not len(self.labels), []
        for i, (inputs, y) in enumerate(self._batches()):
            if first:
                labels.append(_labels(y, inputs))
            elif i == 0:
                self._check_order(_labels(y, inputs))
            yield inputs
        if first:
            self.labels = np.concatenate(labels)

    def example(self, row: int) -> tuple[Inputs, np.ndarray]:
        """A row of the source, as a batch of one."""
        inputs, y = (
            self._slice(row, 1) if _is_pair(self.source) else self._batch([self.source[row]])
        )
        return inputs, _labels(y, inputs)

    def _check_order(self, first: np.ndarray) -> None:
        if not np.array_equal(first, self.labels[: len(first)]):
            warnings.warn(
                "The data's labels have changed since the Recorder was made. If they were "
                "shuffled in place, its scores are of the wrong examples: give it a copy.",
                stacklevel=2,
            )

    def _batches(self) -> Iterator[tuple[Inputs, Any]]:
        if _is_pair(self.source):
            return (self._slice(row, _BATCH) for row in self.rows[::_BATCH])
        chosen = Subset(self.source, self.rows)
        return iter(DataLoader(chosen, collate_fn=self._batch, **self._options))

    def _slice(self, row: int, size: int) -> tuple[Inputs, Any]:
        x, y = (getattr(part, "iloc", part)[row : row + size] for part in self.source)
        return {"": _tensor(x)}, y

    def _batch(self, items: list[Any]) -> tuple[Inputs, Any]:
        if self._collate:
            batch = self._collate(items)
        elif isinstance(items[0], Mapping):
            batch = {key: [item[key] for item in items] for key in items[0]}
        elif isinstance(items[0], tuple | list):
            batch = [list(part) for part in zip(*items, strict=False)]
        else:
            batch = items[0]
        if isinstance(batch, Mapping):
            return self._by_name(batch)
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            raise InputError(
                f"The data give a {type(batch).__name__}. Give (input, label) pairs, or dicts."
            )
        return {"": _tensor(batch[0])}, batch[1]

    def _by_name(self, batch: Mapping[str, Any]) -> tuple[Inputs, Any]:
        label = next((key for key in _LABEL_KEYS if key in batch), None)
        others = [key for key in batch if key not in _LABEL_KEYS]
        named = [key for key in self._arguments if key in others]
        if label is None or not (named or len(others) == 1):
            raise InputError(
                f"The data's items have the keys {', '.join(map(str, batch))}. Give the label as "
                f'"labels", and name the inputs as forward() does: {", ".join(self._arguments)}.'
            )
        inputs = {key: batch[key] for key in named} or {"": batch[others[0]]}
        return {key: _tensor(value) for key, value in inputs.items()}, batch[label]


def _is_pair(source: Any) -> bool:
    return isinstance(source, tuple)


def _tensor(values: Any) -> Tensor:
    """A copy, since a model may work in place. A data frame's columns all become floats."""
    try:
        if isinstance(values, Tensor):
            return values.clone()
        if isinstance(values, list | tuple) and isinstance(values[0], Tensor):
            return torch.stack(list(values))
        return torch.from_numpy(np.array(values, float if hasattr(values, "columns") else None))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"The inputs can't be batched for the model ({first_line(error)}). Give numbers of one "
            "shape, or a DataLoader whose collate_fn makes them."
        ) from error


def _labels(values: Any, inputs: Inputs) -> np.ndarray:
    try:
        labels = _tensor(values.tolist() if hasattr(values, "tolist") else values)
    except InputError as error:
        raise InputError(_LABELS) from error
    if labels.numel() != len(next(iter(inputs.values()))):
        raise InputError(_LABELS)
    return labels.cpu().double().numpy().ravel()
