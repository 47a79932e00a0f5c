"""The driver's side: dealing the partitions to the workers, and asking them all one question.

Each worker's share is a Dask actor. A call to one makes no task, so it costs a fraction of what a task does
and leaves nothing in the scheduler. Dask does not rebuild a lost actor, so the partitions are dealt again.
"""

import copy
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import methodcaller
from typing import Any

import numpy as np

from conjugo.cluster import passes
from conjugo.cluster.connection import current_client, explained_losses, scheduler_error
from conjugo.cluster.density.share import Recipe, Share
from conjugo.cluster.density.sums import grand_total
from conjugo.cluster.rows import PartitionedRows, changed_error
from conjugo.cluster.waiting import POLL_SECONDS, Watch, fetching
from conjugo.errors import ConjugoError
from conjugo.model import Space, Structure
from conjugo.model.partitioned import absent_inputs, row_source
from conjugo.numerics.targets import StoppedError

_RECOUNT_SECONDS = 5.0  # between looks for workers that have joined
_RESTART_SECONDS = 15.0  # the time allowed for a dead worker's replacement to start
_ATTEMPTS = 4


class _LostError(Exception):
    """A worker went away with its share."""


def _release(client: Any, futures: list[Any]) -> None:
    """Dask's actors are in reference cycles, so they are cancelled. This is safe on any thread."""
    if futures and client.status == "running":
        client.loop.add_callback(client.cancel, list(futures), asynchronous=True)
    futures.clear()


class WorkerTeam:
    """The workers that hold a model's rows. They let go of them on `close`, or when this is dropped."""

    def __init__(self, structure: Structure, space: Space) -> None:
        source = row_source(structure)
        assert isinstance(source, PartitionedRows)
        self._client, self._count = current_client(), source.count
        self._partitions = source.models(structure)
        self._recipe = passes.shared(Recipe(space.free, space.values, list(absent_inputs(structure))))
        self._futures: list[Any] = []
        self._actors: list[Any] = []
        self._addresses: set[str] = set()
        self._counted = time.monotonic()
        self.stopped: Callable[[], bool] = lambda: False  # how a thread that waits hears of Ctrl-C
        weakref.finalize(self, _release, self._client, self._futures)

    def close(self) -> None:
        _release(self._client, self._futures)
        self._actors = []

    def _check(self) -> None:
        if self.stopped():
            raise StoppedError
        if self._client.status != "running":
            raise scheduler_error()

    def _threads(self) -> dict[str, int]:
        try:
            return dict(self._client.nthreads())
        except OSError as error:
            raise scheduler_error() from error

    def _workers(self, wanted: int) -> dict[str, int]:
        """The threads of each worker, once there are as many as wanted or, after a while, any at all."""
        deadline, watch = time.monotonic() + _RESTART_SECONDS, Watch(self._client)
        while len(found := self._threads()) < (wanted if time.monotonic() < deadline else 1):
            self._check()
            watch.check()
            time.sleep(0.1)
        return dict(sorted(found.items())[: len(self._partitions)])

    def _awaited(self, pending: Any, watch: Watch | None = None) -> Any:
        """A call to an actor needs no `watch`, since a paused worker still answers it."""
        while True:
            with suppress(TimeoutError):
                return pending.result(timeout=POLL_SECONDS)
            self._check()
            if self._is_short():
                raise _LostError
            if watch is not None:
                watch.check()

    def _is_short(self) -> bool:
        """Left to itself, Dask would pile an unbuilt share on a worker that has its own."""
        if self._actors:
            return any(future.status != "finished" for future in self._futures)
        return not self._addresses <= self._threads().keys()

    def _called(self, call: Callable[[Any], Any]) -> list[Any]:
        try:
            return [self._awaited(pending) for pending in list(map(call, self._actors))]
        except (OSError, RuntimeError) as error:  # how Dask reports an actor that it cannot reach
            raise _LostError from error

    def _submit(self, address: str, threads: int, first: int, partitions: Sequence[Any]) -> Any:
        from dask import delayed

        share = delayed(Share)(self._recipe, threads, first, *partitions)
        return self._client.compute(share, workers=[address], allow_other_workers=True, actors=True)

    def _built(self, future: Any) -> Any:
        from distributed import KilledWorker

        try:
            # A copy is bound to this client, not the default one.
            return copy.copy(self._awaited(fetching(future), Watch(self._client)))
        except (KilledWorker, RuntimeError, OSError) as error:
            raise _LostError from error

    def _deal(self, wanted: int) -> None:
        """A run of partitions for each worker, in proportion to its threads."""
        self.close()
        workers = self._workers(wanted)
        ends = np.cumsum([0, *workers.values()]) * len(self._partitions) // sum(workers.values())
        self._addresses, self._counted = set(workers), time.monotonic()
        self._futures += [
            self._submit(address, threads, int(first), self._partitions[first:last])
            for (address, threads), first, last in zip(workers.items(), ends, ends[1:], strict=False)
        ]
        self._actors = list(map(self._built, self._futures))
        counts = self._called(methodcaller("count"))
        if errors := [count for count in counts if isinstance(count, ConjugoError)]:
            raise errors[0]
        if sum(counts) != self._count:
            raise changed_error(f"it had {self._count:,} rows and now has {sum(counts):,}")

    def _has_grown(self) -> bool:
        if time.monotonic() < self._counted + _RECOUNT_SECONDS:
            return False
        self._counted = time.monotonic()
        return len(self._workers(1)) >= 1.25 * len(self._actors)  # fewer would not repay reading again

    def total(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """The sum over all the rows of `method(block, *arguments)`, in one round trip."""
        call, cause = methodcaller("answer", passes.Shared((method, arguments))), None
        for attempt in range(_ATTEMPTS):
            try:
                with self._client.as_current(), explained_losses():
                    self._check()
                    if attempt or not self._actors or self._has_grown():
                        self._deal(len(self._futures) if attempt else 1)
                    answers = self._called(call)
            except _LostError as error:
                cause = error.__cause__
            except BaseException:
                self.close()
                raise
            else:
                with np.errstate(all="ignore"):
                    return grand_total(answer.value for answer in answers)
        self.close()
        raise ConjugoError(
            f"Workers were lost {_ATTEMPTS} times in a row, perhaps for lack of memory: rows that do not "
            "reduce stay on them, at about 32 bytes a number. Add workers or memory, or fit a sample."
        ) from cause
