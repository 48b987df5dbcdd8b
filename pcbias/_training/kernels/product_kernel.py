"""c becomes keep · c + rate · a b, for stacks of matrices of one shape.

A panel of b is copied to where it stays in the cache, with its rows adjacent. Each tile of c is
then summed in registers, from single numbers of a and whole rows of the panel.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pcbias._training.kernels.vector_code import Function, Value, registers

_TILE_ROWS = 6
_PANEL_ROWS = 256


class Shape(NamedTuple):
    itemsize: int
    rows: int
    inner: int
    columns: int
    a_strides: tuple[int, ...]
    b_strides: tuple[int, ...]  # One of the last two is 1.


@functools.cache
def compiled(shape: Shape) -> Callable[..., None]:
    """f(members, a, b, c, keep, rate). c is contiguous, and if `keep` is 0 it may hold anything."""
    return _Writer(shape).compile()


class _Writer:
    def __init__(self, shape: Shape) -> None:
        self._f = f = Function(shape.itemsize, arrays=3, factors=2)
        self._members, self._a, self._b, self._c, self._keep, self._rate = f.arguments
        self._shape, self._pitch = shape, registers()[0] // 8 * f.lanes
        self._panel = f.local(min(shape.inner, _PANEL_ROWS) * self._pitch)

    def compile(self) -> Callable[..., None]:
        self._f.loop(self._members, self._member)
        return self._f.compile()

    def _member(self, member: Value) -> None:
        f, s = self._f, self._shape

        def panel(inner: Value, depth: int, column: Value, width: int) -> None:
            def tile(row: Value, height: int) -> None:
                a = self._at(self._a, s.a_strides, member, row, inner)
                c = self._at(self._c, (s.rows * s.columns, s.columns, 1), member, row, column)
                self._tile(a, c, height, depth, width, keep)

            keep = f.unless_zero(inner, self._keep.type(1), self._keep)
            self._copy(self._at(self._b, s.b_strides, member, inner, column), depth, width)
            f.in_pieces(s.rows, _TILE_ROWS, tile)

        def panels(inner: Value, depth: int) -> None:
            f.in_pieces(s.columns, self._pitch, functools.partial(panel, inner, depth))

        f.in_pieces(s.inner, _PANEL_ROWS, panels)

    def _copy(self, b: Value, depth: int, width: int) -> None:
        """Fill the panel. Its rows are whole vectors, which end in zeros."""
        f, (_, down, across) = self._f, self._shape.b_strides

        def row(i: Value) -> None:
            for column, lanes in self._strips(width):
                values = f.load(self._at(b, (down, 1), i, column), lanes)
                f.store(self._in_panel(i, column), f.resized(values, f.lanes))

        def square(first: Value, height: int, column: Value, lanes: int) -> None:
            corner, place = self._at(b, (1, across), first, column), self._in_panel(first, column)
            read = [
                f.resized(f.load(f.at(corner, j, across), height), f.lanes) for j in range(lanes)
            ]
            for i, values in enumerate(f.transposed(read)[:height]):
                f.store(f.at(place, i, self._pitch), values)

        def squares(column: Value, lanes: int) -> None:
            f.in_pieces(depth, f.lanes, functools.partial(square, column=column, lanes=lanes))

        if across == 1:
            f.loop(depth, row)
        else:
            f.in_pieces(width, f.lanes, squares)

    def _tile(self, a: Value, c: Value, height: int, depth: int, width: int, keep: Value) -> None:
        f, strips, strides = self._f, self._strips(width), self._shape.a_strides[1:]
        places = [
            (self._at(c, (self._shape.columns, 1), i, column), lanes)
            for i in range(height)
            for column, lanes in strips
        ]

        def term(k: Value, *sums: Value) -> list[Value]:
            row = [f.load(self._in_panel(k, column), f.lanes) for column, _ in strips]
            numbers = (f.load(self._at(a, strides, i, k), 1) for i in range(height))
            pairs = ((f.spread(number, f.lanes), vector) for number in numbers for vector in row)
            return [f.multiply_add(*pair, total) for pair, total in zip(pairs, sums, strict=True)]

        for address, _ in places:
            f.prefetch(address)
        sums = f.loop(depth, term, *[f.zeros(f.lanes)] * len(places))
        for (address, lanes), total in zip(places, sums, strict=True):
            kept = f.multiply(f.spread(keep, lanes), f.load(address, lanes))
            kept = f.unless_zero(keep, kept, f.zeros(lanes))
            rate = f.spread(self._rate, lanes)
            f.store(address, f.multiply_add(rate, f.resized(total, lanes), kept))

    def _strips(self, width: int) -> list[tuple[int, int]]:
        """Each vector's first column, and its lanes."""
        lanes = self._f.lanes
        return [(column, min(lanes, width - column)) for column in range(0, width, lanes)]

    def _in_panel(self, row: Value, column: Value) -> Value:
        return self._at(self._panel, (self._pitch, 1), row, column)

    def _at(self, address: Value, strides: Sequence[int], *places: Value) -> Value:
        for place, stride in zip(places, strides, strict=True):
            address = self._f.at(address, place, stride)
        return address
