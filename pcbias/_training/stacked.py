"""Autograd on a stack of dense networks, so that small members share Python's overhead."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pcbias._settings import Condition
from pcbias._training.learner import Learner, affine, mean_loss
from pcbias._training.optimisers import optimiser_for

_EVAL_ROWS = 512


def stack_layers(networks: Sequence[nn.Sequential]) -> tuple[list[Tensor], list[Tensor]]:
    """Each layer's weights [M, out, in], and its biases [M, out, 1] if it has any."""
    dense = ([layer for layer in net if isinstance(layer, nn.Linear)] for net in networks)
    weights, biases = [], []
    for layers in zip(*dense, strict=True):
        weights.append(torch.stack([layer.weight.detach() for layer in layers]))
        if layers[0].bias is not None:
            biases.append(torch.stack([layer.bias.detach()[:, None] for layer in layers]))
    return weights, biases


class Stacked(Learner):
    def __init__(self, networks: Sequence[nn.Sequential], condition: Condition) -> None:
        self._weights, self._biases = stack_layers(networks)
        self._optimiser = optimiser_for(self._weights, self._biases, condition)
        self._condition = condition
        for parameter in self._optimiser.parameters:
            parameter.requires_grad_()

    def step(self, x: Tensor, targets: Tensor, lr: float) -> None:
        loss = mean_loss(self._forward(x), targets, self._condition.loss).sum()
        self._optimiser.step(torch.autograd.grad(loss, self._optimiser.parameters), lr)

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        shared = x.expand(len(self._weights[0]), *x.shape)
        if self._condition.linear:
            at_zero = self._forward(torch.zeros_like(shared[:, :1]))
            return affine(self.compact(), at_zero, x)
        return torch.cat([self._forward(rows) for rows in shared.split(_EVAL_ROWS, 1)], 2)

    @torch.no_grad()
    def compact(self) -> Tensor:
        return functools.reduce(torch.bmm, reversed(self._weights))

    def layers(self) -> list[Tensor]:
        return [weight.detach() for weight in self._weights]

    @torch.no_grad()
    def features(self, x: Tensor) -> Tensor:
        shared = x.expand(len(self._weights[0]), *x.shape).split(_EVAL_ROWS, 1)
        return torch.cat([self._forward(rows, stop=-1).relu() for rows in shared], 2).mT

    def settle(self) -> list[Tensor]:
        return self._optimiser.state

    def _forward(self, x: Tensor, stop: int | None = None) -> Tensor:
        hidden = x.mT  # [M, features, B]
        for i, weight in enumerate(self._weights[:stop]):
            if i and not self._condition.linear:
                hidden = hidden.relu()
            hidden = torch.bmm(weight, hidden)
            if self._biases:
                hidden = hidden + self._biases[i]
        return hidden
