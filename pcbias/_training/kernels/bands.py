"""The two products that every kernel is made of, between a few vectors and a band of rows.

A band is up to four rows of a large matrix. It is read from memory once, and stays in the cache
while all the vectors use it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pcbias._training.kernels.vector_code import Function, Value, registers

HEIGHT = 4
_OPERANDS = 8  # Registers that a product needs besides its running sums.
_LINE = 64  # Bytes.


def pitch(length: int) -> int:
    """Vectors a power of two apart would all compete for one set of the cache's lines."""
    return (-(-length // 16) | 1) * 16


def vectors_at(f: Function, address: Value, count: int, length: int) -> list[Value]:
    return [f.at(address, i, pitch(length)) for i in range(count)]


class Band(NamedTuple):
    rows: Sequence[Value]  # Addresses.
    columns: int
    # Rows to fetch meanwhile. The CPU's own prefetcher stops at every page's end.
    ahead: Sequence[Value]
    of_bytes: bool = False  # Whether the rows hold int8.

    def twice(self) -> tuple["Band", "Band"]:
        """For two passes over it, which share the fetching so that memory is never idle."""
        return self._replace(ahead=self.ahead[::2]), self._replace(ahead=self.ahead[1::2])


class Update(NamedTuple):
    """Each row becomes keep · row + rate · Σ factor · vector."""

    factors: Sequence[Value]  # For each vector, the address of a number for each row.
    rate: Value
    keep: Value


def each_band(
    f: Function,
    matrix: Value,
    rows: int,
    columns: int,
    body: Callable[[Value, Band], object],
    backwards: bool = False,
) -> None:
    """Call body(first row, band) through a matrix whose rows are adjacent."""

    def band(first: Value, height: int) -> None:
        first = f.before(rows - height, first) if backwards else first
        following = range(-height, 0) if backwards else range(height, 2 * height)
        starts = [
            f.at(f.at(matrix, first, columns), i, columns) for i in (*range(height), *following)
        ]
        body(first, Band(starts[:height], columns, starts[height:]))

    f.in_pieces(rows, HEIGHT, band)


def dots(
    f: Function, band: Band, vectors: Sequence[Value], update: Update | None = None
) -> list[Value]:
    """For each vector, its products with the rows. An update comes after, in the same pass."""
    passes = -(-len(vectors) // ((registers()[0] - _OPERANDS) // HEIGHT))
    found: list[Value] = []
    for i in range(passes):
        some = range(i * len(vectors) // passes, (i + 1) * len(vectors) // passes)
        own = band._replace(ahead=band.ahead[i::passes])
        found += _dots(f, own, vectors, some, update if i == passes - 1 else None)
    return found


def _dots(
    f: Function, band: Band, vectors: Sequence[Value], some: range, update: Update | None
) -> list[Value]:
    height = len(band.rows)
    factors = [
        [f.multiply(update.rate, f.load(f.at(address, j), 1)) for j in range(height)]
        for address in (update.factors if update else ())
        if update
    ]

    def strip(column: Value, lanes: int, sums: Sequence[Value]) -> list[Value]:
        old = _read(f, band, column, lanes)
        read = functools.cache(lambda k: f.load(f.at(vectors[k], column), lanes))
        products = ((read(k), row) for k in some for row in old)
        sums = [f.multiply_add(a, b, total) for (a, b), total in zip(products, sums, strict=True)]
        for j, row in enumerate(old):
            if update:
                row = f.multiply(row, f.spread(update.keep, lanes))
                for k, own in enumerate(factors):
                    row = f.multiply_add(f.spread(own[j], lanes), read(k), row)
                f.store(f.at(band.rows[j], column), row)
        return sums

    strips, rest = divmod(band.columns, f.lanes)
    sums: Sequence[Value] = [f.zeros(rest or f.lanes)] * (len(some) * height)
    if rest:
        sums = [f.resized(total, f.lanes) for total in strip(strips * f.lanes, rest, sums)]
    if strips:
        sums = f.loop(strips, lambda i, *sums: strip(f.scale(i, f.lanes), f.lanes, sums), *sums)
    return [f.totals(sums[first : first + height]) for first in range(0, len(sums), height)]


def add_rows(f: Function, band: Band, factors: Sequence[Value], vectors: Sequence[Value]) -> None:
    """Add a sum of the rows to each vector. Its factors, one for each row, are at an address."""

    def strip(column: Value, lanes: int) -> None:
        rows = _read(f, band, column, lanes)
        for address, vector in zip(factors, vectors, strict=True):
            total = f.load(f.at(vector, column), lanes)
            for j, row in enumerate(rows):
                total = f.multiply_add(f.spread(f.load(f.at(address, j), 1), lanes), row, total)
            f.store(f.at(vector, column), total)

    # Several registers of a row at a time share each factor's load.
    f.in_pieces(band.columns, registers()[0] // 8 * f.lanes, strip)


def clear(f: Function, vectors: Sequence[Value], length: int) -> None:
    def strip(column: Value, lanes: int) -> None:
        for vector in vectors:
            f.store(f.at(vector, column), f.zeros(lanes))

    f.in_pieces(length, f.lanes, strip)


def _read(f: Function, band: Band, column: Value, lanes: int) -> list[Value]:
    at = functools.partial(f.at, of_bytes=band.of_bytes)
    in_a_line = _LINE if band.of_bytes else _LINE * f.lanes // registers()[1]
    for row in band.ahead:
        for offset in range(0, lanes, in_a_line):
            f.prefetch(at(at(row, column), offset))
    return [f.load(at(row, column), lanes, band.of_bytes) for row in band.rows]
