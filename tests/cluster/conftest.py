import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def workers():
    """Two worker processes on loopback."""
    pytest.importorskip("distributed")
    from conjugo.cluster import local_client

    with local_client(2, default=False) as client, client.cluster:
        yield client


@pytest.fixture
def client(workers):
    with workers.as_current():
        yield workers


@pytest.fixture
def in_process(monkeypatch):
    """The same tasks, sent through pickle but run here, for tests of many passes."""
    dask = pytest.importorskip("dask")
    import cloudpickle

    from conjugo.cluster import passes
    from conjugo.errors import ConjugoError

    def results(tasks):
        found = list(dask.compute(*tasks, scheduler="sync"))
        for error in (one for one in found if isinstance(one, ConjugoError)):
            raise error
        return found

    shared = passes.shared
    monkeypatch.setattr(passes, "results", results)
    monkeypatch.setattr(passes, "shared", lambda value: shared(cloudpickle.loads(cloudpickle.dumps(value))))


@pytest.fixture(scope="session")
def frame():
    """Sorted by region, so that partitions lack levels. Groups are everywhere; `year` is far from zero."""
    generator, count = np.random.default_rng(11), 3000
    g, x = generator.integers(24, size=count), generator.normal(size=count)
    effects, region = generator.normal(size=24), np.sort(generator.choice(["EU", "NA", "SA"], count))
    mean = effects[g] + 0.5 * x + (region == "NA")
    return pd.DataFrame(
        {
            "row": np.arange(count),
            "g": g * 3 - 7,
            "shop": [f"{code:03}" for code in g],
            "region": region,
            "answer": np.where(x > 0.3, "yes", "no"),
            "x": x,
            "year": 1e6 + generator.normal(size=count),
            "dose": generator.integers(4, size=count),
            "w": generator.integers(0, 4, size=count),
            "hours": generator.uniform(1, 2, count),
            "y": mean + generator.normal(size=count),
            "visits": generator.poisson(np.exp(effects[g] / 2)),
            "won": (generator.random(count) < 0.4 + 0.1 * effects[g]).astype(int),
        }
    )


@pytest.fixture(scope="session")
def cut():
    """A Dask frame of uneven partitions, which are too many for one merge. Some are empty or have one row."""
    import dask.dataframe as dd

    def partitioned(frame):
        ends = (len(frame) * np.array([0, 0, 0.1, 0.1, 0.3, 0.31, 0.5, 0.6, 0.7, 0.9, 1])).astype(int)
        ends[3] += 1
        return dd.from_map(lambda start, stop: frame.iloc[start:stop], ends[:-1], ends[1:], meta=frame[:0])

    return partitioned
