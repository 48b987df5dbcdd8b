"""The fused step: many steps of a dense linear network in one call to a compiled kernel.

`kernels/fused_kernel.py` writes that kernel. It trains one member at a time.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pcbias._conditions.condition import Condition
from pcbias._data.dataset import is_image
from pcbias._data.prepare import Prepared
from pcbias._training.kernels import fused_kernel
from pcbias._training.kernels.bands import HEIGHT
from pcbias._training.kernels.pixels import as_pixels
from pcbias._training.steps.dense_linear import DenseLinear
from pcbias._training.steps.learner import GathersRows

_CACHED = 2**23  # Rows of up to so many bytes stay in a cache, and gain nothing as pixels.
_FEWEST_EPOCHS = 3  # Fewer don't repay the making of pixels.


class FusedLinear(DenseLinear, GathersRows):
    def __init__(self, networks: Sequence[nn.Sequential], c: Condition, data: Prepared) -> None:
        super().__init__(networks, c)
        self._condition, self._weights = c, [layer.weight for layer in self._layers]
        top, widths = self._weights[-1], tuple(weight.shape[2] for weight in self._weights)
        self._pixels = None
        if is_image(data.shape) and data.x_train.nbytes > _CACHED and c.epochs >= _FEWEST_EPOCHS:
            self._pixels = as_pixels(data.x_train, data.shape[0])
        self._shape = fused_kernel.Shape(
            top.element_size(), widths, top.shape[1], c.part("loss").quadratic, bool(self._pixels)
        )
        self._scratch = top.new_empty(self._shape.scratch)

    def take_steps(self, x: Tensor, y: Tensor, rows: np.ndarray, rates: Sequence[float]) -> None:
        # The kernel checks nothing.
        read, affine = self._pixels or (x, x)
        assert read.is_contiguous() and read.shape == (len(x), self._shape.widths[0])
        assert x.dtype == self._scratch.dtype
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
        shared = [each.data_ptr() for each in (shares, factors, affine, self._scratch)]
        for own_rows, labels, *weights in zip(*map(_addresses, stacks), strict=True):
            kernel(steps, bands, read.data_ptr(), own_rows, labels, *shared, *weights)


def _addresses(stack: Tensor) -> range:
    """Of each member's part."""
    assert stack.is_contiguous()
    return range(stack.data_ptr(), stack.data_ptr() + stack.nbytes, stack.nbytes // len(stack))
