"""Autograd on a user's own network, of which nothing can be assumed."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pcbias._base.errors import InputError
from pcbias._spec.settings import Condition
from pcbias._training.steps.autograd import Autograd


class UserModule(Autograd):
    replayable = False  # Its forward pass may branch in Python.

    def __init__(self, network: nn.Sequential, condition: Condition) -> None:
        super().__init__(network, condition)
        if not self._optimiser.parameters:
            raise InputError(f"{condition.model} has no parameter that requires a gradient.")
        for module in network.modules():
            if isinstance(module, _BatchNorm):
                module.register_forward_pre_hook(_allow_a_lone_example)

    def seed(self, seeds: Iterable[int]) -> None:
        torch.manual_seed(*seeds)

    def features(self, x: Tensor) -> Tensor:
        """The input of the last nn.Linear that the network calls."""
        seen: list[Tensor] = []

        def collect(*_: object) -> Tensor:
            if not seen:
                raise InputError(f"{self._condition.model} has no nn.Linear to read features from.")
            last = seen[-1].flatten(1)
            seen.clear()
            return last

        layers = (module for module in self._network.modules() if isinstance(module, nn.Linear))
        hooks = [
            layer.register_forward_pre_hook(lambda _, x: seen.append(x[0])) for layer in layers
        ]
        hooks.append(self._network.register_forward_hook(collect))
        try:
            return self._evaluate(self._network, x)[None]
        finally:
            for hook in hooks:
                hook.remove()

    def _forward(self, network: nn.Module, x: Tensor) -> Tensor:
        return super()._forward(network, x.clone())  # It may change its input in place.


def _allow_a_lone_example(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """One value a channel has no variance, so the running statistics stand in for this batch."""
    if inputs[0].numel() == inputs[0].shape[1]:
        layer.eval()
