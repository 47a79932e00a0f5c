"""Waiting for the workers, and giving up where Dask would wait for ever."""

import asyncio
import math
import time
from concurrent.futures import Future, wait
from typing import Any

from conjugo.cluster.connection import memory_error, scheduler_error
from conjugo.errors import ConjugoError

POLL_SECONDS = 0.5
_SETTING, _STALL_SECONDS = "conjugo.stall-seconds", 60
_LOOKS = 20  # at the workers in that time, since the scheduler's answer grows with their number


class Watch:
    """Dask keeps a task for as long as it has no worker, or its worker is paused for lack of memory."""

    def __init__(self, client: Any) -> None:
        import dask

        self._client, self._patience = client, float(dask.config.get(_SETTING, _STALL_SECONDS))
        self._since, self._counts = math.inf, dict[str, Any]()
        self._looked = time.monotonic()

    def _workers(self) -> dict[str, Any]:
        if self._client.status != "running":
            raise scheduler_error()
        try:
            return dict(self._client.scheduler_info(n_workers=-1)["workers"])
        except OSError as error:
            raise scheduler_error() from error

    def check(self) -> None:
        """Raise once no task has run for too long, and there is a reason to think that none will."""
        if time.monotonic() < self._looked + self._patience / _LOOKS:
            return
        workers, before, self._looked = self._workers(), self._counts, time.monotonic()
        self._counts = {address: one["metrics"].get("task_counts", {}) for address, one in workers.items()}
        paused = [one for one in workers.values() if one["status"] == "paused"]
        is_running = any(counts.get("executing") for counts in self._counts.values())
        if is_running or self._counts != before or (workers and not paused):
            self._since = math.inf
            return
        self._since = min(self._since, time.monotonic())
        if time.monotonic() - self._since < self._patience:
            return
        if paused:
            raise memory_error(
                f"No work was done for {self._patience:g} seconds, because {len(paused):,} of "
                f"{len(workers):,} workers paused near their memory limit of "
                f"{paused[0]['memory_limit'] / 1e6:,.0f} MB."
            )
        raise ConjugoError(
            f"The Dask cluster has had no workers for {self._patience:g} seconds. If they died, it may have "
            f"been for lack of memory. If they are slow to start, raise Dask's setting {_SETTING}."
        )


def fetching(future: Any) -> Future[Any]:
    """Dask's own `result(timeout=)` cancels a transfer that is under way, and others that share it."""

    async def fetched() -> Any:
        return await future.client.gather(future, asynchronous=True)

    if future.client.status != "running":
        raise scheduler_error()
    return asyncio.run_coroutine_threadsafe(fetched(), future.client.loop.asyncio_loop)


def awaited(future: Any) -> Any:
    """The result of a task."""
    watch, pending = Watch(future.client), fetching(future)
    while not wait([pending], POLL_SECONDS).done:
        watch.check()
    return pending.result()
