"""Which parts of a batch are the model's inputs, and under which names it takes them."""

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pcbias._base.errors import InputError, first_line

Inputs = dict[str, Tensor]  # By the name of the model's argument. "" is its one positional input.
_LABEL_KEYS = "labels", "label"


class Arguments:
    """What a model's `forward` takes. It holds only names, so a loader's workers can be sent it."""

    def __init__(self, model: nn.Module) -> None:
        # torch.compile and DataParallel hide the signature of the module that they wrap.
        while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) or (
            "_orig_mod" in model._modules
        ):
            model = next(model.children())
        found = _parameters(model)
        self._open = any(p.kind is p.VAR_KEYWORD for p in found)
        named = [p for p in found if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self._names = [p.name for p in named]
        self._tensors = [  # Those that may be inputs: a flag has a default such as False.
            p.name
            for p in named
            if (p.default is None or p.default is p.empty) and p.name not in _LABEL_KEYS
        ]
        self._inner = [p.name for module in model.modules() for p in _parameters(module)]
        self._refused: set[str] = set()

    def parted(self, batch: Any) -> tuple[Inputs, Any]:
        """The inputs, with the main one first, and the labels."""
        if isinstance(batch, Mapping):
            return self._by_name(batch)
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            raise InputError(
                f"The data give a {type(batch).__name__}. Give (input, label) pairs, or dicts."
            )
        if len(batch) > 2 and len(self._tensors) > 1:
            raise InputError(
                f"The data give {len(batch)} things for each example, and forward() takes "
                f'{", ".join(self._tensors)}. Give dicts with those keys and "labels", or only '
                "(input, label) pairs."
            )
        return {"": as_tensor(batch[0])}, batch[1]

    def unnamed(self, inputs: Inputs) -> list[str]:
        """The keys that only `**kwargs` takes."""
        return sorted(inputs.keys() - {"", *self._names})

    def withdraw(self, inputs: Inputs, error: TypeError) -> None:
        """Stop passing the key that the model refused, such as an index. Training can't pass it."""
        refused = [k for k in self.unnamed(inputs) if f"keyword argument {k!r}" in str(error)]
        if not refused:
            raise InputError(
                f"The model can't be called with the data's {', '.join(inputs) or 'input'} "
                f"({first_line(error)}). Give dicts that name the inputs as forward() does."
            ) from error
        self._refused.update(refused)

    def _by_name(self, batch: Mapping[str, Any]) -> tuple[Inputs, Any]:
        label = next((key for key in _LABEL_KEYS if key in batch), None)
        inputs = {key: as_tensor(batch[key]) for key in self._names if key in batch}
        inputs = {key: value for key, value in inputs.items() if key not in _LABEL_KEYS}
        others: Inputs = {}
        for key in sorted(batch.keys() - {*inputs, *_LABEL_KEYS, *self._refused}, key=self._rank):
            with contextlib.suppress(InputError):  # Texts, paths and empty lists are no inputs.
                if (values := as_tensor(batch[key])).numel():
                    others[key] = values
        if not inputs and len(others) == 1:
            inputs, others = {"": others.popitem()[1]}, {}
        elif self._open:
            inputs, others = inputs | others, {}
        # A mask under another name than its argument's would be lost. An index is no input.
        lost = any(x.ndim > 1 for x in others.values()) and set(self._tensors) - inputs.keys()
        if label is None or not inputs or lost:
            raise InputError(
                f"The data's items have the keys {', '.join(map(str, batch))}. Give the label as "
                f'"labels", name the inputs as forward() does: {", ".join(self._names)}, and leave '
                "out the rest."
            )
        return inputs, batch[label]

    def _rank(self, key: str) -> tuple[int, str]:
        """Keys come in the order in which the model's layers name them."""
        return (self._inner.index(key) if key in self._inner else len(self._inner)), str(key)


def as_tensor(values: Any) -> Tensor:
    """A copy, since a model may work in place. A data frame's columns all become floats."""
    try:
        if isinstance(values, Tensor):
            return values.clone()
        if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
            return torch.stack(list(values))
        return torch.from_numpy(np.array(values, float if hasattr(values, "columns") else None))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"The inputs can't be batched for the model ({first_line(error)}). Give numbers of one "
            "shape, or a DataLoader whose collate_fn makes them."
        ) from error


def _parameters(module: nn.Module) -> Sequence[inspect.Parameter]:
    """A traced module has no signature, and a scripted container has no `forward`."""
    with contextlib.suppress(ValueError, AttributeError):
        return list(inspect.signature(module.forward).parameters.values())
    return []
