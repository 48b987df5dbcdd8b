"""Names a user's model and reads its outputs, without disturbing the loop that trains it."""

import contextlib
import random
import re
from collections.abc import Iterator, Mapping
from numbers import Real

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from pcbias._base.errors import InputError
from pcbias._run.recording.splits import Inputs, Split
from pcbias._spec.models import RECORDED
from pcbias._spec.naming import format_value
from pcbias._spec.settings import digest
from pcbias._training.outputs import output_rows


def describe(model: nn.Module, name: str, config: Mapping[str, object]) -> str:
    """The `model` setting of its condition."""
    for key, value in config.items():
        parts = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(part, str | Real | None) for part in parts):
            raise InputError(f"config[{key!r}] must be text, a number, None or a list of those.")
    settings = ",".join(f"{key}={format_value(value)}" for key, value in sorted(config.items()))
    layers = re.sub(r" at 0x[0-9a-f]+", "", repr(model))
    sizes = [None if is_lazy(p) else list(p.shape) for p in model.parameters()]
    content = {"layers": layers, "sizes": sizes}
    return f"{RECORDED}{name}{f'[{settings}]' * bool(settings)}@{digest(content)[:8]}"


def build_lazy_layers(model: nn.Module, split: Split) -> None:
    """Their weights must advance the generator, or the next run would start from the same ones."""
    if any(map(is_lazy, (*model.parameters(), *model.buffers()))):
        with generators_kept(model):
            inputs, _ = split.example(split.rows[0])
        with _evaluating(model):
            _forward(model, inputs)


def read_outputs(model: nn.Module, splits: dict[str, Split]) -> dict[str, Tensor]:
    """[examples, outputs] on each split."""
    with generators_kept(model), _evaluating(model):
        return {
            name: torch.cat([_forward(model, inputs) for inputs in split.batches()])
            for name, split in splits.items()
        }


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters(), torch.empty(0)).device


@contextlib.contextmanager
def generators_kept(model: nn.Module) -> Iterator[None]:
    """Afterwards, Python's, numpy's and torch's generators are as they were."""
    python, numpy, device = random.getstate(), np.random.get_state(), device_of(model)
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextlib.contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def _forward(model: nn.Module, inputs: Inputs) -> Tensor:
    like = next(model.parameters(), torch.empty(0))
    moved = {
        key: x.to(like.device, like.dtype if x.is_floating_point() else x.dtype)
        for key, x in inputs.items()
    }
    output = model(moved[""]) if "" in moved else model(**moved)
    return output_rows(output, len(next(iter(moved.values())))).float().cpu()
