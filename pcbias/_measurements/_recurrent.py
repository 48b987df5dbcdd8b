"""Lets a recurrent network be differentiated in eval mode, which cuDNN refuses."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import nn


@contextlib.contextmanager
def differentiable_in_eval_mode(networks: Iterable["nn.Module"]) -> Iterator[None]:
    """torch's own kernels take cuDNN's place. Train mode would do too, but it turns dropout on."""
    import torch

    cudnn = torch.backends.cudnn
    kinds = torch.nn.RNNBase, torch.jit.ScriptModule  # TorchScript hides its layers' classes.
    recurrent = any(isinstance(layer, kinds) for each in networks for layer in each.modules())
    enabled = cudnn.enabled
    cudnn.enabled = enabled and not recurrent  # `cudnn.flags` would reset the other switches.
    try:
        yield
    finally:
        cudnn.enabled = enabled
