"""The Dask client that work goes to."""

import atexit
import logging
import os
import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

from conjugo.engines.threads import available_cores
from conjugo.errors import ConjugoError

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10


def require_dask() -> None:
    if find_spec("dask") is None or find_spec("distributed") is None:
        raise ConjugoError("This needs Dask. Install it with: pip install 'dask[distributed,dataframe]'")


def _local_cluster(workers: int, memory_limit: Any) -> Any:
    """Workers start as programs, since `multiprocessing` would run the user's script again in each."""
    import distributed

    settings: dict[str, Any] = {
        "host": _LOOPBACK,
        "n_workers": workers,
        "threads_per_worker": 1,
        "dashboard_address": f"{_LOOPBACK}:0",  # Dask always opens this port, for its health check
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.ERROR,
    }
    if os.name == "nt":  # where Dask has no SubprocessCluster
        return distributed.LocalCluster(memory_limit=memory_limit, **settings)
    worker = {
        "memory_limit": memory_limit,
        "dashboard": False,
        "dashboard_address": f"{_LOOPBACK}:0",
        "preload": [f"import sys; sys.path += {[os.path.abspath(path) for path in sys.path]!r}"],
    }
    return distributed.SubprocessCluster(worker_kwargs=worker, **settings)


def local_client(workers: int | None = None, memory_limit: Any = "auto", *, default: bool = True) -> Any:
    """A client of new worker processes on this machine, one a core, which listen on loopback alone.

    Args:
        workers: The number of processes. By default, one for each core.
        memory_limit: For each worker, such as "4GB".
        default: Whether it becomes Dask's current client.
    """
    require_dask()
    from distributed import Client

    cluster = _local_cluster(workers or available_cores(), memory_limit)
    atexit.register(cluster.close)
    client = Client(cluster, set_as_default=default)
    atexit.register(client.close)
    return client


@cache
def _own_client() -> Any:
    return local_client(default=False)


def current_client() -> Any:
    """The user's client if there is one. Otherwise a local one, which lasts until Python exits."""
    require_dask()
    from distributed import get_client

    try:
        return get_client()
    except ValueError:
        return _own_client()


@contextmanager
def explained_losses() -> Iterator[None]:
    """Dask's own errors, where it gives up on a task or loses the scheduler, with what to do about them."""
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker as error:
        raise memory_error(
            "Every worker that tried one piece of the work died, perhaps for lack of memory."
        ) from error
    except MemoryError as error:
        raise memory_error("One piece of the work ran out of memory.") from error
    except (CancelledError, CommClosedError) as error:
        raise scheduler_error() from error


def memory_error(sign: str) -> ConjugoError:
    return ConjugoError(
        f"{sign} Give the workers more memory, or make the partitions or the Parquet row groups smaller."
    )


def scheduler_error() -> ConjugoError:
    return ConjugoError("The Dask client was closed, or lost its scheduler. Connect again, and fit again.")


def connect(address: str) -> Any:
    """A client of the scheduler at this address, which becomes the current one."""
    require_dask()
    from distributed import Client

    try:
        return Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ConjugoError(
            f"No Dask scheduler answers at {address!r} ({error}). Give the address that `dask scheduler` "
            "prints, such as tcp://127.0.0.1:8786."
        ) from None
