"""One split of a user's data, in batches as their model takes them.

A loop may shuffle its data in place, so each example is recognised by its label and a hash of its
inputs. The user's DataLoader is only inspected: iterating it would change their epochs.
"""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    Subset,
    SubsetRandomSampler,
    WeightedRandomSampler,
    default_collate,
)

from pcbias._base.errors import InputError, first_line
from pcbias._conditions.user_code.source import is_own
from pcbias._recorder.model import Arguments, Inputs, as_bytes, as_tensor, main_input
from pcbias._recorder.undo import Undo

_BATCH = 256
_LABELS = "Labels must be whole numbers, one for each example, that index the model's outputs."
_SAMPLED_EPOCHS = 50  # The most that a sampler is run for, to see which examples it gives.
_SAMPLER_REMEDY = (
    "Give the Recorder a plain DataLoader of the examples that you train on, as a Subset."
)
Batch = tuple[Inputs, np.ndarray]  # With its labels.


class Split:
    """Its `source` is an (inputs, labels) pair, a Dataset or a DataLoader."""

    def __init__(self, source: Any, arguments: Arguments) -> None:
        self.source: Any = source
        self.rows: Sequence[int]  # The source's rows that are recorded.
        self.is_random = False  # Whether its inputs differ from one pass to the next.
        self.is_reordered = False  # Whether its collate_fn moves examples within a batch.
        self._signatures = np.empty((0, 2))
        self._arguments = arguments
        self._collate: Any = None
        self.batch_size = _BATCH
        self._options: dict[str, Any] = {}
        if isinstance(source, DataLoader):
            self.source, self.rows = source.dataset, _rows_of_loader(source)
            if isinstance(self.source, list | tuple | Tensor):  # Items, and not a pair.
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
        return self._signatures[:, 0]

    @property
    def users_objects(self) -> list[object]:
        """What reading it may change, for `Undo`."""
        return [self.source, self._collate]

    @property
    def has_plain_items(self) -> bool:
        """Whether the source's own (input, label) items are what the model gets."""
        if _is_pair(self.source):
            return True
        return self._collate is None and not isinstance(self.source[self.rows[0]], Mapping)

    def scan(self, seed: Callable[[int], None]) -> None:
        """Read the data under two seeds, to recognise each example later and see if it varies."""

        def signatures(number: int) -> np.ndarray:
            seed(number)
            return np.concatenate([*map(_signatures, self._batches())])

        if self._collate and not all(self._loader(self._keeps_order)):
            self.is_reordered = True
            self.batch_size = 1  # A batch of one has only one order.
        first, second = signatures(0), signatures(1)
        if not np.array_equal(first[:, 0], second[:, 0], equal_nan=True):
            raise InputError(
                "The data give an example another label each time that it is read. Give the "
                "Recorder the same examples without mixing, resampling or random labels."
            )
        self._signatures, self.is_random = first, not np.array_equal(first[:, 1], second[:, 1])

    def outputs(self, forward: Callable[[Inputs], Tensor]) -> Tensor:
        """[examples, outputs] in the order that `scan` saw, even if the loop has shuffled them."""
        signatures, outputs = [], []
        for batch in self._batches():
            signatures.append(_signatures(batch))
            outputs.append(forward(batch[0]))
        now, then = np.concatenate(signatures), self._signatures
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
        """Consecutive examples, read in this process."""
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
        inputs, y = _checked(*self._arguments.inputs_and_labels(batch))
        if len(y) != len(items):
            raise InputError(
                f"The collate_fn makes {len(y)} examples of {len(items)}. Give one that keeps each "
                "example once."
            )
        return inputs, y


def _by_example(inputs: Inputs) -> list[Tensor]:
    """The inputs that have a row for each example."""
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


def _signatures(batch: Batch) -> np.ndarray:
    """[examples, 2]: each one's label, and a hash of its inputs."""
    inputs, labels = batch
    rows = np.hstack([as_bytes(x).reshape(len(labels), -1) for x in _by_example(inputs)])
    return np.column_stack([labels, [hash(row.tobytes()) for row in rows]])


def is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _rows_of_loader(loader: DataLoader[Any]) -> list[int]:
    """Its examples in the dataset's order, each once, however it shuffles or repeats them."""
    dataset = loader.dataset
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
        raise InputError(
            "This DataLoader streams its examples, so they can't be told apart from one epoch to "
            "the next. Give a Dataset that has a length and can be indexed."
        )
    if loader.batch_sampler is None:
        raise InputError(
            "This DataLoader has batch_size=None, so its items may be whole batches. "
            "Give a Dataset of single examples."
        )
    if is_own(type(loader).__iter__.__module__):
        raise InputError(
            f"{type(loader).__name__} has its own __iter__, which may change its batches. Give the "
            "Recorder a plain DataLoader, with any such change in its collate_fn."
        )
    # accelerate gives each rank a share of the batches of an inner sampler.
    sampler: Any = getattr(loader.batch_sampler, "batch_sampler", loader.batch_sampler)
    if type(sampler).__iter__ is BatchSampler.__iter__:
        sampler = sampler.sampler
    match type(sampler).__iter__:  # A subclass with its own may draw other examples.
        case SequentialSampler.__iter__ | RandomSampler.__iter__:
            return list(range(len(sampler.data_source)))
        case DistributedSampler.__iter__:
            return list(range(len(sampler.dataset)))
        case WeightedRandomSampler.__iter__:
            return list(range(len(sampler.weights)))
        case SubsetRandomSampler.__iter__:
            sampler = sampler.indices
    if isinstance(sampler, list | tuple | range | np.ndarray | Tensor):
        return sorted(_rows(sampler))
    return _rows_of_sampler(sampler, dataset)


def _rows_of_sampler(sampler: Any, dataset: Sized) -> list[int]:
    """Run a copy of it. It must reach every example, or give the same ones in each epoch."""
    name, found, varies = type(sampler).__name__, set[int](), False
    with Undo([sampler]) as undo:
        undo.seed()
        try:
            sampler = copy.deepcopy(sampler, {id(dataset): dataset})
        except (TypeError, RuntimeError) as error:
            raise InputError(
                f"Drawing from the sampler {name} would change your epochs, since it can't be "
                f"copied ({first_line(error)}). {_SAMPLER_REMEDY}"
            ) from error
        for epoch in range(_SAMPLED_EPOCHS):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
            rows = _rows(itertools.islice(sampler, len(dataset)))  # It may never end.
            varies |= epoch > 0 and rows != found
            found |= rows
            if len(found) == len(dataset):
                return sorted(found)
    if varies or is_distributed():
        raise InputError(
            f"The sampler {name} drew {len(found):,} of its dataset's {len(dataset):,} examples in "
            f"{_SAMPLED_EPOCHS} epochs, and other epochs or ranks may draw more. {_SAMPLER_REMEDY}"
        )
    return sorted(found)


def _rows(draws: Iterable[Any]) -> set[int]:
    """Each draw is a row, or a batch of rows."""
    return {int(row) for draw in draws for row in ([draw] if type(draw) is int else np.ravel(draw))}
