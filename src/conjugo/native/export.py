"""Writing kernels in Python. Importing this loads Numba, so only kernel modules do.

A kernel works on numbers, tuples and pointers, which index like arrays. It cannot allocate or raise, which is
what lets its object code run in a process that never loaded Numba.
"""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from conjugo.native.machine import C_MATHS, compile_object, new_context

intrinsic: Any = extending.intrinsic  # its own annotations count the typing context as an argument

_NUMBA_TYPES = {
    "float64": types.float64,
    "int64": types.int64,
    **{f"{name}*": types.CPointer(getattr(types, name)) for name in ("float64", "int64", "uint64", "int32")},
}
_LLVM_TYPES = {"float64": "double", "int64": "i64", "void": "void"}
_C_LIBRARY = {*C_MATHS, "memcpy", "memmove", "memset"}
_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function for use by other kernels."""
    return numba.njit(**_OPTIONS)(function)


def summing_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose sums may be reordered, so that they vectorise. NaN and infinity keep their meaning."""
    return numba.njit(**_OPTIONS, fastmath={"reassoc", "contract"})(function)


@dataclass(frozen=True)
class Export:
    function: Any
    result: str
    arguments: tuple[str, ...]


def export(result: str, *arguments: str) -> Callable[[Callable[..., Any]], Export]:
    """Give a kernel a C entry point. Types are `float64`, `int64`, pointers such as `float64*`, `void`."""
    return lambda function: Export(kernel(function), result, arguments)


@intrinsic
def call_pointer(_context: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with a tuple of arguments. It returns a float64."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        passed = [builder.extract_value(values[1], position) for position in range(len(arguments))]
        function_type = ir.FunctionType(ir.DoubleType(), [value.type for value in passed])
        return builder.call(builder.inttoptr(values[0], function_type.as_pointer()), passed)

    return types.float64(types.int64, arguments), generate


@intrinsic
def pointer_at(_context: Any, address: Any, element: Any) -> Any:
    """An integer address as a pointer to `element`, such as `numba.float64`."""
    pointer = types.CPointer(element.instance_type)

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    return pointer(types.int64, element), generate


@intrinsic
def reference(_context: Any, value: Any, kind: Any) -> Any:
    """A pointer to a copy of `value`, as `kind`, on the caller's stack: Fortran takes everything this way."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return cgutils.alloca_once_value(builder, context.cast(builder, values[0], value, kind.instance_type))

    return types.CPointer(kind.instance_type)(value, kind), generate


@intrinsic
def shifted(_context: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` elements further on."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return pointer(pointer, types.int64), generate


@intrinsic
def never_inline(_context: Any) -> Any:
    """Keep the calling kernel out of line. A vectorised loop is slow to compile again for every caller."""

    def generate(_context: Any, builder: Any, _signature: Any, _values: Any) -> None:
        builder.function.attributes.add("noinline")

    return types.void(), generate


def _entry_point(name: str, entry: Export, mangled: str) -> str:
    """A C wrapper round Numba's convention, which passes result and exception slots first."""
    kinds = [_LLVM_TYPES.get(kind, "ptr") for kind in entry.arguments]
    arguments = [f"{kind} %a{position}" for position, kind in enumerate(kinds)]
    result = _LLVM_TYPES[entry.result]
    finish = "ret void" if result == "void" else f"%value = load {result}, ptr %result\nret {result} %value"
    return f"""
        declare i32 @"{mangled}"({", ".join(["ptr", "ptr", *kinds])})
        define {result} @conjugo_{name}({", ".join(arguments)}) {{
            %result = alloca i64
            %exception = alloca ptr
            call i32 @"{mangled}"({", ".join(["ptr %result", "ptr %exception", *arguments])})
            {finish}
        }}"""


def skip_package_imports() -> None:
    """In a worker, let a kernel's module load without the `__init__` that imports its whole layer."""
    root = Path(__file__).parents[2]
    for source in root.glob("conjugo/*/**/__init__.py"):
        package = ModuleType(".".join(source.parent.relative_to(root).parts))
        package.__path__ = [str(source.parent)]
        sys.modules.setdefault(package.__name__, package)


def build_kernel(module: str, name: str) -> bytes:
    """A line with the types of the kernel's result and arguments, then its object code."""
    entry: Export = getattr(importlib.import_module(module), name)
    signature = _NUMBA_TYPES.get(entry.result, types.void)(*(_NUMBA_TYPES[kind] for kind in entry.arguments))
    entry.function.compile(signature)
    compiled = entry.function.overloads[signature.args]
    with new_context() as context, llvm.parse_assembly(compiled.library.get_llvm_str(), context) as linked:
        linked.link_in(llvm.parse_assembly(_entry_point(name, entry, compiled.fndesc.mangled_name), context))
        needed = set()
        for member in (*linked.functions, *linked.global_variables):
            if member.is_declaration and member.is_function:
                needed.add(member.name)
            elif not member.is_declaration and member.name != f"conjugo_{name}":
                member.linkage = "internal"
        source = str(linked)
    if missing := sorted(symbol for symbol in needed - _C_LIBRARY if not symbol.startswith("llvm.")):
        raise RuntimeError(f"{name} of {module} needs Numba at run time for {', '.join(missing)}")
    return " ".join([entry.result, *entry.arguments]).encode() + b"\n" + compile_object(source, optimise=True)
