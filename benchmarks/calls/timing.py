"""Timing one call in a forked process, so that no call finds another's results cached."""

import json
import math
import os
import resource
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.meters import peak_megabytes, timed

Work = Callable[[], object]


@dataclass(frozen=True)
class Call:
    """`baseline` names what `work` is held against: a `peer`, or else the fit that it is asked of."""

    name: str
    work: Work
    baseline: str = "the fit"
    peer: Work | None = None


def _measured(work: Work) -> dict[str, float]:
    before = peak_megabytes()
    result, seconds = timed(work)
    is_process = isinstance(result, subprocess.CompletedProcess)  # whose peak would count this one's memory
    return {"seconds": seconds, "megabytes": math.nan if is_process else peak_megabytes() - before}


def apart(work: Work, limit: int) -> dict[str, float]:
    """The seconds, which are infinite past the limit and NaN for an error, and the rise in peak memory."""
    reading, writing = os.pipe()
    sys.stdout.flush()
    if not (child := os.fork()):
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_CPU, (limit, limit + 5))
            os.write(writing, json.dumps(_measured(work)).encode())
        except Exception as error:
            traceback.print_exception(error, limit=-1)
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        answer = pipe.read()
    stopped = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGXCPU
    return (
        json.loads(answer)
        if answer
        else {"seconds": math.inf if stopped else math.nan, "megabytes": math.nan}
    )


def python(*arguments: object) -> object:
    """A whole process. Status 3 is a command of conjugo's that finished, and found a fault in the model."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode == -signal.SIGXCPU:
        signal.raise_signal(signal.SIGXCPU)
    if done.returncode not in (0, 3):
        raise RuntimeError(done.stderr)
    return done
