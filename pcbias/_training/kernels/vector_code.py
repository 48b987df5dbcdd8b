"""Just enough of LLVM to write loops over vectors, and to compile them for this CPU.

Vectors are spelled out, so no optimiser runs: a function compiles in milliseconds, needs no cache
on disk, and adds its numbers in the order written.
"""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir

Value = Any  # A number, vector or address in the function being written.

_INTEGER, _SMALL, _BYTE = ir.IntType(64), ir.IntType(32), ir.IntType(8)


@functools.cache
def registers() -> tuple[int, int]:
    """How many vectors this CPU can hold, and the bytes in each. On ARM one takes two registers."""
    return (32, 64) if binding.get_host_cpu_features().get("avx512f") else (16, 32)


class Function:
    """void f(counts…, arrays…, factors…), on float32 or float64."""

    def __init__(self, itemsize: int, arrays: int, factors: int, counts: int = 1) -> None:
        self._itemsize, self.lanes = itemsize, registers()[1] // itemsize
        self._number = ir.FloatType() if itemsize == 4 else ir.DoubleType()
        number = ctypes.c_float if itemsize == 4 else ctypes.c_double
        self._signature = (
            [ctypes.c_int64] * counts + [ctypes.c_void_p] * arrays + [number] * factors
        )
        kinds = [_INTEGER] * counts + [ir.PointerType()] * arrays + [self._number] * factors
        self._module = ir.Module()
        function = ir.Function(self._module, ir.FunctionType(ir.VoidType(), kinds), "kernel")
        self.arguments = function.args
        self._code = ir.IRBuilder(function.append_basic_block())

    def loop(
        self, times: Value, body: Callable[..., Sequence[Value] | None], *carried: Value
    ) -> Sequence[Value]:
        """Repeat `carried = body(counter, *carried)`, at least once."""
        code = self._code
        before, start = code.block, code.append_basic_block()
        code.branch(start)
        code.position_at_end(start)
        first = [_INTEGER(0), *carried]
        current = [code.phi(value.type) for value in first]
        results = body(*current) or ()
        following = [code.add(current[0], _INTEGER(1)), *results]
        for variable, initial, later in zip(current, first, following, strict=True):
            variable.add_incoming(initial, before)
            variable.add_incoming(later, code.block)
        after = code.append_basic_block()
        code.cbranch(code.icmp_signed("<", following[0], _integer(times)), start, after)
        code.position_at_end(after)
        return results

    def in_pieces(self, length: int, size: int, body: Callable[[Value, int], object]) -> None:
        """Call body(start, size) along a length, and once more for what is left over."""

        def piece(counter: Value) -> None:
            body(self.scale(counter, size), size)

        whole, rest = divmod(length, size)
        if whole:
            self.loop(whole, piece)
        if rest:
            body(whole * size, rest)

    def at(self, address: Value, counter: Value, stride: int = 1, of_bytes: bool = False) -> Value:
        """The address `counter × stride` numbers, or bytes, further on."""
        if isinstance(counter, int) and not counter:
            return address
        kind = _BYTE if of_bytes else self._number
        return self._code.gep(address, [self.scale(counter, stride)], source_etype=kind)

    def scale(self, counter: Value, stride: int) -> Value:
        if isinstance(counter, int):
            return _INTEGER(counter * stride)
        return self._code.mul(counter, _INTEGER(stride))

    def before(self, end: int, counter: Value) -> Value:
        return self._code.sub(_INTEGER(end), _integer(counter))

    def place(self, row: Value, length: Value, column: Value) -> Value:
        return self._code.add(self._code.mul(row, length), column)

    def index(self, address: Value, *places: Value) -> Value:
        """From an array of int64, the entry at the sum of these places."""
        for place in places:
            address = self._code.gep(address, [_integer(place)], source_etype=_INTEGER)
        return self._code.load(address, typ=_INTEGER)

    def load(self, address: Value, lanes: int, of_bytes: bool = False) -> Value:
        if of_bytes:
            read = self._code.load(address, typ=ir.VectorType(_BYTE, lanes), align=1)
            return self._code.sitofp(read, self._vector(lanes))
        return self._code.load(address, typ=self._vector(lanes), align=self._itemsize)

    def store(self, address: Value, value: Value) -> None:
        self._code.store(value, address, align=self._itemsize)

    def local(self, count: int) -> Value:
        """Room for so many numbers until the function returns. Ask for it outside any loop."""
        address = self._code.alloca(self._number, count)
        address.align, address.type = 64, ir.PointerType()
        return address

    def prefetch(self, address: Value) -> None:
        """Ask for a line to be read into the cache. An address past an array's end is harmless."""
        self._call("llvm.prefetch.p0", ir.VoidType(), address, _SMALL(0), _SMALL(2), _SMALL(1))

    def zeros(self, lanes: int) -> Value:
        return self._vector(lanes)(None)

    def constant(self, number: float, lanes: int) -> Value:
        return self._vector(lanes)([number] * lanes)

    def resized(self, vector: Value, lanes: int) -> Value:
        """Its first lanes, or all of them and then zeros."""
        if (count := vector.type.count) == lanes:
            return vector
        return self._picked(vector, self.zeros(count), [min(i, count) for i in range(lanes)])

    def spread(self, value: Value, lanes: int) -> Value:
        """A number, or a vector of one, in every lane."""
        if value.type == self._number:
            value = self._code.insert_element(self.zeros(1), value, _SMALL(0))
        return self._code.shuffle_vector(value, value, ir.VectorType(_SMALL, lanes)(None))

    def add(self, a: Value, b: Value) -> Value:
        return self._code.fadd(a, b)

    def subtract(self, a: Value, b: Value) -> Value:
        return self._code.fsub(a, b)

    def divide(self, a: Value, b: Value) -> Value:
        return self._code.fdiv(a, b)

    def larger(self, a: Value, b: Value) -> Value:
        """The larger in each lane, or `a` if either is NaN."""
        return self._code.select(self._code.fcmp_ordered("<", a, b), b, a)

    def unless_zero(self, test: Value, value: Value, otherwise: Value) -> Value:
        """By a counter or a number."""
        test = _integer(test)
        compare = self._code.icmp_signed if test.type == _INTEGER else self._code.fcmp_unordered
        return self._code.select(compare("!=", test, test.type(0)), value, otherwise)

    def equals(self, a: Value, number: float) -> Value:
        """One or zero in each lane."""
        lanes = a.type.count
        same = self._code.fcmp_ordered("==", a, self.constant(number, lanes))
        return self._code.select(same, self.constant(1, lanes), self.zeros(lanes))

    def multiply(self, a: Value, b: Value) -> Value:
        return self._code.fmul(a, b)

    def multiply_add(self, a: Value, b: Value, c: Value) -> Value:
        return self._call(f"llvm.fmuladd.v{a.type.count}f{8 * self._itemsize}", a.type, a, b, c)

    def exp(self, x: Value) -> Value:
        """For x ≤ 0, to rounding: 2ⁿ times Taylor's series of what is left over.

        The result is kept far above the subnormal numbers, on which arithmetic is very slow.
        """
        code, lanes, single = self._code, x.type.count, self._itemsize == 4
        fraction_bits, bias, terms, least = (23, 127, 8, -60) if single else (52, 1023, 14, -600)
        number = functools.partial(self.constant, lanes=lanes)
        x = self.larger(x, number(least))
        # A sum of this size has no fraction, so its last bits are n + bias.
        shift = number(1.5 * 2**fraction_bits + bias)
        shifted = self.multiply_add(x, number(1 / math.log(2)), shift)
        n = self.subtract(shifted, shift)
        for part in (0.693359375, -2.1219444005469058e-4):  # ln 2. The first product is exact.
            x = self.multiply_add(n, number(-part), x)
        series = number(1 / math.factorial(terms - 1))
        for power in reversed(range(terms - 1)):
            series = self.multiply_add(series, x, number(1 / math.factorial(power)))
        bits = ir.VectorType(ir.IntType(8 * self._itemsize), lanes)
        power_of_two = code.shl(code.bitcast(shifted, bits), bits([fraction_bits] * lanes))
        return self.multiply(series, code.bitcast(power_of_two, x.type))

    def totals(self, vectors: Sequence[Value]) -> Value:
        """One vector with the sum of the lanes of each of up to four."""

        def pairs(a: Value, b: Value, lanes: int) -> Value:
            evens, odds = (range(first, 2 * lanes, 2) for first in (0, 1))
            return self.add(self._picked(a, b, evens), self._picked(a, b, odds))

        lanes = vectors[0].type.count
        a, b, c, d = list(vectors) + [self.zeros(lanes)] * (4 - len(vectors))
        sums = pairs(pairs(a, b, lanes), pairs(c, d, lanes), lanes)
        while sums.type.count > 4:
            sums = pairs(sums, sums, sums.type.count // 2)
        return self.resized(sums, len(vectors))

    def transposed(self, rows: Sequence[Value]) -> list[Value]:
        """The columns of a square of whole vectors. Missing rows are zeros."""
        lanes, half = self.lanes, self.lanes // 2
        rows = [*rows, *[self.zeros(lanes)] * (lanes - len(rows))]
        zipped = [lane for i in range(lanes) for lane in (i, lanes + i)]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [
                self._picked(a, b, each)
                for a, b in pairs
                for each in (zipped[:lanes], zipped[lanes:])
            ]
        return rows

    def compile(self) -> Callable[..., None]:
        self._code.ret_void()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            cpu=binding.get_host_cpu_name(), features=binding.get_host_cpu_features().flatten()
        )
        engine = binding.create_mcjit_compiler(binding.parse_assembly(str(self._module)), machine)
        engine.finalize_object()
        compiled: Any = ctypes.CFUNCTYPE(None, *self._signature)(
            engine.get_function_address("kernel")
        )
        compiled.engine = engine  # It owns the machine code.
        return compiled

    def _picked(self, a: Value, b: Value, places: Sequence[int]) -> Value:
        """Those lanes of the two vectors laid end to end."""
        return self._code.shuffle_vector(a, b, ir.VectorType(_SMALL, len(places))(list(places)))

    def _vector(self, lanes: int) -> Any:
        return ir.VectorType(self._number, lanes)

    def _call(self, name: str, result: Any, *arguments: Value) -> Value:
        if name not in self._module.globals:
            ir.Function(self._module, ir.FunctionType(result, [a.type for a in arguments]), name)
        return self._code.call(self._module.globals[name], arguments)


def _integer(value: Value) -> Value:
    return _INTEGER(value) if isinstance(value, int) else value
