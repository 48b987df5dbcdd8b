"""Many class-space steps of one dense linear network under plain SGD, in one call.

`steps/dense_linear.py` derives the step, and names S and G. This does less work for it:

- Each row of a batch is read where it lies, and gives its logits, its δ and its part of G while
  it is in the cache.
- Under cross-entropy δ sums to zero over the classes. So S starts from the top layer's rows less
  its last, and K − 1 vectors carry the step.
- A row of the last hidden layer meets only one column of the top layer. So one pass over that
  layer updates both, and forms the next step's S.
- Rows may be bytes, with x = offset + scale · byte. The scale and offset are then applied to S and
  G, once a step.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pcbias._training.kernels.bands import (
    HEIGHT,
    Band,
    Update,
    add_rows,
    clear,
    dots,
    each_band,
    pitch,
    vectors_at,
)
from pcbias._training.kernels.vector_code import Function, Value

_CORES_CACHE = 2**22  # Bytes. One core's share of the last cache, when all the cores are busy.


class Shape(NamedTuple):
    itemsize: int
    widths: tuple[int, ...]  # Of the input, and of each hidden layer.
    classes: int
    squared: bool  # The loss, if it isn't cross-entropy.
    of_bytes: bool  # Whether the rows are.

    @property
    def vectors(self) -> int:
        return self.classes - (not self.squared)

    @property
    def stays_cached(self) -> bool:
        """Whether its weights do. Prefetching them would then only add instructions."""
        return self.itemsize * sum(map(math.prod, itertools.pairwise(self.widths))) <= _CORES_CACHE

    @property
    def scratch(self) -> int:
        return self.vectors * sum(map(pitch, self.lengths))

    @property
    def lengths(self) -> tuple[int, ...]:
        """Of the vectors in the scratch: δ, the scaled S, and then S and G at each width."""
        return HEIGHT, self.widths[0], *self.widths, *self.widths


@functools.cache
def compiled(shape: Shape) -> Callable[..., None]:
    """f(steps, bands, x, rows, labels, shares, factors, affine, scratch, *weights).

    A batch is so many `bands` of `HEIGHT` rows. `rows` has each batch's indices into x, and one
    band more, which is only prefetched. `labels` has their classes as floats. `shares` has each
    place's weight in a batch's loss. `factors` has −lr and 1 − lr · decay for each step. For rows
    of bytes, `affine` has each column's scale and then each one's offset. `weights` starts with the
    first layer.
    """
    return _Writer(shape).compile()


class _Writer:
    def __init__(self, shape: Shape) -> None:
        self._f = f = Function(shape.itemsize, counts=2, arrays=7 + len(shape.widths), factors=0)
        self._shape, self._widths = shape, shape.widths
        self._steps, self._bands, self._x, self._rows, self._labels, *rest = f.arguments
        self._shares, self._factors, self._scale, free, *weights = rest
        self._offset = f.at(self._scale, shape.widths[0])
        *self._hidden, top = weights
        self._top = [f.at(top, k, shape.widths[-1]) for k in range(shape.classes)]
        vectors = []
        for length in shape.lengths:
            vectors.append(vectors_at(f, free, shape.vectors, length))
            free = f.at(free, shape.vectors, pitch(length))
        # Those at index l have the width of hidden layer l's input. The last are the top layer's.
        self._s, self._g = vectors[2 : -len(weights)], vectors[-len(weights) :]
        self._delta, self._scaled_s = vectors[:2]

    def compile(self) -> Callable[..., None]:
        self._f.in_pieces(self._widths[-1], self._f.lanes, self._start_s)
        if self._hidden:  # In the order of `_up`, so that where a call starts changes no bit.
            self._down(len(self._hidden) - 1, backwards=False)
        self._f.loop(self._steps, self._step)
        return self._f.compile()

    def _step(self, step: Value) -> None:
        f = self._f
        rate, keep = (f.load(f.at(f.at(self._factors, step, 2), i), 1) for i in range(2))
        # Each pass starts at the rows where the last one ended, which are still in the cache.
        for layer in reversed(range(len(self._hidden) - 1)):
            self._down(layer, backwards=True)
        clear(f, self._g[0], self._widths[0])
        if self._shape.of_bytes:
            self._read_bytes(step)
        else:
            f.loop(self._bands, functools.partial(self._read, step, self._s[0], None))
        for layer in range(len(self._hidden)):
            self._up(layer, rate, keep)

        def top(column: Value, lanes: int) -> None:
            self._update_top(
                column, [f.load(f.at(g, column), lanes) for g in self._g[0]], rate, keep
            )

        if not self._hidden:
            f.in_pieces(self._widths[0], f.lanes, top)

    def _read(
        self, step: Value, s: list[Value], biases: list[Value] | None, band: Value, *sums: Value
    ) -> list[Value]:
        """Add a band of the batch to G, and its δ to any `sums`."""
        f, q, of_bytes = self._f, self._widths[0], self._shape.of_bytes
        first = f.scale(f.place(step, self._bands, band), HEIGHT)
        rows = [
            f.at(self._x, f.index(self._rows, first, i), q, of_bytes) for i in range(2 * HEIGHT)
        ]
        forward, backward = Band(rows[:HEIGHT], q, rows[HEIGHT:], of_bytes).twice()
        outputs = dots(f, forward, s)
        if biases:
            outputs = [f.add(a, f.spread(b, HEIGHT)) for a, b in zip(outputs, biases, strict=True)]
        if not self._shape.squared:
            outputs = _softmax(f, [*outputs, f.zeros(HEIGHT)])
        labels = f.load(f.at(self._labels, first), HEIGHT)
        shares = f.load(f.at(self._shares, band, HEIGHT), HEIGHT)
        deltas = []
        for k, address in enumerate(self._delta):
            deltas.append(f.multiply(f.subtract(outputs[k], f.equals(labels, k)), shares))
            f.store(address, deltas[k])
        add_rows(f, backward, self._delta, self._g[0])
        return list(map(f.add, sums, deltas))

    def _read_bytes(self, step: Value) -> None:
        f, q = self._f, self._widths[0]

        def scale_s(column: Value, lanes: int) -> None:
            scale = f.load(f.at(self._scale, column), lanes)
            for s, scaled in zip(self._s[0], self._scaled_s, strict=True):
                f.store(f.at(scaled, column), f.multiply(f.load(f.at(s, column), lanes), scale))

        def finish_g(column: Value, lanes: int) -> None:
            scale, offset = (
                f.load(a, lanes) for a in self._from([self._scale, self._offset], column)
            )
            for g, total in zip(self._from(self._g[0], column), totals, strict=True):
                shift = f.multiply(f.spread(total, lanes), offset)
                f.store(g, f.multiply_add(f.load(g, lanes), scale, shift))

        f.in_pieces(q, f.lanes, scale_s)
        biases = dots(f, Band([self._offset], q, ()), self._s[0])
        read = functools.partial(self._read, step, self._scaled_s, biases)
        sums = f.loop(self._bands, read, *[f.zeros(HEIGHT)] * len(biases))
        totals = [f.totals([each]) for each in sums]
        f.in_pieces(q, f.lanes, finish_g)

    def _down(self, layer: int, backwards: bool) -> None:
        def band(first: Value, band: Band) -> None:
            add_rows(self._f, band, self._from(self._s[layer + 1], first), self._s[layer])

        clear(self._f, self._s[layer], self._widths[layer])
        self._each_band(layer, band, backwards)

    def _up(self, layer: int, rate: Value, keep: Value) -> None:
        f, last = self._f, layer == len(self._hidden) - 1

        def band(first: Value, band: Band) -> None:
            above = self._from(self._s[layer + 1], first)
            before, after = band.twice() if last else (band, band)
            following = dots(f, before, self._g[layer], Update(above, rate, keep))
            if last:
                self._update_top(first, following, rate, keep)
                add_rows(f, after, above, self._s[layer])
            else:
                for g, products in zip(self._g[layer + 1], following, strict=True):
                    f.store(f.at(g, first), products)

        if last:
            clear(f, self._s[layer], self._widths[layer])
        self._each_band(layer, band)

    def _update_top(self, column: Value, gradients: list[Value], rate: Value, keep: Value) -> None:
        f, lanes = self._f, gradients[0].type.count
        if not self._shape.squared:
            gradients = [*gradients, functools.reduce(f.subtract, gradients, f.zeros(lanes))]
        for address, gradient in zip(self._from(self._top, column), gradients, strict=True):
            kept = f.multiply(f.load(address, lanes), f.spread(keep, lanes))
            f.store(address, f.multiply_add(f.spread(rate, lanes), gradient, kept))
        self._start_s(column, lanes)

    def _start_s(self, column: Value, lanes: int) -> None:
        f = self._f
        rows = [f.load(address, lanes) for address in self._from(self._top, column)]
        for address, row in zip(self._from(self._s[-1], column), rows, strict=False):
            f.store(address, row if self._shape.squared else f.subtract(row, rows[-1]))

    def _each_band(
        self, layer: int, body: Callable[[Value, Band], None], backwards: bool = False
    ) -> None:
        def own(first: Value, band: Band) -> None:
            body(first, band._replace(ahead=()) if self._shape.stays_cached else band)

        columns, rows = self._widths[layer : layer + 2]
        each_band(self._f, self._hidden[layer], rows, columns, own, backwards)

    def _from(self, vectors: Sequence[Value], column: Value) -> list[Value]:
        return [self._f.at(vector, column) for vector in vectors]


def _softmax(f: Function, logits: list[Value]) -> list[Value]:
    largest = functools.reduce(f.larger, logits)
    powers = [f.exp(f.subtract(each, largest)) for each in logits]
    share = f.divide(f.constant(1, largest.type.count), functools.reduce(f.add, powers))
    return [f.multiply(each, share) for each in powers]
