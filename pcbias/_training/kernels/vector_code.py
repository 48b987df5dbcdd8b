"""Just enough of LLVM to write loops over vectors, and to compile them for this CPU.

Vectors are spelled out, so no optimiser runs: a function compiles in milliseconds, needs no cache
on disk, and adds its numbers in the order written.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir

Value = Any  # A number, vector or address in the function being written.

_INTEGER, _SMALL = ir.IntType(64), ir.IntType(32)


class Function:
    """void f(count, arrays…, factors…), on float32 or float64."""

    def __init__(self, itemsize: int, arrays: int, factors: int) -> None:
        self._itemsize = itemsize
        self._number = ir.FloatType() if itemsize == 4 else ir.DoubleType()
        number = ctypes.c_float if itemsize == 4 else ctypes.c_double
        self._signature = [ctypes.c_int64, *[ctypes.c_void_p] * arrays, *[number] * factors]
        kinds = [_INTEGER, *[ir.PointerType()] * arrays, *[self._number] * factors]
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

    def at(self, address: Value, counter: Value, stride: int = 1) -> Value:
        """The address `counter × stride` numbers further on."""
        return self._code.gep(address, [self.scale(counter, stride)], source_etype=self._number)

    def scale(self, counter: Value, stride: int) -> Value:
        if isinstance(counter, int):
            return _INTEGER(counter * stride)
        return self._code.mul(counter, _INTEGER(stride))

    def load(self, address: Value, lanes: int) -> Value:
        return self._code.load(address, typ=self._vector(lanes), align=self._itemsize)

    def store(self, address: Value, value: Value) -> None:
        self._code.store(value, address, align=self._itemsize)

    def prefetch(self, address: Value) -> None:
        """Ask for a line to be read into the cache. An address past an array's end is harmless."""
        self._call("llvm.prefetch.p0", ir.VoidType(), address, _SMALL(0), _SMALL(3), _SMALL(1))

    def zeros(self, lanes: int) -> Value:
        return self._vector(lanes)(None)

    def spread(self, value: Value, lanes: int) -> Value:
        """A number, or a vector of one, in every lane."""
        if value.type == self._number:
            value = self._code.insert_element(self.zeros(1), value, _SMALL(0))
        return self._code.shuffle_vector(value, value, ir.VectorType(_SMALL, lanes)(None))

    def add(self, a: Value, b: Value) -> Value:
        return self._code.fadd(a, b)

    def multiply(self, a: Value, b: Value) -> Value:
        return self._code.fmul(a, b)

    def multiply_add(self, a: Value, b: Value, c: Value) -> Value:
        return self._call(f"llvm.fmuladd.v{a.type.count}f{8 * self._itemsize}", a.type, a, b, c)

    def total(self, vector: Value) -> Value:
        """The sum of the lanes, as a number."""
        name = f"llvm.vector.reduce.fadd.v{vector.type.count}f{8 * self._itemsize}"
        return self._call(name, self._number, self._number(-0.0), vector, fastmath=("reassoc",))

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

    def _vector(self, lanes: int) -> Any:
        return ir.VectorType(self._number, lanes)

    def _call(self, name: str, result: Any, *arguments: Value, **options: Any) -> Value:
        if name not in self._module.globals:
            ir.Function(self._module, ir.FunctionType(result, [a.type for a in arguments]), name)
        return self._code.call(self._module.globals[name], arguments, **options)


def _integer(value: Value) -> Value:
    return _INTEGER(value) if isinstance(value, int) else value
