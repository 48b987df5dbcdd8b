"""The class-space step for a stack of dense linear networks.

The loss reaches the layers only through their product W, which has K rows. So a step passes K
vectors through the layers, not the B examples of the batch:

    down    S_L = W_L,  S_l = S_{l+1} W_l,  W = S_1
    loss    δ = ∂loss/∂logits,  G_1 = δ X
    up      ∂loss/∂W_l = S_{l+1}ᵀ G_l,  G_{l+1} = G_l W_lᵀ + (Σ_batch δ) b_lᵀ

This is the gradient that backpropagation gives, with the products in another order.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pcbias._conditions.condition import Condition
from pcbias._training.criterion import Criterion
from pcbias._training.kernels import thin
from pcbias._training.optimisers import Rate, Updater
from pcbias._training.steps.dense_layers import TopLayer, layer_for
from pcbias._training.steps.learner import Learner, affine
from pcbias._training.steps.stacked import stack_layers


class DenseLinear(Learner):
    def __init__(self, networks: Sequence[nn.Sequential], condition: Condition) -> None:
        weights, self._biases = stack_layers(networks)
        members, classes, _ = weights[-1].shape
        self._layers = [layer_for(weight, condition) for weight in weights[:-1]]
        self._layers.append(TopLayer(weights[-1], condition))
        self._bias_optimiser = Updater([], self._biases, condition)
        self._identity = torch.eye(classes).to(weights[0]).repeat(members, 1, 1)
        self._criterion = Criterion(condition)

    def step(self, x: Tensor, targets: Tensor, lr: Rate) -> None:
        (weights, *above), bias = self._down()
        logits = thin.times_transposed(weights, x)
        delta = self._criterion.gradient(logits if bias is None else logits + bias, targets)
        g = thin.times(delta, x)
        for i, layer in enumerate(self._layers):
            g = layer.up(above[i], g, lr)
            if i < len(self._biases) - 1:
                g += delta.sum(2, keepdim=True) * self._biases[i].mT
        if self._biases:
            total = delta.sum(2, keepdim=True)  # [M, K, 1]
            self._bias_optimiser.step([torch.bmm(s.mT, total) for s in above], lr)

    def logits(self, x: Tensor) -> Tensor:
        products, bias = self._down()
        return affine(products[0], bias, x)

    def shifted_logits(self, x: Tensor) -> Tensor:
        """With two classes, their difference takes half the work."""
        if self._identity.shape[1] > 2:
            return self.logits(x)
        products, bias = self._down()
        lead = affine(products[0].diff(dim=1), None if bias is None else bias.diff(dim=1), x)
        return torch.cat([torch.zeros_like(lead), lead], 1)

    def compact(self) -> Tensor:
        return self._down()[0][0]

    def layers(self) -> list[Tensor]:
        return [layer.weight for layer in self._layers]

    def tensors(self) -> list[Tensor]:
        return [t for layer in self._layers for t in layer.tensors()] + self._bias_optimiser.state

    def _down(self) -> tuple[list[Tensor], Tensor | None]:
        """S_1 to S_{L+1}, which is the identity, and the network's overall bias [M, K, 1]."""
        products = [self._identity]
        for layer in reversed(self._layers):
            products.insert(0, layer.down(products[0]))
        if not self._biases:
            return products, None
        parts = [torch.bmm(s, b) for s, b in zip(products[1:], self._biases, strict=True)]
        return products, torch.stack(parts).sum(0)
