"""Names a user's model and reads its outputs, without disturbing the loop that trains it."""

import contextlib
import functools
import hashlib
import re
import sys
from collections.abc import Iterator, Mapping
from numbers import Real
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from pcbias._base.errors import InputError
from pcbias._conditions.models import RECORDED
from pcbias._conditions.naming import format_value
from pcbias._conditions.settings import digest
from pcbias._recorder.arguments import Arguments, Inputs
from pcbias._recorder.splits import Split, as_bytes, main_input
from pcbias._recorder.state import Snapshot
from pcbias._training.outputs import output_rows

_SHARDED = {"FullyShardedDataParallel", "FSDPModule", "DTensor"}  # By name: importing them is slow.


def checked(model: object) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    parts = *model.modules(), *model.parameters()
    if _SHARDED & {kind.__name__ for part in parts for kind in type(part).__mro__}:
        raise InputError(
            "This model is sharded over several ranks, so no rank can read it alone. Record a "
            "plain copy, and load the full state dict into it before each record()."
        )
    return model


def describe(
    model: nn.Module, name: str, config: Mapping[str, object], feeding: Mapping[str, object]
) -> str:
    """The `model` setting of its condition. `feeding` is what else decides the model's outputs."""
    for key, value in config.items():
        parts = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(part, str | Real | None) for part in parts):
            raise InputError(f"config[{key!r}] must be text, a number, None or a list of those.")
    settings = ",".join(f"{key}={format_value(value)}" for key, value in sorted(config.items()))
    layers = re.sub(r" at 0x[0-9a-f]+", "", repr(model))
    sizes = [None if is_lazy(p) else list(p.shape) for p in model.parameters()]
    content = {"layers": layers, "sizes": sizes} | {k: v for k, v in feeding.items() if v}
    return f"{RECORDED}{name}{f'[{settings}]' * bool(settings)}@{digest(content)[:8]}"


def weights_digest(model: nn.Module) -> str | None:
    """None if a weight isn't finite, since any two networks may diverge to the same values."""
    found = hashlib.sha256()
    for weights in (p for p in model.parameters() if not is_lazy(p)):
        if not weights.isfinite().all():
            return None
        found.update(as_bytes(weights).data)
    return found.hexdigest()[:16]


def try_out(model: nn.Module, split: Split, arguments: Arguments) -> Inputs:
    """Call the model on one batch, which builds its lazy layers. Returns the inputs it took."""
    while True:
        with Snapshot(split.users_objects):
            inputs, _ = split.batch(0, split.batch_size)
        # Lazy weights must stay and advance the generator, or the next run would draw the same.
        lazy = any(map(is_lazy, (*model.parameters(), *model.buffers())))
        kept = contextlib.nullcontext() if lazy else Snapshot(split.users_objects, model)
        try:
            with kept, _evaluating(model):
                _forward(model, inputs)
        except TypeError as error:
            arguments.withdraw(inputs, error)
        else:
            return inputs


def read_outputs(model: nn.Module, splits: dict[str, Split]) -> dict[str, Tensor]:
    """[examples, outputs] on each split."""
    with Snapshot([split.users_objects for split in splits.values()], model), _evaluating(model):
        forward = functools.partial(_forward, model)
        return {name: split.outputs(forward) for name, split in splits.items()}


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters(), torch.empty(0)).device


@contextlib.contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    with contextlib.ExitStack() as stack:
        stack.callback(_put_back, modes)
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


def _put_back(modes: dict[nn.Module, bool]) -> None:
    """Through `train`, which a layer may override. A parent comes before its children."""
    for module, mode in modes.items():
        if module.training != mode:
            module.train(mode)


def _forward(model: nn.Module, inputs: Inputs) -> Tensor:
    like = next(model.parameters(), torch.empty(0))
    moved = {
        key: x.to(like.device, like.dtype if x.is_floating_point() else x.dtype)
        for key, x in inputs.items()
    }
    output = model(moved[""]) if "" in moved else model(**moved)
    # A copy, since the model may write each batch's outputs to one buffer.
    return output_rows(output, len(main_input(moved))).to("cpu", torch.float32, copy=True)
