"""Products of K rows with a large matrix w [rows, columns], in one pass over w.

BLAS first copies w into panels, which costs more than so thin a product. These kernels read it
once, in the order it is stored. Each is compiled for its shapes, and takes a count of members and
the addresses of stacks. The rows of w are adjacent, and those of the others `pitch` apart.
"""

import functools
from collections.abc import Callable

from pcbias._training.kernels.bands import (
    Band,
    Update,
    add_rows,
    dots,
    each_band,
    pitch,
    vectors_at,
)
from pcbias._training.kernels.vector_code import Function, Value


@functools.cache
def down(itemsize: int, k: int, rows: int, columns: int) -> Callable[..., None]:
    """f(members, s, w, out): out += s w, for s [k, rows]."""
    f = Function(itemsize, arrays=3, factors=0)
    members, s, w, out = f.arguments

    def member(m: Value) -> None:
        factors, sums = _own(f, s, m, k, rows), _own(f, out, m, k, columns)

        def band(first: Value, band: Band) -> None:
            add_rows(f, band, [f.at(each, first) for each in factors], sums)

        each_band(f, f.at(w, m, rows * columns), rows, columns, band)

    f.loop(members, member)
    return f.compile()


@functools.cache
def up(itemsize: int, k: int, rows: int, columns: int, update: bool) -> Callable[..., None]:
    """f(members, g, w, out, s, keep): out = g wᵀ, for g [k, columns].

    With `update`, each weight becomes that of keep · w + sᵀ g while it is still in a register.
    """
    f = Function(itemsize, arrays=4, factors=1)
    members, g, w, out, s, keep = f.arguments

    def member(m: Value) -> None:
        vectors = _own(f, g, m, k, columns)
        results, factors = _own(f, out, m, k, rows), _own(f, s, m, k, rows)

        def band(first: Value, band: Band) -> None:
            change = Update([f.at(each, first) for each in factors], f.constant(1, 1), keep)
            found = dots(f, band, vectors, change if update else None)
            for result, products in zip(results, found, strict=True):
                f.store(f.at(result, first), products)

        each_band(f, f.at(w, m, rows * columns), rows, columns, band)

    f.loop(members, member)
    return f.compile()


def _own(f: Function, stack: Value, member: Value, k: int, length: int) -> list[Value]:
    return vectors_at(f, f.at(stack, member, k * pitch(length)), k, length)
