"""The user's model: which inputs it takes, how to call it in eval mode, and its name."""

import contextlib
import hashlib
import inspect
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from pcbias._base.credentials import scrubbed
from pcbias._base.errors import InputError, first_line
from pcbias._conditions.condition import digest
from pcbias._conditions.recorded import RECORDED, config_settings
from pcbias._conditions.rules import Value
from pcbias._conditions.user_code.excerpt import source_text
from pcbias._conditions.user_code.source import is_own
from pcbias._training.outputs import output_rows

Inputs = dict[str, Tensor]  # By the name of the model's argument. "" is its one positional input.
_LABEL_KEYS = "labels", "label"
_SHARDED = {"FullyShardedDataParallel", "FSDPModule", "DTensor"}  # By name: importing them is slow.


def checked_model(model: object) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    parts = *model.modules(), *model.parameters()
    if _SHARDED & {kind.__name__ for part in parts for kind in type(part).__mro__}:
        raise InputError(
            "This model is sharded over several ranks, so no rank can read it alone. Record a "
            "plain copy, and load the full state dict into it before each record()."
        )
    return model


def recorded_settings(
    model: nn.Module | None, name: str, config: Mapping[str, object], feeding: Mapping[str, object]
) -> dict[str, Value]:
    """The condition's `model`, and its config. `feeding` says how inputs reach it, if unusually."""
    for key, value in config.items():
        parts = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(part, str | Real | None) for part in parts):
            raise InputError(f"config[{key!r}] must be text, a number, None or a list of those.")
    content: dict[str, object] = {}
    if model is not None:
        sizes = [None if is_lazy(p) else list(p.shape) for p in model.parameters()]
        content = {"layers": _layers(model), "sizes": sizes} | {
            k: v for k, v in feeding.items() if v
        }
    return {"model": f"{RECORDED}{name}@{digest(content)[:8]}"} | config_settings(config)


def model_source(model: nn.Module, measurements: Sequence[object]) -> str:
    """Its layers as a comment, then those of its classes that are the user's, and the functions."""
    kinds = dict.fromkeys(type(each) for each in model.modules() if is_own(type(each).__module__))
    layers = "".join(f"# {scrubbed(line)}\n" for line in _layers(model).splitlines())
    return f"{layers}\n{source_text([*kinds, *measurements])}".strip() + "\n"


def _layers(model: nn.Module) -> str:
    return re.sub(r" at 0x[0-9a-f]+", "", repr(model))


def weights_digest(model: nn.Module) -> str | None:
    """None if a weight isn't finite, since any two networks may diverge to the same values."""
    found = hashlib.sha256()
    for weights in (p for p in model.parameters() if not is_lazy(p)):
        if not weights.isfinite().all():
            return None
        found.update(as_bytes(weights).data)
    return found.hexdigest()[:16]


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters(), torch.empty(0)).device


@contextlib.contextmanager
def on_card(model: nn.Module) -> Iterator[None]:
    """A model that is on the CPU moves to the card and back. Its parameters keep their identity."""
    with contextlib.ExitStack() as stack:
        if device_of(model).type == "cpu":
            stack.callback(model.cpu)
            model.to("cuda")
        yield


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode without gradients. It leaves autocast, `torch.compile` and other ranks alone."""
    modes = {module: module.training for module in model.modules()}
    with contextlib.ExitStack() as stack:
        stack.callback(_restore_modes, modes)
        model.eval()
        stack.enter_context(torch.no_grad())
        # Autocast would cache weights that have no gradient, and training would then use them.
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        if "torch._dynamo" in sys.modules:  # Our batches would change how training is compiled.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for module in modes:
            if isinstance(module, nn.parallel.DistributedDataParallel):
                # Its own forward exchanges buffers with the other ranks, which may not record.
                stack.enter_context(mock.patch.object(module, "forward", module.module.__call__))
        yield


def _restore_modes(modes: dict[nn.Module, bool]) -> None:
    """Through `train`, which a layer may override. A parent comes before its children."""
    for module, mode in modes.items():
        if module.training != mode:
            module.train(mode)


def forward(model: nn.Module, inputs: Inputs) -> Tensor:
    """[examples, outputs], on the CPU."""
    like = next(model.parameters(), torch.empty(0))
    moved = {
        key: x.to(like.device, like.dtype if x.is_floating_point() else x.dtype)
        for key, x in inputs.items()
    }
    output = model(moved[""]) if "" in moved else model(**moved)
    # A copy, since the model may write each batch's outputs to one buffer.
    return output_rows(output, len(main_input(moved))).to("cpu", torch.float32, copy=True)


class Arguments:
    """What a model's `forward` takes. It holds only names, so a loader's workers can be sent it."""

    def __init__(self, model: nn.Module) -> None:
        # torch.compile and DataParallel hide the signature of the module that they wrap.
        while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) or (
            "_orig_mod" in model._modules
        ):
            model = next(model.children())
        found = _parameters(model)
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in found)
        named = [p for p in found if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self._names = [p.name for p in named]
        self._tensors = [  # Those that may be inputs: a flag has a default such as False.
            p.name
            for p in named
            if (p.default is None or p.default is p.empty) and p.name not in _LABEL_KEYS
        ]
        self._in_layers = [p.name for module in model.modules() for p in _parameters(module)]
        self._refused: set[str] = set()

    def inputs_and_labels(self, batch: Any) -> tuple[Inputs, Any]:
        """Take a batch apart. The main input comes first."""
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
        """Stop passing a key that the model refused, such as an index. It can't be an input."""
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
            with contextlib.suppress(InputError):  # Texts, paths and empty lists aren't inputs.
                if (values := as_tensor(batch[key])).numel():
                    others[key] = values
        if not inputs and len(others) == 1:
            inputs, others = {"": others.popitem()[1]}, {}
        elif self._takes_any:
            inputs, others = inputs | others, {}
        # An array under the wrong key, such as a mask, would be dropped. An index may be.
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
        return (
            self._in_layers.index(key) if key in self._in_layers else len(self._in_layers)
        ), str(key)


def main_input(inputs: Inputs) -> Tensor:
    """The one that the store keeps a copy of."""
    return next(iter(inputs.values()))


def as_bytes(values: Tensor) -> np.ndarray:
    return values.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()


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
