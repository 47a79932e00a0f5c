"""A cluster that cannot go on gives an error, and not a wait without end."""

import logging
import time

import numpy as np
import pytest

import conjugo as cj
from conjugo.cluster import local_client, mapper, passes

dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")


@pytest.fixture
def small_cluster():
    """One worker in this process, which is already far above its memory limit, and so pauses."""
    address = "127.0.0.1"
    settings = {"conjugo.stall-seconds": 0.5, "distributed.worker.memory.monitor-interval": "50ms"}
    options = {"host": address, "dashboard_address": f"{address}:0", "silence_logs": logging.CRITICAL}
    with (
        dask.config.set(settings),
        distributed.LocalCluster(
            n_workers=1,
            protocol="tcp://",
            processes=False,
            memory_limit="20MB",
            scheduler_kwargs={"dashboard": False},
            **options,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
        client.as_current(),
    ):
        while client.scheduler_info()["workers"].popitem()[1]["status"] != "paused":
            time.sleep(0.05)
        yield cluster


def test_workers_that_pause_or_leave_end_the_wait(small_cluster, frame, cut, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(passes, "results", lambda tasks: list(dask.compute(*tasks, scheduler="sync")))
        logistic = cj.regress("won ~ x", cut(frame), "bernoulli")
        logistic.plan()
    work = [
        lambda: cj.regress("y ~ x", cut(frame)),
        lambda: cj.fit_each("y ~ x", frame, "region"),
        logistic.mle,
    ]
    for one in work:
        with pytest.raises(cj.ConjugoError, match="1 of 1 workers paused near their memory limit of 20 MB"):
            one()
    small_cluster.scale(0)
    for one in (lambda: mapper(abs, [1]), logistic.mle):
        with pytest.raises(cj.ConjugoError, match=r"has had no workers for 0\.5 seconds"):
            one()


def test_a_worker_that_is_killed_for_its_memory_is_reported(monkeypatch):
    def hoard(_):
        held = np.ones(50_000_000)
        time.sleep(60)
        return len(held)

    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        local_client(1, "400MB", default=False) as client,
        client.cluster,
        client.as_current(),
        pytest.raises(cj.ConjugoError, match="died, perhaps for lack of memory"),
    ):
        mapper(hoard, [0])


def test_a_task_that_cannot_get_its_memory_is_reported(client):
    with pytest.raises(cj.ConjugoError, match="ran out of memory"):
        mapper(np.empty, [1 << 58])
