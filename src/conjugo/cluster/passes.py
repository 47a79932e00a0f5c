"""One pass over the partitions: a function of each, and the results merged in a fixed tree."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from conjugo.cluster.connection import current_client, explained_losses
from conjugo.cluster.waiting import awaited
from conjugo.errors import ConjugoError
from conjugo.progress import showing

Result = TypeVar("Result")

_FAN_IN = 8
_sending = threading.Lock()


class Shared:
    """A value that Dask sends once to each worker, and does not look inside."""

    def __init__(self, value: Any) -> None:
        self.value = value


def shared(value: Any) -> Any:
    from dask import delayed

    return delayed(Shared(value), traverse=False)


@dataclass(frozen=True)
class Deferred:
    """An argument that is made within the task that takes it, so that rows never pass between workers."""

    make: Shared
    parts: tuple[Any, ...] = ()  # values or Dask tasks

    def made(self) -> Any:
        return self.make.value(*self.parts)


def _attempt(function: Shared, *arguments: Any) -> Any:
    """Bad input comes back as a value, so that the earliest partition's is the one reported."""
    if failures := [argument for argument in arguments if isinstance(argument, ConjugoError)]:
        return failures[0]
    try:
        return function.value(*(one.made() if isinstance(one, Deferred) else one for one in arguments))
    except ConjugoError as error:
        return error.with_traceback(None)


def each(function: Callable[..., Any], arguments: Sequence[Sequence[Any]]) -> list[Any]:
    """A Dask task for each tuple of arguments. One that meets bad input gives the error as its value."""
    from dask import delayed

    task, sent = delayed(_attempt), shared(function)
    return [task(sent, *own) for own in arguments]


@contextmanager
def running(tasks: Sequence[Any]) -> Iterator[list[Any]]:
    """A future for each task. Those that are unfinished at the end are given up."""
    import dask

    client = current_client()
    with explained_losses():
        # Rows or draws that are here have to go. Changes to Dask's settings that overlap would clash.
        with _sending, dask.config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize}):
            futures = client.compute(list(tasks))
        try:
            yield futures
        finally:
            for future in futures:
                future.release()


def results(tasks: Sequence[Any]) -> list[Any]:
    """In order. The first bad input is raised."""
    found = []
    with (
        running(tasks) as futures,
        showing("Waiting for the workers", len(tasks) if tasks[1:] else 0) as task,
    ):
        for future in futures:
            found.append(awaited(future))
            task.advance()
            if isinstance(found[-1], ConjugoError):
                raise found[-1]
    return found


def merged(tasks: Sequence[Any], merge: Callable[..., Result]) -> Result:
    """The tree depends only on the number of tasks, so the result is the same whichever worker runs what."""
    while len(tasks) > 1:
        tasks = each(merge, [tasks[start : start + _FAN_IN] for start in range(0, len(tasks), _FAN_IN)])
    result: Result = results(tasks)[0]
    return result


def fold(function: Callable[[Any], Result], parts: Sequence[Any], merge: Callable[..., Result]) -> Result:
    """`merge(*results)` of `function(part)` over all the parts. `merge` takes its own results too."""
    return merged(each(function, [(part,) for part in parts]), merge)
