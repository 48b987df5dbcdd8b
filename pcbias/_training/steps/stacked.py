"""Backpropagation on a stack of dense networks, so that small members share Python's overhead.

It is written out, where autograd would put every layer's gradient in memory before it is used.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pcbias._conditions.condition import Condition
from pcbias._training.criterion import Criterion
from pcbias._training.device import autocast
from pcbias._training.kernels import products
from pcbias._training.optimisers import Rate, Updater
from pcbias._training.steps.dense_layers import layer_for
from pcbias._training.steps.learner import Learner, affine

_EVAL_ROWS = {"cpu": 128, "cuda": 512}  # For a CPU's cache, and to repay a GPU's launch.
_through_relu = torch.ops.aten.threshold_backward.grad_input


def stack_layers(networks: Sequence[nn.Sequential]) -> tuple[list[Tensor], list[Tensor]]:
    """Each layer's weights [M, out, in], and its biases [M, out, 1] if it has any.

    The networks' parameters become views of these, and so follow training at no cost.
    """
    dense = ([layer for layer in net if isinstance(layer, nn.Linear)] for net in networks)
    weights, biases = [], []
    for layers in zip(*dense, strict=True):
        weights.append(_stack([layer.weight for layer in layers]))
        if layers[0].bias is not None:
            biases.append(_stack([layer.bias for layer in layers])[:, :, None])
    return weights, biases


def _stack(parameters: Sequence[Tensor]) -> Tensor:
    if len(parameters) == 1:  # A network that trains alone is large, so it isn't copied.
        return parameters[0].detach()[None]
    stack = torch.stack([parameter.detach() for parameter in parameters])
    for parameter, own in zip(parameters, stack, strict=True):
        parameter.data = own
    return stack


class Stacked(Learner):
    def __init__(self, networks: Sequence[nn.Sequential], condition: Condition) -> None:
        self._weights, self._biases = stack_layers(networks)
        self._layers = [layer_for(weight, condition) for weight in self._weights]
        self._bias_optimiser = Updater([], self._biases, condition)
        self._condition, self._linear = condition, condition.linear
        self._criterion = Criterion(condition)

    def step(self, x: Tensor, targets: Tensor, lr: Rate) -> None:
        bias_gradients: list[Tensor] = []
        with autocast(self._condition, x.device):
            *inputs, logits = self._forward(x)
            delta = self._criterion.gradient(logits.to(x.dtype), targets)
            for i, layer in reversed(list(enumerate(self._layers))):
                if self._biases:
                    bias_gradients.insert(0, delta.sum(2, keepdim=True, dtype=x.dtype))
                below = products.times(layer.weight.mT, delta) if i else delta
                layer.update(delta.mT, inputs[i].mT, lr)
                gated = i and not self._linear
                delta = _through_relu(below, inputs[i], 0, grad_input=below) if gated else below
        self._bias_optimiser.step(bias_gradients, lr)

    def logits(self, x: Tensor) -> Tensor:
        if self._linear:
            at_zero = self._forward(x.new_zeros(len(self._weights[0]), 1, x.shape[1]))[-1]
            return affine(self.compact(), at_zero, x)
        return self._evaluate(x, -1)

    def compact(self) -> Tensor:
        return functools.reduce(torch.bmm, reversed(self._weights))

    def layers(self) -> list[Tensor]:
        return list(self._weights)

    def features(self, x: Tensor) -> Tensor:
        return self._evaluate(x, -2).mT

    def tensors(self) -> list[Tensor]:
        return [t for layer in self._layers for t in layer.tensors()] + self._bias_optimiser.state

    def _evaluate(self, x: Tensor, layer: int) -> Tensor:
        # Small results that are kept among large temporary ones would fragment the heap.
        members, width, _ = self._weights[layer].shape
        found = x.new_empty(members, width, len(x))
        size = min(len(x), _EVAL_ROWS["cpu" if x.is_cpu else "cuda"])
        with autocast(self._condition, x.device):
            # The last part overlaps the one before it, so that one kernel serves them all.
            for first in (*range(0, len(x) - size, size), len(x) - size):
                rows = x[first : first + size].expand(members, -1, -1)
                found[:, :, first : first + size] = self._forward(rows)[layer]
        return found

    def _forward(self, x: Tensor) -> list[Tensor]:
        """Each layer's input [M, features, B], and then the logits."""
        hidden = [x.mT]
        for i, weight in enumerate(self._weights):
            if i and not self._linear:
                hidden[-1].relu_()
            hidden.append(products.times(weight, hidden[-1]))
            if self._biases:
                hidden[-1] += self._biases[i]
        return hidden
