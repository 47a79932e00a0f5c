"""Waiting for the workers, and giving up where Dask would wait for ever."""

import math
import time
from typing import Any

from conjugo.cluster.connection import memory_error, scheduler_error
from conjugo.errors import ConjugoError

POLL_SECONDS = 0.5
_SETTING, _STALL_SECONDS = "conjugo.stall-seconds", 60


class Watch:
    """Dask keeps a task for as long as it has no worker, or its worker is paused for lack of memory."""

    def __init__(self, client: Any) -> None:
        import dask

        self._client, self._patience = client, float(dask.config.get(_SETTING, _STALL_SECONDS))
        self._since, self._counts = math.inf, dict[str, Any]()

    def _workers(self) -> dict[str, Any]:
        if self._client.status != "running":
            raise scheduler_error()
        try:
            return dict(self._client.scheduler_info(n_workers=-1)["workers"])
        except OSError as error:
            raise scheduler_error() from error

    def check(self) -> None:
        """Raise once no task has run for too long, and there is a reason to think that none will."""
        workers, before = self._workers(), self._counts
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


def awaited(future: Any) -> Any:
    """The result of a task."""
    watch, seconds = Watch(future.client), POLL_SECONDS
    while True:
        try:
            return future.result(timeout=seconds)
        except TimeoutError:
            if future.status == "error":  # the task's own
                return future.result()
        watch.check()
        seconds = 4 * seconds if future.done() else POLL_SECONDS  # a large result takes time to arrive
