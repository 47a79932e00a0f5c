"""LLVM IR to object code for the host, and object code to addresses."""

import ctypes
import os
import sys
from functools import cache

import llvmlite.binding as llvm

# The functions of the C library that compiled code may call.
C_MATHS = (
    *("exp", "exp2", "expm1", "log", "log2", "log1p", "pow", "sqrt", "erf", "erfc", "lgamma"),
    *("sin", "cos", "tan", "atan", "tanh", "floor", "ceil", "trunc", "rint", "fabs", "fma", "ldexp"),
)
_IS_LLVM_15 = llvm.llvm_version_info[0] == 15  # llvmlite 0.44, which Numba 0.61 requires


@cache
def host() -> tuple[str, str, str]:
    """The triple, processor name and feature list that code is compiled for."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def vector_width() -> int:
    """How many doubles the widest vector register of the host holds."""
    features = host()[2].split(",")
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _new_machine(level: int) -> llvm.TargetMachine:
    triple, processor, features = host()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=processor, features=features, opt=level, codemodel="jitdefault", jit=True
    )


_shared_machine = cache(_new_machine)


def new_context() -> llvm.ContextRef:
    """A context that reads the type `ptr`, which LLVM 15 does only on request."""
    if _IS_LLVM_15:
        return llvm.ContextRef(llvm.ffi.lib.LLVMPY_ContextCreate(True))
    return llvm.create_context()


def _run_passes(module: llvm.ModuleRef, machine: llvm.TargetMachine, optimise: bool) -> None:
    if _IS_LLVM_15 and not optimise:  # only its older pass manager has this pass by itself
        passes = llvm.create_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module)
        return
    tuning = llvm.create_pipeline_tuning_options(speed_level=3 if optimise else 0)
    builder = llvm.create_pass_builder(machine, tuning)
    if optimise:
        passes = builder.getModulePassManager()
    else:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
    passes.run(module, builder)


def compile_object(source: str, *, optimise: bool = False, hurry: bool = False) -> bytes:
    """Compile LLVM IR. Without `optimise`, only stack slots are promoted, which keeps the wait short.

    `hurry` halves the wait again, for code that may run up to half as fast.
    """
    machine = _shared_machine(3 if optimise else int(not hurry))
    # A context of its own, so that the module's constants and types are freed with it.
    with new_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        _run_passes(module, machine, optimise)
        return bytes(machine.emit_object(module))


@cache
def _bind_c_maths() -> None:
    """On Windows, LLVM would take each function from any C runtime in the process, such as the old msvcrt."""
    if sys.platform == "win32":
        runtime = ctypes.CDLL("ucrtbase")
        for name in C_MATHS:
            llvm.add_symbol(name, ctypes.cast(runtime[name], ctypes.c_void_p).value)


class Code:
    """Object code loaded into the process. Its addresses are valid while this object lives."""

    def __init__(self, object_code: bytes) -> None:
        _bind_c_maths()
        machine = _new_machine(0)  # the engine takes ownership of it
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        if address := self._engine.get_function_address(name):
            return int(address)
        raise LookupError(f"no native function {name}")
