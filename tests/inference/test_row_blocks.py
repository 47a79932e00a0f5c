"""A costly density in blocks of rows has the same value, and the same draws on any number of cores."""

import pickle
import threading

import numpy as np
import pytest

import conjugo as cj
from conjugo import ir
from conjugo.codegen import Instance
from conjugo.inference.discrete import Unknowns
from conjugo.inference.row_blocks import BlockedTarget, row_blocks
from conjugo.numerics import cost
from conjugo.numerics.density import Density

ROWS, COSTLY = 4003, 1e7


def model_with(mean):
    generator, model = np.random.default_rng(2), cj.Model()
    x, g = (
        model.data("x", generator.normal(size=(ROWS, 2))),
        model.group("g", generator.integers(5, size=ROWS)),
    )
    slopes = model.param("slopes", cj.Normal(0, 1), shape=2)
    effect = model.param("effect", cj.Normal(0, model.param("tau", cj.HalfNormal(1))), dims="g")
    won = np.where(np.arange(ROWS) == 9, np.nan, generator.integers(2, size=ROWS))
    weights = generator.integers(3, size=ROWS)
    model.observe("won", cj.Bernoulli(logit=mean(x @ slopes + effect[g])), won, weights=weights)
    model.observe("few", cj.Normal(slopes, 1), [0.1, 0.2])
    return model


def test_the_blocks_add_up_to_the_density():
    unknowns = Unknowns(model_with(lambda linear: linear).structure)
    blocks, space = row_blocks(unknowns, COSTLY), unknowns.space
    assert len(blocks) == 4
    point = np.random.default_rng(0).normal(size=space.dimension)
    outputs = [unknowns.log_density, *ir.gradient(unknowns.log_density, space.free)]
    value, *slopes = ir.evaluate(outputs, space.split(point))
    target = BlockedTarget(blocks, threads=3)
    for one in (target, pickle.loads(pickle.dumps(target))):
        values, gradients = Density(one.instance(), space.dimension).evaluate(point[None])
        assert values[0] == pytest.approx(value, rel=1e-12)
        assert gradients[0] == pytest.approx(np.hstack(slopes), rel=1e-10)


def test_cheap_or_linked_rows_are_left_whole():
    assert not row_blocks(Unknowns(model_with(lambda linear: linear).structure), 1e6)
    assert not row_blocks(Unknowns(model_with(cj.cumsum).structure), COSTLY)


def test_the_draws_do_not_depend_on_the_threads(monkeypatch):
    model, call, seen = model_with(lambda linear: linear), Instance.__call__, set()

    def recorded(instance, inputs):
        seen.add(threading.current_thread().name.partition("-")[0])
        return call(instance, inputs)

    def draws(threads):
        fit = model.fit(50, chains=1, warmup=50, sampler="nuts", threads=threads, seed=1, repair=False)
        return fit["slopes"].draws

    monkeypatch.setattr(cost, "row_blocks", lambda work: 4)
    monkeypatch.setattr(Instance, "__call__", recorded)
    alone = draws(1)
    assert "ThreadPoolExecutor" not in seen
    np.testing.assert_array_equal(draws(3), alone)
    assert "ThreadPoolExecutor" in seen
