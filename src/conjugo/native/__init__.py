"""Machine code for this processor: compiling LLVM IR, and kernel libraries cached on disk."""

from conjugo.native.blas import inherited_blas_limit, one_blas_thread
from conjugo.native.library import Library, cached_code, compile_all_kernels, expect_kernels, load_library
from conjugo.native.machine import Code, available_cores, compile_object, vector_width

__all__ = [
    "Code",
    "Library",
    "available_cores",
    "cached_code",
    "compile_all_kernels",
    "compile_object",
    "expect_kernels",
    "inherited_blas_limit",
    "load_library",
    "one_blas_thread",
    "vector_width",
]
