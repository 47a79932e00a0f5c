"""Keeping BLAS to one thread while our own threads call it.

OpenBLAS makes threaded calls wait for one another and spin meanwhile, which slows a fit severalfold. Its
rounding also depends on its thread count.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock, _limit = threading.Lock(), ExitStack()
_users, _limited = set[object](), set[Any]()


@cache
def _controller(_with_scipy: bool) -> Any:
    """It knows the libraries that are loaded when it is made, and SciPy brings a second BLAS."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the last of several overlapping fits lifts it."""
    user = object()
    try:
        with _lock:
            if (controller := _controller("scipy.linalg" in sys.modules)) not in _limited:
                _limit.enter_context(controller.limit(limits=1, user_api="blas"))
                _limited.add(controller)
            _users.add(user)
        yield
    finally:
        with _lock:
            _users.discard(user)
            if not _users:
                _limit.close()
                _limited.clear()
