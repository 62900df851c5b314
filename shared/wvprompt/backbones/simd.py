"""
Loops over vectors of floats, compiled for this processor by LLVM. They need no C compiler, and
run without Python's lock. Nothing here checks a bound: that is for whoever writes the loop.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from llvmlite import binding, ir
from torch import Tensor

WIDTH = 16  # One cache line. LLVM splits it into whatever registers there are.
_NUMBER, _FLOAT = ir.IntType(64), ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, WIDTH)
_COMPILING = threading.Lock()

Compiled = Callable[[Sequence[Tensor], Sequence[int]], None]


class Value:
    """A whole number or a vector in a program. Arithmetic on it writes instructions."""

    def __init__(self, builder: Any, value: Any) -> None:
        self._builder, self.ir = builder, value

    def __add__(self, other: "Value | float") -> "Value":
        return self._apply("add", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self if other == 1 else self._apply("mul", other)

    def is_index_of(self, length: "Value") -> "Value":
        # Read as unsigned, a negative number is too large.
        return Value(self._builder, self._builder.icmp_unsigned("<", self.ir, length.ir))

    def __and__(self, other: "Value") -> "Value":
        return Value(self._builder, self._builder.and_(self.ir, other.ir))

    def relu(self) -> "Value":
        zero = _VECTOR(None)
        negative = self._builder.fcmp_ordered("<", self.ir, zero)
        return Value(self._builder, self._builder.select(negative, zero, self.ir))

    def _apply(self, name: str, other: "Value | float") -> "Value":
        operand = other.ir if isinstance(other, Value) else self.ir.type(other)
        if self.ir.type == _NUMBER:
            return Value(self._builder, getattr(self._builder, name)(self.ir, operand))
        # "contract" lets a product and a sum become one instruction.
        result = getattr(self._builder, f"f{name}")(self.ir, operand, flags=["contract"])
        return Value(self._builder, result)


class Floats:
    """A place in an array, from which vectors are read and written by subscript."""

    def __init__(self, builder: Any, pointer: Any) -> None:
        self._builder, self._pointer = builder, pointer

    def __add__(self, offset: Value) -> "Floats":
        return Floats(self._builder, self._builder.gep(self._pointer, [offset.ir]))

    def where(self, condition: Value, otherwise: "Floats") -> "Floats":
        chosen = self._builder.select(condition.ir, self._pointer, otherwise._pointer)
        return Floats(self._builder, chosen)

    def __getitem__(self, offset: Value) -> Value:
        return Value(self._builder, self._builder.load(self._vector(offset), align=4))

    def __setitem__(self, offset: Value, vector: Value) -> None:
        self._builder.store(vector.ir, self._vector(offset), align=4)

    def _vector(self, offset: Value) -> Any:
        return self._builder.bitcast((self + offset)._pointer, _VECTOR.as_pointer())


class Program:
    """One function of some arrays and some whole numbers."""

    def __init__(self, arrays: int, numbers: int) -> None:
        self._module = ir.Module()
        types = [_FLOAT.as_pointer()] * arrays + [_NUMBER] * numbers
        function = ir.Function(self._module, ir.FunctionType(ir.VoidType(), types), "run")
        self._builder = ir.IRBuilder(function.append_basic_block())
        self.arrays = [Floats(self._builder, given) for given in function.args[:arrays]]
        self.numbers = [Value(self._builder, given) for given in function.args[arrays:]]

    @contextmanager
    def loop(self, stop: Value, step: int = 1) -> Iterator[Value]:
        """Over `range(0, stop, step)`."""
        builder, before = self._builder, self._builder.block
        head, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        index = builder.phi(_NUMBER)
        index.add_incoming(_NUMBER(0), before)
        builder.cbranch(builder.icmp_signed("<", index, stop.ir), body, after)
        builder.position_at_end(body)
        yield Value(builder, index)
        index.add_incoming(builder.add(index, _NUMBER(step)), builder.block)
        builder.branch(head)
        builder.position_at_end(after)

    def compile(self) -> Compiled:
        self._builder.ret_void()
        with _COMPILING:
            binding.initialize_native_target()
            binding.initialize_native_asmprinter()
            machine = binding.Target.from_triple(
                binding.get_process_triple()
            ).create_target_machine(
                binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
            )
            module = binding.parse_assembly(str(self._module))
            engine = binding.create_mcjit_compiler(module, machine)
            engine.finalize_object()
        types = [ctypes.c_void_p] * len(self.arrays) + [ctypes.c_int64] * len(self.numbers)
        function: Any = ctypes.CFUNCTYPE(None, *types)(engine.get_function_address("run"))
        function.engine = engine  # The code lives only as long as this does.

        def run(arrays: Sequence[Tensor], numbers: Sequence[int]) -> None:
            if not all(a.is_cpu and a.dtype == torch.float32 and a.is_contiguous() for a in arrays):
                raise ValueError("A compiled loop takes contiguous fp32 arrays in main memory.")
            function(*(array.data_ptr() for array in arrays), *numbers)

        return run
