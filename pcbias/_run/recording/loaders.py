"""Which of its dataset's examples a DataLoader gives. They are found without drawing from it."""

import warnings
from collections.abc import Sized
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils import data

from pcbias._base.errors import InputError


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
    sampler = getattr(loader.batch_sampler, "sampler", loader.batch_sampler)
    if isinstance(sampler, data.SubsetRandomSampler):
        sampler = sampler.indices
    if isinstance(sampler, list | tuple | range | np.ndarray | Tensor):
        return sorted({int(row) for rows in sampler for row in np.ravel(rows)})
    if isinstance(sampler, data.SequentialSampler | data.RandomSampler):
        return list(range(len(sampler.data_source)))
    whole = isinstance(sampler, data.DistributedSampler | data.WeightedRandomSampler)
    if not (whole or (isinstance(sampler, Sized) and len(sampler) == len(dataset))):
        warnings.warn(
            f"There is no telling which examples a {type(sampler).__name__} draws, so all "
            f"{len(dataset):,} of its dataset are recorded. If it leaves some out, give a Subset.",
            stacklevel=2,
        )
    return list(range(len(dataset)))
