"""Which of its dataset's examples a DataLoader gives. The loader itself is never drawn from."""

import copy
import itertools
from collections.abc import Iterable, Sized
from typing import Any

import numpy as np
from torch import Tensor, distributed
from torch.utils import data

from pcbias._base.errors import InputError, first_line
from pcbias._conditions.user_code.source import is_own
from pcbias._recorder.state import Snapshot

_EPOCHS = 50  # The most that are drawn from a sampler, to see which examples it gives.
_REMEDY = "Give the Recorder a plain DataLoader of the examples that you train on, as a Subset."


def is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rows_of(loader: data.DataLoader[Any]) -> list[int]:
    """In the dataset's order, and each once, however the loader shuffles, repeats or drops them."""
    dataset = loader.dataset
    if isinstance(dataset, data.IterableDataset) or not isinstance(dataset, Sized):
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
    if type(sampler).__iter__ is data.BatchSampler.__iter__:
        sampler = sampler.sampler
    match type(sampler).__iter__:  # A subclass with its own may draw other examples.
        case data.SequentialSampler.__iter__ | data.RandomSampler.__iter__:
            return list(range(len(sampler.data_source)))
        case data.DistributedSampler.__iter__:
            return list(range(len(sampler.dataset)))
        case data.WeightedRandomSampler.__iter__:
            return list(range(len(sampler.weights)))
        case data.SubsetRandomSampler.__iter__:
            sampler = sampler.indices
    if isinstance(sampler, list | tuple | range | np.ndarray | Tensor):
        return sorted(_rows(sampler))
    return _drawn(sampler, dataset)


def _drawn(sampler: Any, dataset: Sized) -> list[int]:
    """All the examples, or the same ones in every epoch. Anything between can't be settled."""
    name, found, varies = type(sampler).__name__, set[int](), False
    with Snapshot([sampler]) as snapshot:
        snapshot.seed()
        try:
            sampler = copy.deepcopy(sampler, {id(dataset): dataset})
        except (TypeError, RuntimeError) as error:
            raise InputError(
                f"Drawing from the sampler {name} would change your epochs, since it can't be "
                f"copied ({first_line(error)}). {_REMEDY}"
            ) from error
        for epoch in range(_EPOCHS):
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
            f"{_EPOCHS} epochs, and other epochs or ranks may draw more. {_REMEDY}"
        )
    return sorted(found)


def _rows(draws: Iterable[Any]) -> set[int]:
    """Each draw is a row, or a batch of rows."""
    return {int(row) for draw in draws for row in ([draw] if type(draw) is int else np.ravel(draw))}
