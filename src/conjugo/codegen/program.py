"""Compiled expressions, callable from native code through a pointer and from Python."""

import copy
import ctypes
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from conjugo import ir, native
from conjugo.codegen.builder import Builder
from conjugo.codegen.emission import emit_function
from conjugo.codegen.lowering import Lowering
from conjugo.codegen.memory import PADDING
from conjugo.ir import Array, Expr, flat

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_WORK_WORTH_WAITING_FOR = 2e8
_WORTH_THREADS = 1e8  # operations; BLAS takes longer to wake its threads than to do a smaller call
_ELEMENTS_BETWEEN_INTERRUPTS = 1 << 26


@lru_cache(maxsize=32)
def _compiled(source: str, hurry: bool) -> native.Code:
    return native.Code(native.compile_object(source, hurry=hurry))


@cache
def _row_driver() -> tuple[native.Code, Any]:
    """A loop that runs a program on each row of an array, so that Python is not entered between rows."""
    builder = Builder()
    function, context, inputs, outputs, values = pointers = [builder.argument("ptr") for _ in range(5)]
    count, dimension, size = numbers = [builder.argument("i64") for _ in range(3)]
    with builder.loop(count) as row:
        places = [inputs.offset(row * dimension), outputs.offset(row * size), context]
        values.offset(row).store(builder.call(function, places, "double"))
    source = builder.define("rows", [*pointers, *numbers], count)
    code = native.Code(native.compile_object(source, hurry=True))
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 5, *[ctypes.c_int64] * 3)
    return code, signature(code.address("rows"))


def _placed(symbols: Sequence[Expr], held: bool) -> dict[Expr, Expr]:
    """A held array is read where it lies, if others follow it to serve as its padding."""
    places, offset, total = {}, 0, sum(symbol.size for symbol in symbols)
    for symbol in symbols:
        in_place = held and symbol.size > PADDING and offset + symbol.size + PADDING <= total
        place = ir.node("input", [], (held, offset, in_place), flat.shape_of(symbol.size))
        places[symbol] = place if symbol.size else ir.constant(0)
        offset += symbol.size
    return places


class Program:
    """`double run(const double* inputs, double* outputs, void* context)`, which returns `result`.

    Inputs and outputs are flattened one after another. `held` variables are read from an array that belongs
    to the instance, for values that the caller changes less often than the inputs. `calls` is how often
    it will run, which decides how long compiling may take.
    """

    def __init__(
        self,
        inputs: Sequence[Expr],
        result: Expr,
        outputs: Sequence[Expr] = (),
        held: Sequence[Expr] = (),
        *,
        calls: float = math.inf,
    ) -> None:
        self._rebuild = partial(Program, inputs, result, outputs, held, calls=calls)
        self.dimension, self.output_size, self.held_size = (
            sum(expr.size for expr in group) for group in (inputs, outputs, held)
        )
        lowering = Lowering(_placed(inputs, False) | _placed(held, True))
        scalar, *values = lowering.lower([result, *outputs])
        self.small_routines = 0 < lowering.largest_routine < _WORTH_THREADS
        buffers = [
            flat.stored(value, like.size) for value, like in zip(values, outputs, strict=True) if like.size
        ]
        self.source, self.layout = emit_function(scalar, buffers)
        elements = sum(value.size for value in ir.walk([scalar, *buffers]))
        self.work = elements + lowering.kernel_work  # roughly, operations in a call
        self.code = _compiled(self.source, calls * elements < _WORK_WORTH_WAITING_FOR)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process compiles it for its own processor."""
        return self._rebuild, ()

    def instance(self, held: Array | None = None) -> "Instance":
        """Scratch space for one thread. `held` is used in place, not copied."""
        return Instance(self, np.zeros(self.held_size) if held is None else held)


class Instance:
    def __init__(self, program: Program, held: Array) -> None:
        if held.shape != (program.held_size,) or held.dtype != np.float64 or not held.flags.c_contiguous:
            raise TypeError(f"held must be {program.held_size} contiguous float64 values")
        self.program, self.held = program, held
        self._table, self._scratch = program.layout.instance(held)
        self.address, self.context = program.code.address("run"), int(self._table.ctypes.data)
        self._function = _SIGNATURE(self.address)
        self._threads: Callable[[], Any] = native.one_blas_thread if program.small_routines else nullcontext

    def beside(self, held: Array) -> "Instance":
        """With other held values and the same scratch space, so that the two must be used in turn."""
        assert held.shape == self.held.shape and held.dtype == self.held.dtype and held.flags.c_contiguous
        other = copy.copy(self)
        other.held, other._table = held, self._table.copy()
        other._table[0], other.context = held.ctypes.data, int(other._table.ctypes.data)
        return other

    def __call__(self, inputs: Any) -> tuple[float, Array]:
        point = np.ascontiguousarray(inputs, dtype=np.float64).reshape(self.program.dimension)
        outputs = np.empty(self.program.output_size)
        with self._threads():
            return self._function(point.ctypes.data, outputs.ctypes.data, self.context), outputs

    def many(self, points: Any) -> tuple[Array, Array]:
        """The result and the outputs at each row of `points`."""
        program, count = self.program, len(points)
        rows = np.ascontiguousarray(points, dtype=np.float64).reshape(count, program.dimension)
        values, outputs = np.empty(count), np.empty((count, program.output_size))
        step = max(1, _ELEMENTS_BETWEEN_INTERRUPTS // program.work)
        _code, driver = _row_driver()  # kept alive here, as the cache drops one that lost a race of threads
        for start in range(0, count, step):
            places = (array[start:].ctypes.data for array in (rows, outputs, values))
            sizes = min(step, count - start), program.dimension, program.output_size
            with self._threads():
                driver(self.address, self.context, *places, *sizes)
        return values, outputs


def compile_density(log_density: Expr, inputs: Sequence[Expr], held: Sequence[Expr] = ()) -> Program:
    """A program that returns a scalar and writes its gradient."""
    return Program(inputs, log_density, ir.gradient(log_density, inputs), held)
