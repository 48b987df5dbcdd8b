"""The class-space step with its updates deferred, which nearly halves its passes over the weights.

A step reads a layer going down and going up. On a GPU the update is a kernel of its own, which
reads and writes the layer again. But under plain SGD an update is lr · Sᵀ G, of rank K. So a window
of steps keeps its updates as factors, where U stacks the rows of lr · S so far, and V those of G:

    the weights   W − Uᵀ V
    down          s W − (s Uᵀ) V
    up            g Wᵀ − (g Vᵀ) U

They are folded into W once, as the window ends. The factors border W in one matrix, [[W, Uᵀ],
[V, 0]], so the product that reads W gives s Uᵀ or g Vᵀ too.

Every step of a window does the same work, since the rows of U that are yet to come are zero.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcbias._conditions.condition import Condition
from pcbias._training.optimisers import Rate
from pcbias._training.steps.dense_layers import Layer
from pcbias._training.steps.dense_linear import DenseLinear

WINDOW = 10  # Steps. At the usual sizes, reading the factors then costs as much as folding them.
_LARGE = 2**18  # A member's weights. In a smaller layer, the further kernels cost what they save.


def repays(condition: Condition, inputs: int, classes: int) -> bool:
    """Whether any layer of a dense linear network gains."""
    plain = condition.part("optimizer").plain(condition) and not condition.weight_decay
    shapes = itertools.pairwise((inputs, *condition.hidden))
    return plain and any(_gains(*shape, classes) for shape in shapes)


def _gains(rows: int, columns: int, classes: int) -> bool:
    """Whether the layer is large, and its border at most a quarter of it."""
    return rows * columns >= max(_LARGE, 4 * _border(classes) * (rows + columns))


def _border(classes: int) -> int:
    return 4 * math.ceil(WINDOW * classes / 4)  # cuBLAS is quickest on rows of whole 16 bytes.


class DeferredLinear(DenseLinear):
    """Call `fold` at least every `WINDOW` steps, and `publish` before the networks are read."""

    def __init__(self, networks: Sequence[nn.Sequential], condition: Condition) -> None:
        super().__init__(networks, condition)
        classes = self._identity.shape[1]
        self._first_rows = torch.arange(classes, device=self._identity.device)
        self._rows = self._first_rows.clone()  # Of U and V, for the next step's update.
        self._deferred = []
        for i, layer in enumerate(self._layers[:-1]):
            if _gains(layer.weight.shape[1], layer.weight.shape[2], classes):
                self._deferred.append(_DeferredLayer(layer.weight, condition, self._rows))
                self._layers[i] = self._deferred[-1]

    def step(self, x: Tensor, targets: Tensor, lr: Rate) -> None:
        super().step(x, targets, lr)
        self._rows.add_(len(self._rows))

    def fold(self) -> None:
        for layer in self._deferred:
            layer.fold()
        self._rows.copy_(self._first_rows)

    def publish(self) -> None:
        """It leaves the window open, so that a measurement can't change how training rounds."""
        for layer in self._deferred:
            layer.publish()

    def restore(self, state: Any) -> None:
        super().restore(state)
        for layer in self._deferred:
            layer.load()


class _DeferredLayer(Layer):
    """It trains a bordered copy of `weight`."""

    def __init__(self, weight: Tensor, condition: Condition, next_rows: Tensor) -> None:
        super().__init__(weight, condition)
        (members, rows, columns), border = weight.shape, _border(len(next_rows))
        whole = weight.new_zeros(members, rows + border, columns + border)
        self._w, self._next_rows = whole[:, :rows, :columns], next_rows
        self._u, self._v = whole[:, :rows, columns:].mT, whole[:, rows:, :columns]
        self._w_and_u, self._w_and_v = whole[:, :rows], whole[:, :, :columns]
        self.load()

    def down(self, s: Tensor) -> Tensor:
        return _corrected(torch.bmm(s, self._w_and_u), self._v)

    def up(self, s: Tensor, g: Tensor, lr: Rate) -> Tensor:
        following = _corrected(torch.bmm(g, self._w_and_v.mT), self._u)
        self._u.index_copy_(1, self._next_rows, s * lr)
        self._v.index_copy_(1, self._next_rows, g)
        return following

    def fold(self) -> None:
        self._w.baddbmm_(self._u.mT, self._v, alpha=-1)
        self._u.zero_()

    def publish(self) -> None:
        self.weight.copy_(self._w).baddbmm_(self._u.mT, self._v, alpha=-1)

    def load(self) -> None:
        self._w.copy_(self.weight)


def _corrected(product: Tensor, factor: Tensor) -> Tensor:
    """From [a, b] side by side, a − b · factor."""
    width = factor.shape[2]
    return product[:, :, :width].baddbmm_(product[:, :, width:], factor, alpha=-1)
