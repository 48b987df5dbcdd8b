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

from pcbias._settings import Condition
from pcbias._training.learner import Learner, Sgd, affine, loss_gradient, representable
from pcbias._training.stacked import stack_layers

_PENDING_ROWS = 48  # About where carrying more factors costs what applying them saves.
_DEFER_FROM = 2**17  # Smaller layers sit in the cache, and are quicker to update at once.


class Layer:
    """Weights [M, out, in], updated at every step."""

    def __init__(self, weight: Tensor, condition: Condition) -> None:
        self.weight = weight
        self._decay = condition.weight_decay
        self._sgd = Sgd([weight], [], condition) if condition.momentum else None

    def settle(self) -> list[Tensor]:
        return self._sgd.state if self._sgd else [self.weight]

    def current(self) -> Tensor:
        return self.weight

    def down(self, s: Tensor) -> Tensor:
        return torch.bmm(s, self.weight)

    def up(self, g: Tensor) -> Tensor:
        return torch.bmm(g, self.weight.mT)

    def update(self, s: Tensor, g: Tensor, lr: float) -> None:
        """Descend along the gradient sᵀ g."""
        if self._sgd:
            self._sgd.step([torch.bmm(s.mT, g)], lr)
        else:  # Fused, so that the gradient is never written to memory.
            keep = representable(1 - lr * self._decay, g.dtype)
            self.weight.baddbmm_(s.mT, g, beta=keep, alpha=representable(-lr, g.dtype))


class DeferredLayer(Layer):
    """Weights held as `scale · weight + leftᵀ right`, where the factors are recent updates.

    A step is bound by memory, and writing the weights is half of its traffic. An update has rank
    K, so several can wait as factors and be applied in one product. Plain SGD only.
    """

    def __init__(self, weight: Tensor, condition: Condition) -> None:
        super().__init__(weight, condition)
        members, fan_out, fan_in = weight.shape
        self._left = weight.new_empty(members, _PENDING_ROWS, fan_out)
        self._right = weight.new_empty(members, _PENDING_ROWS, fan_in)
        self._rows = 0
        self._scale = 1.0

    def current(self) -> Tensor:
        left, right = self._pending()
        return torch.baddbmm(self.weight, left.mT, right, beta=self._scale)

    def down(self, s: Tensor) -> Tensor:
        left, right = self._pending()
        return super().down(s).baddbmm_(torch.bmm(s, left.mT), right, beta=self._scale)

    def up(self, g: Tensor) -> Tensor:
        left, right = self._pending()
        return super().up(g).baddbmm_(torch.bmm(g, right.mT), left, beta=self._scale)

    def update(self, s: Tensor, g: Tensor, lr: float) -> None:
        if self._rows + g.shape[1] > _PENDING_ROWS:
            self.settle()
        if self._decay:
            self._scale = representable(self._scale * (1 - lr * self._decay), g.dtype)
            self._pending()[0].mul_(1 - lr * self._decay)
        rows = slice(self._rows, self._rows + g.shape[1])
        self._left[:, rows], self._right[:, rows] = s * -lr, g
        self._rows = rows.stop

    def settle(self) -> list[Tensor]:
        left, right = self._pending()
        if self._rows:
            self.weight.baddbmm_(left.mT, right, beta=self._scale)
        self._rows, self._scale = 0, 1.0
        return [self.weight]

    def _pending(self) -> tuple[Tensor, Tensor]:
        return self._left[:, : self._rows], self._right[:, : self._rows]


class DenseLinear(Learner):
    def __init__(self, networks: Sequence[nn.Sequential], condition: Condition) -> None:
        weights, self._biases = stack_layers(networks)
        members, classes, _ = weights[-1].shape
        can_defer = not condition.momentum and 4 * classes <= _PENDING_ROWS
        self._layers = [
            (DeferredLayer if can_defer and w[0].numel() >= _DEFER_FROM else Layer)(w, condition)
            for w in weights
        ]
        self._bias_sgd = Sgd([], self._biases, condition)
        self._identity = torch.eye(classes).to(weights[0]).repeat(members, 1, 1)
        self._loss = condition.loss

    def step(self, x: Tensor, targets: Tensor, lr: float) -> None:
        (weights, *above), bias = self._down()
        logits = torch.bmm(weights, x.mT)
        delta = loss_gradient(logits if bias is None else logits + bias, targets, self._loss)
        g = torch.bmm(delta, x)
        total = delta.sum(2, keepdim=True)  # [M, K, 1]
        for i, layer in enumerate(self._layers[:-1]):
            following = layer.up(g)
            if self._biases:
                following += total * self._biases[i].mT
            layer.update(above[i], g, lr)
            g = following
        self._layers[-1].update(above[-1], g, lr)
        if self._biases:
            self._bias_sgd.step([torch.bmm(s.mT, total) for s in above], lr)

    def logits(self, x: Tensor) -> Tensor:
        products, bias = self._down()
        return affine(products[0], bias, x)

    def compact(self) -> Tensor:
        return self._down()[0][0]

    def layers(self) -> list[Tensor]:
        return [layer.current() for layer in self._layers]

    def settle(self) -> list[Tensor]:
        return [t for layer in self._layers for t in layer.settle()] + self._bias_sgd.state

    def _down(self) -> tuple[list[Tensor], Tensor | None]:
        """S_1 to S_{L+1}, which is the identity, and the network's overall bias [M, K, 1]."""
        products = [self._identity]
        for layer in reversed(self._layers):
            products.insert(0, layer.down(products[0]))
        if not self._biases:
            return products, None
        parts = [torch.bmm(s, b) for s, b in zip(products[1:], self._biases, strict=True)]
        return products, torch.stack(parts).sum(0)
