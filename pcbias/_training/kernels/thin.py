"""Products of a few rows with a large matrix, by compiled kernels where they beat BLAS.

Every argument is a stack, with the member first.
"""

import torch
from torch import Tensor

from pcbias._training.kernels import products

LARGE = 2**17  # Smaller matrices sit in the cache, where BLAS does as well.
MOST_ROWS = 12  # With more, the kernels run out of registers and BLAS catches up.
_MOST_READ = 24  # For g wᵀ alone, which stores nothing as it goes.

if products.COMPILER:
    from pcbias._training.kernels import bands, thin_kernels


def compiled(rows: int, w: Tensor, most: int = MOST_ROWS) -> bool:
    """Whether products of this many rows with w use the kernels."""
    return (
        w.numel() >= LARGE * w.size(0)
        and rows <= most
        and products.kernels_available()
        and w.is_cpu
        and w.is_contiguous()
        and w.dtype in (torch.float32, torch.float64)
    )


def times(s: Tensor, w: Tensor) -> Tensor:
    """s w, for s [M, K, rows]."""
    if not compiled(s.shape[1], w):
        return products.times(s, w)
    (members, rows, columns), k = w.shape, s.shape[1]
    s, out = _padded(w, k, rows, s), _padded(w, k, columns).zero_()
    kernel = thin_kernels.down(w.element_size(), k, rows, columns)
    kernel(members, s.data_ptr(), w.data_ptr(), out.data_ptr())
    return out


def times_transposed(g: Tensor, w: Tensor) -> Tensor:
    """g wᵀ, for g [M, K, columns]."""
    if not compiled(g.shape[1], w, _MOST_READ):
        return products.times(g, w.mT)
    return _up(g, w, None, 1.0)


def times_transposed_and_update(g: Tensor, w: Tensor, s: Tensor, keep: float) -> Tensor:
    """g wᵀ, in a pass that leaves keep · w + sᵀ g in w. Only where `compiled` holds."""
    assert compiled(g.shape[1], w)
    return _up(g, w, s, keep)


def _up(g: Tensor, w: Tensor, s: Tensor | None, keep: float) -> Tensor:
    (members, rows, columns), k = w.shape, g.shape[1]
    g, out = _padded(w, k, columns, g), _padded(w, k, rows)
    factors = out if s is None else _padded(w, k, rows, s)
    kernel = thin_kernels.up(w.element_size(), k, rows, columns, s is not None)
    kernel(members, g.data_ptr(), w.data_ptr(), out.data_ptr(), factors.data_ptr(), keep)
    return out


def _padded(w: Tensor, k: int, length: int, values: Tensor | None = None) -> Tensor:
    """An operand [M, k, length] in the kernels' layout. They check nothing, so this does."""
    pitch = bands.pitch(length)
    shape, strides = (w.size(0), k, length), (k * pitch, pitch, 1)
    if values is None:
        return w.new_empty_strided(shape, strides)
    layout = values.shape, values.stride(), values.dtype
    if layout == (shape, strides, w.dtype) and values.is_cpu:
        return values
    return w.new_empty_strided(shape, strides).copy_(values)
