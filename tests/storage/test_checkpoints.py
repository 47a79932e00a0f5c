import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

import conjugo as cj
from conjugo import engines, ir
from conjugo.codegen import compile_density
from conjugo.engines import resuming
from conjugo.engines.checkpoints import Checkpoint, checkpointing

MODEL = """
import numpy as np
import conjugo as cj

def model(shift=0):
    random, m = np.random.default_rng(0), cj.Model()
    g, x = m.group("g", np.arange(80) % 8), m.data("x", random.normal(size=80))
    tau, slope = m.param("tau", cj.HalfNormal(1)), m.param("slope", cj.Normal(0, 1))
    alpha = m.param("alpha", cj.Normal(0, tau), dims="g")
    m.observe("y", cj.Poisson(log_rate=alpha[g] + slope * x), random.poisson(2, 80) + shift)
    return m
"""
# Killed inside the transaction of a late write, once that has changed the file's tables.
KILLED = """
import os, signal, sys
from conjugo.engines import checkpoints, resuming
resuming.SECONDS_BETWEEN = 0
packed = checkpoints._packed
def dying(arrays):
    if "stage" in arrays and (arrays["stage"][0], arrays["stage"][2] > 1) == (int(sys.argv[2]), True):
        dying.count += 1
        if dying.count == 2:
            os.kill(os.getpid(), signal.SIGKILL)
    return packed(arrays)
dying.count, checkpoints._packed = 0, dying
model().fit(draws=300, chains=2, checkpoint=sys.argv[1])
"""
exec(MODEL, namespace := {})
model = namespace["model"]


def discrete():
    m = cj.Model()
    extra = m.param("extra", cj.Poisson(20), shape=2)
    rate = m.param("rate", cj.LogNormal(0, 1))
    m.observe("y", cj.Normal(extra * rate, 3), [18, 25])
    return m


def assert_same_draws(one, other):
    for name in one:
        np.testing.assert_array_equal(one[name].draws, other[name].draws)
    for name, values in one.posterior.sample.stats.items():
        np.testing.assert_array_equal(values, other.posterior.sample.stats[name])
    assert repr(one) == repr(other)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_process_that_is_killed_twice_goes_on_to_the_same_draws(tmp_path):
    path = tmp_path / "run.db"
    for warm in "01":
        assert (
            subprocess.run([sys.executable, "-c", MODEL + KILLED, path, warm]).returncode == -signal.SIGKILL
        )
        with closing(sqlite3.connect(path)) as connection:
            assert connection.execute("SELECT count(*) FROM states").fetchone()[0]
    resumed = model().fit(draws=300, chains=2, checkpoint=path)
    assert_same_draws(resumed, model().fit(draws=300, chains=2, seed=resumed.options.seed))
    assert list(tmp_path.iterdir()) == [path]


class KilledError(Exception):
    pass


def in_stages(run, monkeypatch, writes):
    """Run again and again, each time dying after a few writes. It ends only if no work is lost."""
    monkeypatch.setattr(resuming, "SECONDS_BETWEEN", 0)
    write, left = Checkpoint.write, [0]

    def dying(*arguments, **options):
        write(*arguments, **options)
        left[0] -= 1
        if left[0] <= 0:
            raise KilledError

    monkeypatch.setattr(Checkpoint, "write", dying)
    for deaths in range(100):
        left[0] = writes
        try:
            return run(), deaths
        except KilledError:
            continue
    raise AssertionError("the run makes no progress")


@pytest.mark.parametrize(("method", "size"), [("nuts", 3), ("nuts", 450), ("hmc", 3), ("metropolis", 3)])
def test_chains_go_on_from_any_write_of_any_call(method, size, tmp_path, monkeypatch):
    x = ir.variable("x", (size,))
    target = compile_density(-(ir.sqrt(1 + x**2).sum() + 3 * (x.sum() - 1) ** 2), [x])

    def calls():
        first = engines.sample(target, method=method, chains=2, draws=30, seed=1, threads=1)
        second = engines.sample(target, method=method, chains=2, draws=5, seed=2, warmup=40, threads=1)
        return first, second, first.extend(25)

    def run():
        with checkpointing(tmp_path / "run.db"):
            return calls()

    wanted = calls()
    found, deaths = in_stages(run, monkeypatch, 3)
    assert deaths > 5
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(one.positions, other.positions)
        np.testing.assert_equal(one.stats, other.stats)
        assert (one.gradient_evaluations, one.warmup) == (other.gradient_evaluations, other.warmup)


def test_proposals_from_a_normal_fit_go_on_too(tmp_path, monkeypatch):
    x = ir.variable("x", (3,))
    target = compile_density((300 * x - ir.exp(x)).sum(), [x])

    def draw():
        return engines.sample(target, chains=2, draws=300, seed=1, threads=1, independent=True)

    def run():
        with checkpointing(tmp_path / "run.db"):
            return draw()

    found, deaths = in_stages(run, monkeypatch, 3)
    assert deaths > 1 and found.independent == 2
    np.testing.assert_array_equal(found.positions, draw().positions)


def test_discrete_unknowns_go_on_too(tmp_path, monkeypatch):
    options = {"draws": 100, "chains": 2, "seed": 3, "threads": 1}
    found, deaths = in_stages(
        lambda: discrete().fit(**options, checkpoint=tmp_path / "run.db"), monkeypatch, 9
    )
    assert deaths > 1
    assert_same_draws(found, discrete().fit(**options))


def test_each_draw_is_written_once(tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "SECONDS_BETWEEN", 0)
    write, rows = Checkpoint.write, []

    def counting(self, key, state, draws, **options):
        rows.extend(len(piece["stats"]) for piece in draws)
        write(self, key, state, draws, **options)

    monkeypatch.setattr(Checkpoint, "write", counting)
    x = ir.variable("x")
    with checkpointing(tmp_path / "run.db"):
        run = engines.sample(compile_density(-(x**2), [x]), chains=1, draws=5000, seed=1).extend(700)
    assert len(rows) > 4
    assert sum(rows) == run.warmup + 5700


def test_the_checkpoint_of_another_fit_is_refused(tmp_path):
    path, options = tmp_path / "run.db", {"draws": 20, "seed": 1, "repair": False}
    first = model().fit(**options, checkpoint=path)
    for other, changes, cause in [
        (model(1), {}, "other data"),
        (discrete(), {}, "another model"),
        (model(), {"seed": 2}, "seed=1, not 2"),
        (model(), {"chains": 2}, "chains=4, not 2"),
        (model(), {"sampler": "gibbs"}, "Gibbs"),
    ]:
        with pytest.raises(cj.ConjugoError, match=cause):
            other.fit(**options | changes, checkpoint=path)
    assert_same_draws(model().fit(**options, threads=1, checkpoint=path), first)
    with checkpointing(path), pytest.raises(cj.ConjugoError, match="in use"):
        model().fit(**options, checkpoint=path)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE states SET arrays = substr(arrays, 1, 300)",
        "UPDATE draws SET arrays = CAST(substr(arrays, 1, 400) || 'changed!' || substr(arrays, 409) AS BLOB)",
        "DELETE FROM draws",
        "UPDATE states SET arrays = (SELECT arrays FROM draws)",
        "DROP TABLE states",
    ],
)
def test_a_damaged_checkpoint_is_refused(change, tmp_path):
    options = {"draws": 20, "seed": 1, "repair": False, "checkpoint": tmp_path / "run.db"}
    model().fit(**options)
    with closing(sqlite3.connect(options["checkpoint"])) as connection, connection:
        connection.execute(change)
    with pytest.raises(cj.ConjugoError, match="damaged"):
        model().fit(**options)
