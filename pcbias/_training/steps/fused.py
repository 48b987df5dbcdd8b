"""The fused step: many steps of a dense linear network in one call to a compiled kernel.

`kernels/fused_kernel.py` writes that kernel. It trains one member at a time.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pcbias._conditions.condition import Condition
from pcbias._training.kernels import fused_kernel
from pcbias._training.kernels.bands import HEIGHT
from pcbias._training.steps.dense_linear import DenseLinear
from pcbias._training.steps.learner import GathersRows


class FusedLinear(DenseLinear, GathersRows):
    def __init__(self, networks: Sequence[nn.Sequential], condition: Condition) -> None:
        super().__init__(networks, condition)
        self._condition, self._weights = condition, [layer.weight for layer in self._layers]
        top, widths = self._weights[-1], tuple(weight.shape[2] for weight in self._weights)
        squared = condition.part("loss").quadratic
        self._shape = fused_kernel.Shape(top.element_size(), widths, top.shape[1], squared)
        self._scratch = top.new_empty(self._shape.scratch)

    def take_steps(self, x: Tensor, y: Tensor, rows: np.ndarray, rates: Sequence[float]) -> None:
        # The kernel checks nothing.
        assert x.is_contiguous() and (x.dtype, x.shape[1]) == (
            self._scratch.dtype,
            self._shape.widths[0],
        )
        assert rows.min() >= 0 and rows.max() < len(x) and len(rows) == len(self._weights[0])
        members, steps, size = len(rows), len(rates), rows.shape[1] // len(rates)
        # Rows of no weight fill each batch out to whole bands.
        bands = math.ceil(size / HEIGHT)
        filled = np.zeros((members, steps + 1, bands * HEIGHT), np.int64)
        filled[:, :steps, :size] = rows.reshape(members, steps, size)
        shares = x.new_tensor([1 / size] * size + [0] * (bands * HEIGHT - size))
        factors = x.new_tensor([(-lr, 1 - lr * self._condition.weight_decay) for lr in rates])
        places = torch.from_numpy(filled)
        stacks = places, y.to(x.dtype).take(places), *self._weights
        kernel = fused_kernel.compiled(self._shape)
        shared = shares.data_ptr(), factors.data_ptr(), self._scratch.data_ptr()
        for own_rows, labels, *weights in zip(*map(_addresses, stacks), strict=True):
            kernel(steps, bands, x.data_ptr(), own_rows, labels, *shared, *weights)


def _addresses(stack: Tensor) -> range:
    """Of each member's part."""
    assert stack.is_contiguous()
    return range(stack.data_ptr(), stack.data_ptr() + stack.nbytes, stack.nbytes // len(stack))
