"""Keeping BLAS to one thread while our own threads call it.

OpenBLAS makes threaded calls wait for one another and spin meanwhile, which slows a fit severalfold. Its
rounding also depends on its thread count, as does MKL's.

threadpoolctl limits MKL, and OpenBLAS built on OpenMP, for the calling thread alone. Any other limit is the
whole process's, so the first of several overlapping users sets it and the last lifts it.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

_lock = threading.Lock()
_users: set[object] = set()
_originals: dict[str, tuple[Any, int]] = {}  # by file, each process-wide library and its count before
_depth = ContextVar("depth", default=0)  # how many blocks the current context is in
_thread = threading.local()  # how many this thread is in, so that an inner block costs nothing

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS in this thread. A thread started in the block also needs `inherited_blas_limit`."""
    blocks = getattr(_thread, "blocks", 0)
    if not blocks:
        _thread.limit = _enter()
    extend_blas_limit()
    _thread.blocks = blocks + 1
    try:
        yield
    finally:
        _thread.blocks -= 1
        if not _thread.blocks:
            _thread.limit.close()


def _enter() -> ExitStack:
    """Set the limit. Closing the result lifts it."""
    user = object()
    with ExitStack() as stack:
        _depth.set(_depth.get() + 1)
        stack.callback(_leave, user)
        with _lock:
            _users.add(user)
        _limit_all(stack)
        return stack.pop_all()


def _limit_all(stack: ExitStack) -> None:
    from threadpoolctl import get_cached_controller

    _thread.modules = len(sys.modules)
    with _lock:
        for library in get_cached_controller().lib_controllers:
            if library.user_api == "blas":
                _limit(library, stack)


def extend_blas_limit() -> None:
    """To a library that was loaded inside a block. SciPy has its own, apart from NumPy's."""
    if getattr(_thread, "blocks", 0) and _thread.modules != len(sys.modules):
        _limit_all(_thread.limit)


def inherited_blas_limit() -> AbstractContextManager[None]:
    """In a thread that runs in a copy of another's context, the limit that the other was under."""
    return one_blas_thread() if _depth.get() else nullcontext()


def _limit(library: Any, stack: ExitStack) -> None:
    if library.internal_api == "mkl":
        # MKL returns the thread's own setting, which is 0 where it follows the process's.
        stack.callback(library.set_num_threads, library.set_num_threads(1))
    elif library.internal_api == "openblas" and library.threading_layer == "openmp":
        stack.callback(library.set_num_threads, library.num_threads)
        library.set_num_threads(1)
    elif library.filepath not in _originals:
        _originals[library.filepath] = library, library.num_threads
        _set_for_process(library, 1)


def _leave(user: object) -> None:
    _depth.set(_depth.get() - 1)
    with _lock:
        _users.discard(user)
        if not _users:
            for library, threads in _originals.values():
                _set_for_process(library, threads)
            _originals.clear()


def _set_for_process(library: Any, threads: int) -> None:
    """threadpoolctl ignores all but the thread that controls OpenBLAS, so take control and give it up."""
    from threadpoolctl import OpenBLASController

    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(threads)
    OpenBLASController.clear_controlling_thread()
