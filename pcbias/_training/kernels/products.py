"""Products of stacks of matrices, by a compiled kernel where there is one.

torch's BLAS uses half the width of an AMD processor's vectors, and spends much of a small product's
time in setting it up.
"""

import importlib.util

import torch
from torch import Tensor

_LEAST = 2**16  # Multiply-adds in one member's product. Fewer don't repay the kernel's building.
COMPILER = importlib.util.find_spec("llvmlite") is not None

if COMPILER:
    from pcbias._training.kernels import product_kernel


def kernels_available() -> bool:
    """They need llvmlite, and run on one thread."""
    return COMPILER and torch.get_num_threads() == 1


def times(a: Tensor, b: Tensor) -> Tensor:
    """a b."""
    if not _compiled(a, b):
        return torch.bmm(a, b)
    return _by_kernel(a.new_empty(a.size(0), a.size(1), b.size(2)), a, b, 0, 1)


def add_to(c: Tensor, a: Tensor, b: Tensor, keep: float, rate: float) -> None:
    """c becomes keep · c + rate · a b."""
    if _compiled(a, b) and c.is_contiguous() and c.dtype == a.dtype:
        _by_kernel(c, a, b, keep, rate)
    else:
        c.baddbmm_(a, b, beta=keep, alpha=rate)


def _by_kernel(c: Tensor, a: Tensor, b: Tensor, keep: float, rate: float) -> Tensor:
    (members, rows, inner), columns = a.shape, b.size(2)
    assert (b.shape, c.shape) == ((members, inner, columns), (members, rows, columns))
    shape = product_kernel.Shape(a.element_size(), rows, inner, columns, a.stride(), b.stride())
    product_kernel.compiled(shape)(members, a.data_ptr(), b.data_ptr(), c.data_ptr(), keep, rate)
    return c


def _compiled(a: Tensor, b: Tensor) -> bool:
    return (
        a.is_cpu
        and a.size(1) * a.size(2) * b.size(2) >= _LEAST
        and a.dtype == b.dtype
        and a.dtype in (torch.float32, torch.float64)
        and 1 in b.stride()[1:]
        and kernels_available()
        and not torch.is_autocast_enabled("cpu")
    )
