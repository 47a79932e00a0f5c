"""Processor time and peak memory, with those of child processes."""

import gc
import resource
import time
from pathlib import Path

from conjugo.codegen import program

_QUICK = 2  # seconds


def processor_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(call):
    started = processor_seconds()
    result = call()
    return result, processor_seconds() - started


def timed_fit(call):
    """With no model's code at hand. A quick fit is timed on a second run, which has no modules to import."""
    for _ in range(2):
        program._compiled.cache_clear()
        gc.collect()
        result, seconds = timed(call)
        if seconds > _QUICK:
            break
    return result, seconds


def peak_megabytes():
    """Linux carries ru_maxrss over from the parent process, but not the high-water mark in /proc."""
    status = Path("/proc/self/status")
    own = int(status.read_text().split("VmHWM:")[1].split()[0]) if status.exists() else 0
    return max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1024
