"""Timing one call in a forked process, so that no call finds another's results cached."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Work = Callable[[], object]


@dataclass(frozen=True)
class Call:
    """`baseline` names what `work` is held against: a `peer`, or else the fit that it is asked of."""

    name: str
    work: Work
    baseline: str = "the fit"
    peer: Work | None = None


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float = 0.0  # the rise in peak memory
    stopped: bool = False  # at the limit, so `seconds` is a lower bound


def _usage() -> tuple[float, float]:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = max(children.ru_maxrss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return time.process_time() + children.ru_utime + children.ru_stime, peak / unit


def here(work: Work) -> tuple[Timing, object]:
    before, result, after = _usage(), work(), _usage()
    return Timing(after[0] - before[0], after[1] - before[1]), result


def apart(work: Work, limit: int) -> Timing:
    reading, writing = os.pipe()
    sys.stdout.flush()
    if not (child := os.fork()):
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_CPU, (limit, limit + 1))
            os.write(writing, json.dumps(vars(here(work)[0])).encode())
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        answer = pipe.read()
    if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGXCPU:
        return Timing(limit, stopped=True)
    return Timing(**json.loads(answer)) if answer else Timing(float("nan"))


def python(*arguments: object, statuses: Sequence[int] = (0,)) -> None:
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode == -signal.SIGXCPU:
        signal.raise_signal(signal.SIGXCPU)
    if done.returncode not in statuses:
        raise RuntimeError(done.stderr)


def shell(*arguments: object) -> None:
    """A whole process. Status 3 is a command that finished, and found a fault in the model."""
    python("-m", "conjugo", *arguments, statuses=(0, 3))
