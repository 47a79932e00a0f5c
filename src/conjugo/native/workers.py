"""Child processes that compile kernels, so that Numba and its settings stay apart from the user's.

Starting Numba takes as long as compiling a kernel, so a worker takes one request after another, and ends
when none has come for a while.
"""

import atexit
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from conjugo.native.machine import available_cores

_MOST_WORKERS = 4
_IDLE_SECONDS = 5.0
_REPLY = "conjugo-kernel "  # start-up files may print other lines
# Without SciPy, which no kernel needs, and with few collections, Numba starts in half the time.
_SCRIPT = f"""
import gc, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
gc.set_threshold(1_000_000)
sys.modules["scipy"] = None
from conjugo.native.export import build_kernel, skip_package_imports
skip_package_imports()
for line in sys.stdin:
    print("\\n{_REPLY}" + build_kernel(*line.split()).hex(), flush=True)
"""


@dataclass
class _Request:
    module: str
    name: str
    keep: Callable[[bytes], None]
    answer: Future[bytes] = field(default_factory=Future)


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.waiting: queue.SimpleQueue[_Request] = queue.SimpleQueue()
        self.answers: dict[tuple[str, str], Future[bytes]] = {}
        self.children: set[subprocess.Popen[str]] = set()
        self.threads = 0
        self.is_stopped = False

    def submit(self, request: _Request) -> Future[bytes]:
        with self.lock:
            answer = self.answers.setdefault((request.module, request.name), request.answer)
            if answer is request.answer:
                self.waiting.put(request)
                unanswered = sum(not other.done() for other in self.answers.values())
                if self.threads < min(unanswered, available_cores(), _MOST_WORKERS):
                    threading.Thread(target=self._work, name="conjugo-compiler", daemon=True).start()
                    self.threads += 1
        return answer

    def stop(self) -> None:
        with self.lock:
            self.is_stopped = True
            for child in list(self.children):
                child.kill()
                child.wait()

    def _work(self) -> None:
        child = None
        while request := self._next():
            try:
                child = child or self._start_child()
                content = _ask(child, request)
                request.keep(content)
            except Exception as error:
                self._end(child)
                child = None
                with self.lock:
                    del self.answers[request.module, request.name]  # so that it can be asked for again
                request.answer.set_exception(error)
            else:
                request.answer.set_result(content)
        self._end(child)

    def _next(self) -> _Request | None:
        while True:
            try:
                return self.waiting.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                with self.lock:
                    if self.waiting.empty():
                        self.threads -= 1
                        return None

    def _start_child(self) -> subprocess.Popen[str]:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        environment["NUMBA_OPT"] = "0"  # the linked kernel is optimised once, which takes 40% less time
        environment["NUMBA_DISABLE_ERROR_MESSAGE_HIGHLIGHTING"] = "1"  # it colours thousands that go unused
        environment["OPENBLAS_NUM_THREADS"] = "1"
        environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path if entry)
        with self.lock:
            if self.is_stopped:
                raise RuntimeError("Python is exiting")
            child = subprocess.Popen(
                [sys.executable, "-P", "-c", _SCRIPT],
                cwd=Path(__file__).parent,  # Numba reads a .numba_config.yaml in its working folder
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
            self.children.add(child)
        return child

    def _end(self, child: subprocess.Popen[str] | None) -> None:
        if child is not None:
            child.kill()
            child.communicate()
            self.children.discard(child)


def _ask(child: subprocess.Popen[str], request: _Request) -> bytes:
    """The code comes through a pipe, which needs no room on disk."""
    assert child.stdin and child.stdout
    with suppress(OSError):  # a child that could not start has said why
        os.write(child.stdin.fileno(), f"{request.module} {request.name}\n".encode())
    printed = []
    for line in child.stdout:
        if line.startswith(_REPLY) and line.endswith("\n"):
            return bytes.fromhex(line.removeprefix(_REPLY))
        printed.append(line)
    raise RuntimeError(f"could not compile {request.name} of {request.module}:\n{''.join(printed)}")


_pool = _Pool()


def submit(module: str, name: str, keep: Callable[[bytes], None]) -> Future[bytes]:
    """Have a kernel compiled, unless that was asked for already. `keep` is called with the result."""
    return _pool.submit(_Request(module, name, keep))


def _start_afresh() -> None:
    """A forked process has none of the threads, and the workers still belong to its parent."""
    global _pool
    _pool = _Pool()


atexit.register(lambda: _pool.stop())
if hasattr(os, "register_at_fork"):
    # A fork in the middle of starting a worker would keep one of its pipes open, and stall that start.
    os.register_at_fork(
        before=lambda: _pool.lock.acquire(),
        after_in_parent=lambda: _pool.lock.release(),
        after_in_child=_start_afresh,
    )
