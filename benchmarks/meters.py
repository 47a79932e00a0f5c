"""Processor time and peak memory, with those of child processes."""

import resource
import time
from pathlib import Path


def processor_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(call):
    started = processor_seconds()
    result = call()
    return result, processor_seconds() - started


def peak_megabytes():
    """Linux carries ru_maxrss over from the parent process, but not the high-water mark in /proc."""
    status = Path("/proc/self/status")
    own = int(status.read_text().split("VmHWM:")[1].split()[0]) if status.exists() else 0
    return max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1024
