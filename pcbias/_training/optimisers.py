"""torch.optim's rules, for gradients from anywhere, with all their state in plain tensors."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from pcbias._conditions.settings import Condition

_ADAMW: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}


class Optimiser(ABC):
    """Only kernels are decayed. A parameter with no gradient is left as it is."""

    def __init__(self, kernels: Sequence[Tensor], others: Sequence[Tensor], c: Condition) -> None:
        self.parameters = [*kernels, *others]
        self._groups = [
            (range(len(kernels)), c.weight_decay),
            (range(len(kernels), len(self.parameters)), 0.0),
        ]
        self._condition = c
        self._slots = [[parameter, *self._memory(parameter)] for parameter in self.parameters]

    @property
    def state(self) -> list[Tensor]:
        return [tensor for kind in zip(*self._slots, strict=True) for tensor in kind]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor | None], lr: float) -> None:
        """Update in place, from gradients in the order of `parameters`."""
        for group, decay in self._groups:
            if live := [(g, *self._slots[i]) for i in group if (g := gradients[i]) is not None]:
                factors = (representable(factor, live[0][0].dtype) for factor in (lr, decay))
                self._update([list(kind) for kind in zip(*live, strict=True)], *factors)

    @abstractmethod
    def _memory(self, parameter: Tensor) -> list[Tensor]:
        """What is kept of a parameter between steps."""

    @abstractmethod
    def _update(self, tensors: list[list[Tensor]], lr: float, decay: float) -> None:
        """Take the gradients, the parameters, and each kind of `_memory`."""


class Sgd(Optimiser):
    def _memory(self, parameter: Tensor) -> list[Tensor]:
        return [torch.zeros_like(parameter)] if self._condition.momentum else []

    def _update(self, tensors: list[list[Tensor]], lr: float, decay: float) -> None:
        # On a GPU, each of these is one launch for all the layers.
        gradients, parameters, *memory = tensors
        if decay:
            gradients = list(torch._foreach_add(gradients, parameters, alpha=decay))
        for velocities in memory:
            torch._foreach_mul_(velocities, self._condition.momentum)
            torch._foreach_add_(velocities, gradients)
            gradients = velocities
        torch._foreach_add_(parameters, gradients, alpha=-lr)


class AdamW(Optimiser):
    """torch's fused kernel. It counts steps on the device, so a CUDA graph can replay it."""

    def _memory(self, parameter: Tensor) -> list[Tensor]:
        steps = parameter.new_zeros((), dtype=torch.float32)
        return [torch.zeros_like(parameter), torch.zeros_like(parameter), steps]

    def _update(self, tensors: list[list[Tensor]], lr: float, decay: float) -> None:
        gradients, parameters, means, squares, steps = tensors
        # The kernel walks through memory, so a gradient must be laid out as its parameter is.
        gradients = [
            g if g.stride() == p.stride() else torch.empty_like(p).copy_(g)
            for g, p in zip(gradients, parameters, strict=True)
        ]
        adamw(parameters, gradients, means, squares, [], steps, lr=lr, weight_decay=decay, **_ADAMW)


def optimiser_for(kernels: Sequence[Tensor], others: Sequence[Tensor], c: Condition) -> Optimiser:
    return (AdamW if c.optimizer == "adamw" else Sgd)(kernels, others, c)


def is_plain_sgd(condition: Condition) -> bool:
    """Whether an update is a multiple of the weights plus a multiple of the gradient."""
    return condition.optimizer == "sgd" and not condition.momentum


@functools.lru_cache(64)
def representable(factor: float, dtype: torch.dtype) -> float:
    """torch raises on a factor that overflows. Such a run should diverge like any other."""
    largest = torch.finfo(dtype).max
    return max(-largest, min(factor, largest))
