"""The copy of a recorded loop's data that the store describes."""

import dataclasses
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset
from torch.utils.data import Dataset as TorchDataset

from pcbias._base.errors import InputError
from pcbias._data import loading
from pcbias._data.dataset import Dataset
from pcbias._data.readers.in_memory import title
from pcbias._run.recording.splits import Split
from pcbias._spec.data import Data

_DRAWS = 8  # Of examples, to see whether they are transformed at random.


def checked(data: Any) -> Data:
    """A DataLoader stands for a `Data` with no test split."""
    data = Data(data) if isinstance(data, DataLoader) else data
    if not isinstance(data, Data) or isinstance(data.source, str) or isinstance(data.test, str):
        raise InputError(
            "data must be Data(train, test=test), each a torch Dataset, a DataLoader or "
            "(inputs, labels)."
        )
    if data.subsample or data.classes:
        raise InputError("A Recorder reads every example. Give it the subset that you train on.")
    return data


def load(data: Data, splits: dict[str, Split]) -> Dataset:
    """Nothing is held out, since the loop trains on it all."""
    collated = [split for split in splits.values() if not split.has_plain_items]
    longest = max(map(_longest_sequence, collated), default=0)
    sources = []
    for split in splits.values():
        source = _Collated(split, longest) if split in collated else split.source
        whole = isinstance(source, tuple) or len(split.rows) == len(source)
        sources.append(source if whole else Subset(source, split.rows))
    given = data.source.dataset if isinstance(data.source, DataLoader) else data.source
    name = data.name or title(given)
    found = loading.load(dataclasses.replace(data, source=sources[0], test=sources[-1], name=name))
    if "test" in splits:
        return found
    names = {"train": found.example_names("train"), "test": []}
    return dataclasses.replace(found, x_test=found.x_test[:0], y_test=found.y_test[:0], names=names)


def warn_of_augmentation(split: Split) -> None:
    rows = split.rows[:_DRAWS]
    if not all(torch.equal(_main_input(split, row), _main_input(split, row)) for row in rows):
        warnings.warn(
            "The data are transformed at random, so every record sees other inputs, and the scores "
            "are noisier. Give the Recorder the same examples without augmentation.",
            stacklevel=3,
        )


def class_order(dataset: Dataset, labels: np.ndarray, outputs: int) -> list[int]:
    """The model's outputs in the order of the store's classes, and then any that no example has."""
    if not 0 <= labels.min() <= labels.max() < outputs:
        raise InputError(f"Labels must index the model's {outputs} outputs, counting from 0.")
    used = labels[np.unique(dataset.y_train, return_index=True)[1]].astype(int).tolist()
    return used + sorted(set(range(outputs)) - set(used))


class _Collated(TorchDataset[tuple[Tensor, int]]):
    """(input, label) items, each as the model would get it alone. Sequences end in zeros."""

    def __init__(self, split: Split, longest: int) -> None:
        self._split, self._longest = split, longest

    def __len__(self) -> int:
        return len(self._split.source)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        inputs, label = self._split.example(row)
        x = next(iter(inputs.values()))[0]
        return nn.functional.pad(x, (0, self._longest - len(x))) if x.ndim == 1 else x, label.item()


def _main_input(split: Split, row: int) -> Tensor:
    return next(iter(split.example(row)[0].values()))[0]


def _longest_sequence(split: Split) -> int:
    if _main_input(split, split.rows[0]).ndim != 1:
        return 0
    return max(len(_main_input(split, row)) for row in split.rows)
