"""Choosing between plain loops and SciPy's BLAS and LAPACK for the linear algebra kernels."""

import ctypes
import importlib
from functools import cache

from conjugo.native.blas import extend_blas_limit

# The module, the routine, and the operation count up to which plain loops lose at most 2 microseconds a call.
# Over the 100,000 gradients of a typical fit, that is what importing scipy.linalg costs.
_ROUTINES = {
    "matmul": ("cython_blas", "dgemm", 4_000),
    "cholesky": ("cython_lapack", "dpotrf", 8_000),
    "solve_triangular": ("cython_blas", "dtrsm", 100_000),
    "solve": ("cython_lapack", "dgesv", 10_000),
    "slogdet": ("cython_lapack", "dgetrf", 10_000),
    "eigh": ("cython_lapack", "dsyevd", 0),
}


def routine_address(kernel_name: str, operations: int) -> int:
    """The `routine` argument for a kernel, given the floating-point operations for one matrix of a batch.

    Count 2 rows inner columns for matmul, size^3 / 3 for cholesky and size^2 columns for solve_triangular.
    With one column the kernels always use plain loops, which are quicker, so pass 0 there.
    """
    module, routine, threshold = _ROUTINES[kernel_name]
    return _address(module, routine) if operations > threshold else 0


@cache
def _address(module: str, routine: str) -> int:
    capsule = importlib.import_module(f"scipy.linalg.{module}").__pyx_capi__[routine]
    extend_blas_limit()
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return int(get_pointer(capsule, get_name(capsule)))
