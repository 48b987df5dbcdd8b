"""What every way of taking a step has in common.

Shapes: M members, B examples in a batch, K classes, q inputs. Classes come before examples,
as in [M, K, B], because reductions over a short last axis don't vectorise.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcbias._training.kernels import thin
from pcbias._training.optimisers import Rate


class Learner(ABC):
    """One or more networks and their optimiser."""

    generators: Sequence[torch.Generator] = ()  # For dropout: one for each member, or none.

    @abstractmethod
    def step(self, x: Tensor, targets: Tensor, lr: Rate) -> None:
        """Take a step, each member on its own batch: x [M, B, q], one-hot [M, K, B]."""

    @abstractmethod
    def logits(self, x: Tensor) -> Tensor:
        """Every member's logits [M, K, n] in eval mode, for the same rows x [n, q]."""

    def shifted_logits(self, x: Tensor) -> Tensor:
        """The logits, perhaps with a constant added to each example's, which a softmax ignores."""
        return self.logits(x)

    @abstractmethod
    def tensors(self) -> list[Tensor]:
        """Every tensor that later steps depend on."""

    def state(self) -> Any:
        """For a checkpoint, so tensors and plain values alone."""
        return [tensor.detach() for tensor in self.tensors()]

    @torch.no_grad()
    def restore(self, state: Any) -> None:
        for tensor, saved in zip(self.tensors(), state, strict=True):
            if tensor.shape != saved.shape:  # `copy_` would broadcast it.
                raise ValueError("a tensor has another shape")
            tensor.copy_(saved)

    def seed(self, seeds: Iterable[int]) -> None:
        """Start each member's dropout afresh."""
        for generator, seed in zip(self.generators, seeds, strict=False):
            generator.manual_seed(seed)

    def compact(self) -> Tensor:
        """The product of the layers [M, K, q], with any activations left out."""
        raise TypeError("the network isn't a chain of layers")

    def jacobian(self, x: Tensor) -> Tensor:
        """The logits' derivative in the input [M, K, q], in eval mode, as a mean over rows x."""
        raise TypeError("the network has a compact matrix")

    def layers(self) -> list[Tensor]:
        """A dense network's weights [M, out, in], first layer first."""
        raise TypeError("the network isn't dense")

    def features(self, x: Tensor) -> Tensor:
        """What a non-linear network's last layer is given [M, n, width], in eval mode."""
        raise TypeError("the network is linear")


class GathersRows(ABC):
    """A learner that reads its batches from the data itself, and takes many steps in a call."""

    @abstractmethod
    def take_steps(self, x: Tensor, y: Tensor, rows: np.ndarray, rates: Sequence[float]) -> None:
        """A step at each rate. Each member takes its `rows` [M, any] of x a batch at a time."""


def affine(weights: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    """Logits [M, K, n] from compact weights [M, K, q] and bias [M, K, 1], in one product."""
    rows = thin.times_transposed(weights.flatten(0, 1)[None], x[None])
    logits = rows[0].unflatten(0, weights.shape[:2])
    return logits if bias is None else logits.add_(bias)
