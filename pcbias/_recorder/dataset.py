"""Checks a Recorder's `Data`, and makes the `Dataset` whose examples and PCs the store keeps."""

import dataclasses
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset
from torch.utils.data import Dataset as TorchDataset

from pcbias._base.errors import InputError
from pcbias._conditions.data import Data
from pcbias._data import loading
from pcbias._data.dataset import Dataset
from pcbias._data.loading import default_name
from pcbias._data.readers.groups import by_split, require_sizes
from pcbias._recorder.model import main_input
from pcbias._recorder.split import Split


def checked_data(data: Any) -> Data:
    """A DataLoader stands for a `Data` with no test split."""
    data = Data(data) if isinstance(data, DataLoader) else data
    if not isinstance(data, Data) or any(
        isinstance(s, str | dict)  # A path, or Hugging Face's DatasetDict.
        for s in (data.source, data.test)
    ):
        raise InputError(
            "data must be Data(train, test=test), each a torch Dataset, a DataLoader or "
            "(inputs, labels)."
        )
    if data.subsample or data.classes:
        raise InputError("A Recorder reads every example. Give it the subset that you train on.")
    if data.group_column:
        raise InputError("A Recorder's inputs go to the model whole. Give Data(..., groups=...).")
    if data.relabel:
        raise InputError("A Recorder can't relabel. Give it the labels that you train on.")
    return data


def sources_by_split(data: Data) -> dict[str, Any]:
    """A test frame's columns are put in the training frame's order."""
    train, test = data.source, data.test
    if isinstance(train, tuple) and isinstance(test, tuple):
        ours, theirs = (list(getattr(x, "columns", ())) for x, _ in (train, test))
        if ours != theirs and set(ours) == set(theirs):
            test = test[0][ours], test[1]
    return {"train": train} | ({} if test is None else {"test": test})


def as_dataset(data: Data, splits: dict[str, Split]) -> Dataset:
    """Without a test split, none is held out, since the loop trains on every example."""
    collated = [split for split in splits.values() if not split.has_plain_items]
    longest = max(map(_longest_sequence, collated), default=0)
    kept = []
    for split in splits.values():
        source = _Collated(split, longest) if split in collated else split.source
        whole = isinstance(source, tuple) or len(split.rows) == len(source)
        kept.append(source if whole else Subset(source, split.rows))
    given = data.source.dataset if isinstance(data.source, DataLoader) else data.source
    name = data.name or default_name(given)
    groups = None if data.groups is None else _of_recorded_rows(data.groups, splits)
    data = dataclasses.replace(data, source=kept[0], test=kept[-1], name=name, groups=groups)
    found = loading.load(data, as_given=True)
    if "test" in splits:
        return found
    names = {"train": found.example_names("train"), "test": []}
    own = found.groups and found.groups[: len(found.y_train)]
    x, y = found.x_test[:0], found.y_test[:0]
    return dataclasses.replace(found, x_test=x, y_test=y, names=names, groups=own)


def _of_recorded_rows(given: Any, splits: dict[str, Split]) -> Any:
    """Groups are of a loader's whole dataset, since its sampler's examples have no one order."""
    found = by_split(given)
    sources = (split.source for split in splits.values())
    require_sizes(found, [len(each[1] if isinstance(each, tuple) else each) for each in sources])
    own = [values[split.rows] for values, split in zip(found, splits.values(), strict=False)]
    return own if len(own) == 2 else own[0]


def class_order(dataset: Dataset, splits: dict[str, Split], outputs: int) -> list[int]:
    """The model's outputs in the order of the store's classes, and then any that no example has."""
    labels = np.concatenate([split.labels for split in splits.values()])
    if not 0 <= labels.min() <= labels.max() < outputs:
        raise InputError(
            f"Labels must index the model's {outputs} outputs, counting from 0. If some examples "
            "have no label, give the Recorder a Subset without them."
        )
    classes = np.concatenate([dataset.y_train, dataset.y_test])
    pairs = np.unique([classes, labels], axis=1) if len(classes) == len(labels) else None
    if pairs is None or any(len(set(side)) < len(side) for side in pairs):
        raise InputError(
            "The data's classes and the labels that the model is given don't match one to one. "
            "Give each class one name and one number, in every split."
        )
    used = pairs[1].astype(int).tolist()
    return used + sorted(set(range(outputs)) - set(used))


class _Collated(TorchDataset[tuple[Tensor, int]]):
    """(input, label) items, each as the model would get it alone. Sequences end in zeros."""

    def __init__(self, split: Split, longest: int) -> None:
        self._split, self._longest = split, longest

    def __len__(self) -> int:
        return len(self._split.source)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        inputs, label = self._split.example(row)
        x = main_input(inputs)[0]
        return nn.functional.pad(x, (0, self._longest - len(x))) if x.ndim == 1 else x, label.item()


def _input_of(split: Split, row: int) -> Tensor:
    return main_input(split.example(row)[0])[0]


def _longest_sequence(split: Split) -> int:
    if _input_of(split, split.rows[0]).ndim != 1:
        return 0
    return max(len(_input_of(split, row)) for row in split.rows)
