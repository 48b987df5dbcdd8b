"""Products of K rows with a large matrix w [rows, columns], in one pass over w.

BLAS first copies w into panels, which costs more than so thin a product. These kernels read it
once, in the order it is stored. Each is compiled for its shapes, and takes a count of members and
the addresses of stacks. The rows of w are adjacent, and those of the others `pitch` apart.
"""

import functools
from collections.abc import Callable

from pcbias._training.kernels.vector_code import Function, Value

_VECTOR_BYTES = 32
_SUMS = 10  # Running sums that leave room for the operands in AVX2's sixteen registers.
_MOST_ROWS = 4


def pitch(length: int) -> int:
    """Rows a power of two apart would all compete for one set of the cache's lines."""
    return (-(-length // 16) | 1) * 16


@functools.cache
def down(itemsize: int, k: int, rows: int, columns: int) -> Callable[..., None]:
    """f(members, s, w, out): out += s w, for s [k, rows]."""
    f = Function(itemsize, arrays=3, factors=0)
    members, *arrays = f.arguments

    def band(s: Value, w: Value, out: Value, height: int) -> None:
        def strip(column: Value, lanes: int) -> None:
            weights = _read(f, f.at(w, column), height, columns, lanes)
            for i in range(k):
                address = f.at(f.at(out, column), i, pitch(columns))
                total = f.load(address, lanes)
                for j, weight in enumerate(weights):
                    factor = f.spread(f.load(f.at(s, i * pitch(rows) + j), 1), lanes)
                    total = f.multiply_add(factor, weight, total)
                f.store(address, total)

        # Two vectors at a time share each factor's load.
        _in_pieces(f, columns, 2 * _VECTOR_BYTES // itemsize, strip)

    def member(m: Value) -> None:
        sizes = k * pitch(rows), rows * columns, k * pitch(columns)
        s, w, out = (f.at(array, m, size) for array, size in zip(arrays, sizes, strict=True))
        _in_pieces(f, rows, _MOST_ROWS, lambda r, n: band(f.at(s, r), f.at(w, r, columns), out, n))

    f.loop(members, member)
    return f.compile()


@functools.cache
def up(itemsize: int, k: int, rows: int, columns: int, update: bool) -> Callable[..., None]:
    """f(members, g, w, out, s, keep): out = g wᵀ, for g [k, columns].

    With `update`, each weight becomes that of keep · w + sᵀ g while it is still in a register.
    """
    f = Function(itemsize, arrays=4, factors=1)
    members, *arrays, keep = f.arguments
    full = _VECTOR_BYTES // itemsize
    strips, rest = divmod(columns, full)

    def band(g: Value, w: Value, out: Value, s: Value, height: int) -> None:
        places = [i * pitch(rows) + j for i in range(k) for j in range(height)]
        factors = [f.load(f.at(s, place), 1) for place in places] if update else []

        def strip(start: Value, lanes: int, *sums: Value) -> list[Value]:
            old = _read(f, f.at(w, start, full), height, columns, lanes)
            new = [f.multiply(weight, f.spread(keep, lanes)) for weight in old]
            totals = []
            for i in range(k):
                gradient = f.load(f.at(f.at(g, start, full), i, pitch(columns)), lanes)
                for j in range(height):
                    totals.append(f.multiply_add(gradient, old[j], sums[i * height + j]))
                    if update:
                        factor = f.spread(factors[i * height + j], lanes)
                        new[j] = f.multiply_add(factor, gradient, new[j])
            for j in range(height if update else 0):
                f.store(f.at(f.at(w, start, full), j, columns), new[j])
            return totals

        parts = []
        if strips:
            zeros = [f.zeros(full)] * len(places)
            parts.append(f.loop(strips, lambda c, *sums: strip(c, full, *sums), *zeros))
        if rest:
            parts.append(strip(strips, rest, *[f.zeros(rest)] * len(places)))
        for place, *sums in zip(places, *parts, strict=True):
            f.store(f.at(out, place), functools.reduce(f.add, map(f.total, sums)))

    def member(m: Value) -> None:
        sizes = k * pitch(columns), rows * columns, k * pitch(rows), k * pitch(rows)
        g, w, out, s = (f.at(array, m, size) for array, size in zip(arrays, sizes, strict=True))
        height = max(1, min(_SUMS // k, _MOST_ROWS))
        _in_pieces(
            f, rows, height, lambda r, n: band(g, f.at(w, r, columns), f.at(out, r), f.at(s, r), n)
        )

    f.loop(members, member)
    return f.compile()


def _read(f: Function, w: Value, height: int, columns: int, lanes: int) -> list[Value]:
    """A vector from each row of a band. The CPU's own prefetcher stops at every page's end."""
    for j in range(height):
        f.prefetch(f.at(w, height + j, columns))
    return [f.load(f.at(w, j, columns), lanes) for j in range(height)]


def _in_pieces(f: Function, length: int, size: int, body: Callable[[Value, int], None]) -> None:
    """Call body(start, size) along a length, and once more for what is left over."""
    whole, rest = divmod(length, size)
    if whole:
        f.loop(whole, lambda piece: body(f.scale(piece, size), size))
    if rest:
        body(whole * size, rest)
