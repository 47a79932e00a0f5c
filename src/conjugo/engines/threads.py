"""Running chains in turns on threads, while the caller waits for Ctrl-C and shows progress."""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from conjugo.native import available_cores as available_cores
from conjugo.native import inherited_blas_limit
from conjugo.numerics.targets import StoppedError
from conjugo.progress import Status, showing

_SHORT_TURN, _LONG_TURN = 0.01, 0.5  # seconds


class Turns:
    """How many draws a chain makes before it gives way. The clock sizes turns, and never changes a draw."""

    def __init__(self) -> None:
        self._draws = 4

    @contextmanager
    def take(self, most: int) -> Iterator[int]:
        started = time.perf_counter()
        yield min(self._draws, most)
        elapsed = time.perf_counter() - started
        if elapsed > _LONG_TURN:
            self._draws = max(1, self._draws // 4)
        elif elapsed < _SHORT_TURN and self._draws <= most:
            self._draws *= 8


def run_in_turns(
    jobs: list[Iterator[None]], threads: int, stop: np.ndarray, progress: bool | None, status: Status
) -> None:
    """Exhaust the jobs. An exception in one, or Ctrl-C, stops them all before it is raised here."""
    waiting = deque(jobs)
    errors: list[BaseException] = []
    over = threading.Event()

    def work(busy: threading.Lock, finished: threading.Event) -> None:
        try:
            with busy, suppress(StoppedError):
                if not over.is_set():
                    with inherited_blas_limit():
                        _take_turns(waiting)
        except BaseException as error:
            errors.append(error)
            stop[0] = 1
        finally:
            finished.set()

    # No joins: one that Ctrl-C interrupts can mark a running thread as finished. After Ctrl-C inside `start`
    # a thread may or may not exist, so the wait at the end is for its lock, and a late one finds `over` set.
    workers = [(threading.Lock(), threading.Event()) for _ in range(min(threads, len(jobs)))]
    try:
        for worker in workers:
            threading.Thread(target=contextvars.copy_context().run, args=(work, *worker)).start()
        with showing(status=status, wanted=progress):
            _wait([finished for _, finished in workers])
    finally:
        stop[0] = 1
        over.set()
        for busy, _ in workers:
            with busy:
                pass
    if errors:
        raise errors[0]


def _take_turns(waiting: deque[Iterator[None]]) -> None:
    while True:
        try:
            job = waiting.popleft()
        except IndexError:
            return
        with suppress(StopIteration):
            next(job)
            waiting.append(job)


def _wait(running: list[threading.Event]) -> None:
    for finished in running:
        while not finished.wait(0.1):  # on Windows, Ctrl-C cannot interrupt an endless wait
            pass
