"""A split of a user's data, in batches as their model takes it, and which example each row is."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Subset, default_collate

from pcbias._base.errors import InputError
from pcbias._recorder.arguments import Arguments, Inputs, as_tensor
from pcbias._recorder.loaders import rows_of

_BATCH = 256
_LABELS = "Labels must be whole numbers, one for each example, that index the model's outputs."
Batch = tuple[Inputs, np.ndarray]  # With its labels.


class Split:
    """From an (inputs, labels) pair, a Dataset or a DataLoader."""

    def __init__(self, source: Any, arguments: Arguments) -> None:
        self.source: Any = source
        self.rows: Sequence[int]  # Those of the source that are recorded.
        self.is_random = False  # Whether its inputs differ from one pass to the next.
        self.is_reordered = False  # Whether its collate_fn moves examples within a batch.
        self._marks = np.empty((0, 2))  # Each example's label, and a hash of its inputs.
        self._arguments = arguments
        self._collate: Any = None
        self.batch_size = _BATCH
        self._options: dict[str, Any] = {}
        if isinstance(source, DataLoader):
            self.source, self.rows = source.dataset, rows_of(source)
            if isinstance(self.source, list | tuple | Tensor):  # These hold items, and are no pair.
                self.source = Subset(source.dataset, range(len(self.source)))
            self._collate = None if source.collate_fn is default_collate else source.collate_fn
            self.batch_size = getattr(source.batch_sampler, "batch_size", None) or _BATCH
            self._options = {
                "num_workers": source.num_workers,
                "worker_init_fn": source.worker_init_fn,
                "multiprocessing_context": source.multiprocessing_context,
            }
        else:
            self.rows = range(len(source[0] if _is_pair(source) else source))
        if not self.rows:
            raise InputError("A split of the data is empty. Give at least one example.")

    @property
    def labels(self) -> np.ndarray:
        return self._marks[:, 0]

    @property
    def users_objects(self) -> list[object]:
        """All that reading it can change."""
        return [self.source, self._collate]

    @property
    def has_plain_items(self) -> bool:
        """Whether the source's own (input, label) items are what the model gets."""
        if _is_pair(self.source):
            return True
        return self._collate is None and not isinstance(self.source[self.rows[0]], Mapping)

    def survey(self, seed: Callable[[int], None]) -> None:
        """Read the data under two seeds, to know each example again and to see if they vary."""

        def marks(number: int) -> np.ndarray:
            seed(number)
            return np.concatenate([*map(_marks, self._batches())])

        if self._collate and not all(self._loader(self._keeps_order)):
            self.is_reordered = True
            self.batch_size = 1  # A batch of one has only one order.
        first, second = marks(0), marks(1)
        if not np.array_equal(first[:, 0], second[:, 0], equal_nan=True):
            raise InputError(
                "The data give an example another label each time that it is read. Give the "
                "Recorder the same examples without mixing, resampling or random labels."
            )
        self._marks, self.is_random = first, not np.array_equal(first[:, 1], second[:, 1])

    def outputs(self, forward: Callable[[Inputs], Tensor]) -> Tensor:
        """[examples, outputs] in the order of the survey, even if the loop has shuffled them."""
        marks, outputs = [], []
        for batch in self._batches():
            marks.append(_marks(batch))
            outputs.append(forward(batch[0]))
        now, then = np.concatenate(marks), self._marks
        if np.array_equal(now[order := np.lexsort(now.T)], then[places := np.lexsort(then.T)]):
            return torch.cat(outputs)[order[np.argsort(places)]]
        # Augmentation may start at any epoch. Then only the labels show that no example has moved.
        shuffled = not self.is_random and np.array_equal(np.sort(now[:, 1]), np.sort(then[:, 1]))
        if np.array_equal(now[:, 0], then[:, 0]) and not shuffled:
            self.is_random = True
            return torch.cat(outputs)
        raise InputError(
            "The data have changed since the Recorder was made, so the outputs can't be paired "
            "with its examples. Give it a copy of the data, which your loop leaves alone."
        )

    def example(self, row: int) -> Batch:
        """A row of the source, as a batch of one."""
        return self._collated([self.source[row]])

    def batch(self, first: int, size: int) -> Batch:
        """Of consecutive examples, read in this process."""
        if _is_pair(self.source):
            x, y = (getattr(part, "iloc", part)[first : first + size] for part in self.source)
            return _checked({"": as_tensor(x)}, y)
        return self._collated([self.source[row] for row in self.rows[first : first + size]])

    def _keeps_order(self, items: list[Any]) -> bool:
        """Whether moving the last item to the front does the same to their batch."""
        (inputs, y), (moved, moved_y) = map(self._collated, (items, items[-1:] + items[:-1]))
        alone = np.concatenate([self._collated([item])[1] for item in items])
        if not (np.array_equal(y, alone) and np.array_equal(np.roll(y, 1), moved_y)):
            return False
        return all(
            a.shape == b.shape and torch.allclose(a.roll(1, 0).double(), b.double(), atol=1e-4)
            for a, b in zip(_by_example(inputs), _by_example(moved), strict=False)
        )

    def _batches(self) -> Iterator[Batch]:
        if _is_pair(self.source):
            return (self.batch(row, _BATCH) for row in range(0, len(self.source[0]), _BATCH))
        return self._loader(self._collated)

    def _loader(self, collate: Callable[[list[Any]], Any]) -> Iterator[Any]:
        chosen = Subset(self.source, self.rows)
        return iter(DataLoader(chosen, self.batch_size, collate_fn=collate, **self._options))

    def _collated(self, items: list[Any]) -> Batch:
        if self._collate:
            batch = self._collate([*map(copy.copy, items)])  # It may sort them, or pop their keys.
        elif isinstance(items[0], Mapping):
            batch = {key: [item[key] for item in items] for key in items[0]}
        elif isinstance(items[0], tuple | list):
            batch = [list(part) for part in zip(*items, strict=False)]
        else:
            batch = items[0]
        inputs, y = _checked(*self._arguments.parted(batch))
        if len(y) != len(items):
            raise InputError(
                f"The collate_fn makes {len(y)} examples of {len(items)}. Give one that keeps each "
                "example once."
            )
        return inputs, y


def main_input(inputs: Inputs) -> Tensor:
    return next(iter(inputs.values()))


def as_bytes(values: Tensor) -> np.ndarray:
    return values.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()


def _by_example(inputs: Inputs) -> list[Tensor]:
    """Those that have a row for each example."""
    return [x for x in inputs.values() if x.shape[:1] == main_input(inputs).shape[:1]]


def _is_pair(source: Any) -> bool:
    return isinstance(source, tuple)


def _checked(inputs: Inputs, values: Any) -> Batch:
    try:
        labels = as_tensor(values.tolist() if hasattr(values, "tolist") else values)
    except InputError as error:
        raise InputError(_LABELS) from error
    if labels.numel() != len(x := main_input(inputs)):
        raise InputError(
            f"Inputs of shape {list(x.shape)} have {labels.numel()} labels. {_LABELS} The examples "
            "must lie along the inputs' first axis."
        )
    return inputs, labels.cpu().double().numpy().ravel()


def _marks(batch: Batch) -> np.ndarray:
    inputs, labels = batch
    rows = np.hstack([as_bytes(x).reshape(len(labels), -1) for x in _by_example(inputs)])
    return np.column_stack([labels, [hash(row.tobytes()) for row in rows]])
