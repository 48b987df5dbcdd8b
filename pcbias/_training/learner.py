"""What every way of taking a step has in common: the interface, the losses and the optimiser.

Shapes: M members, B examples in a batch, K classes, q inputs. Classes come before examples,
as in [M, K, B], because reductions over a short last axis don't vectorise.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from pcbias._settings import Condition


class Learner(ABC):
    """One or more networks and their optimiser."""

    @abstractmethod
    def step(self, x: Tensor, targets: Tensor, lr: float) -> None:
        """Take an SGD step, each member on its own batch: x [M, B, q], one-hot [M, K, B]."""

    @abstractmethod
    def logits(self, x: Tensor) -> Tensor:
        """Every member's logits [M, K, n] in eval mode, for the same rows x [n, q]."""

    @abstractmethod
    def compact(self) -> Tensor:
        """The product of the layers [M, K, q], with any activations left out."""

    @abstractmethod
    def settle(self) -> list[Tensor]:
        """Finish any work that was put off, and return every tensor that later steps depend on."""

    def layers(self) -> list[Tensor]:
        """A dense network's weights [M, out, in], first layer first. Asking changes no rounding."""
        raise TypeError("the network isn't dense")

    def features(self, x: Tensor) -> Tensor:
        """What a non-linear network's last layer is given [M, n, width], in eval mode."""
        raise TypeError("the network is linear")


def mean_loss(logits: Tensor, targets: Tensor, loss: str) -> Tensor:
    """Each member's loss [M]."""
    if loss == "squared":
        return 0.5 * (logits - targets).square().sum(1).mean(1)
    return -(logits.log_softmax(1) * targets).sum(1).mean(1)


def loss_gradient(logits: Tensor, targets: Tensor, loss: str) -> Tensor:
    """The gradient of `mean_loss` in the logits [M, K, B]."""
    outputs = logits if loss == "squared" else logits.softmax(1)
    return (outputs - targets).div_(logits.shape[2])


def affine(weights: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    """Logits [M, K, n] from compact weights [M, K, q] and bias [M, K, 1], in one product."""
    logits = (weights.flatten(0, 1) @ x.T).unflatten(0, weights.shape[:2])
    return logits if bias is None else logits.add_(bias)


class Sgd:
    """torch.optim.SGD's rule, for gradients from anywhere. Only kernels are decayed."""

    def __init__(self, kernels: Sequence[Tensor], others: Sequence[Tensor], c: Condition) -> None:
        self.parameters = [*kernels, *others]
        self._decays = [c.weight_decay] * len(kernels) + [0.0] * len(others)
        self._momentum = c.momentum
        self._velocities = [torch.zeros_like(p) for p in self.parameters] if c.momentum else []

    @property
    def state(self) -> list[Tensor]:
        return [*self.parameters, *self._velocities]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], lr: float) -> None:
        """Update in place, from gradients in the order of `parameters`."""
        lr = representable(lr, self.parameters[0].dtype) if self.parameters else lr
        for i, (parameter, gradient) in enumerate(zip(self.parameters, gradients, strict=True)):
            if self._decays[i]:
                decay = representable(self._decays[i], parameter.dtype)
                gradient = gradient.add(parameter, alpha=decay)
            if self._momentum:
                gradient = self._velocities[i].mul_(self._momentum).add_(gradient)
            parameter.sub_(gradient, alpha=lr)


def representable(factor: float, dtype: torch.dtype) -> float:
    """torch raises on a factor that overflows. Such a run should diverge like any other."""
    largest = torch.finfo(dtype).max
    return max(-largest, min(factor, largest))
