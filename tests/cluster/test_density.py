"""Rows that do not reduce stay on the workers, and give the answers that one process does."""

import functools
import os
import signal
import time

import numpy as np
import pandas as pd
import pytest

import conjugo as cj
from conjugo import ir
from conjugo.errors import AbsentRowsError
from conjugo.inference.estimates.coordinates import Coordinates

pytestmark = pytest.mark.usefixtures("client")


def logistic(frame):
    model = cj.Model()
    x, level = model.data("x", frame[["x", "y"]]), model.param("level", cj.Normal(0, 2))
    slopes = model.param("slopes", cj.Normal(level / 10, 1), shape=2)
    model.observe("won", cj.Bernoulli(logit=level + x @ slopes), frame["won"])
    return model


def hierarchy(frame, by="g"):
    model = cj.Model()
    g, x = model.group("g", frame[by]), model.data("x", frame["x"])
    tau, slope = model.param("tau", cj.HalfNormal(0.3)), model.param("slope", cj.Normal(0, 1))
    effect = model.param("effect", cj.Normal(0, tau), dims="g")
    model.observe("won", cj.Bernoulli(logit=effect[g] + slope * x - 0.4), frame["won"], weights=frame["w"])
    return model


@pytest.fixture(scope="module")
def plain(workers, frame, cut):
    with workers.as_current():
        return cj.regress("won ~ x + y", cut(frame), "bernoulli"), cj.regress(
            "won ~ x + y", frame, "bernoulli"
        )


@pytest.fixture(scope="module")
def fitted(workers, plain):
    with workers.as_current():
        return plain[0].fit(100, seed=1)


@pytest.fixture
def near(monkeypatch):
    """One share in this process, for runs of thousands of round trips."""
    import dask

    from conjugo.cluster.density import share, sums, team
    from conjugo.cluster.passes import Shared

    @functools.cache
    def held(workers):
        recipe, *models = dask.compute(workers._recipe, *workers._partitions, scheduler="sync")
        return share.Share(recipe, 1, 0, *models)

    def total(workers, method, *arguments):
        return sums.grand_total([held(workers).answer(Shared((method, arguments))).value])

    monkeypatch.setattr(team.WorkerTeam, "total", total)


def halves(frame):
    import dask.dataframe as dd

    return dd.from_pandas(frame, npartitions=2)


def row_density(model, standardised=()):
    from conjugo.cluster import RowObjective

    space = Coordinates(model.structure.parameters.values(), standardised)
    return RowObjective(model.structure, space, jacobian=True).rows


def slow_derivatives(model, standardised, position):
    """By the NumPy evaluator, with no blocks, colours or compiled code."""
    space = Coordinates(model.structure.parameters.values(), standardised)
    density, point = space.density(model.structure.terms, jacobian=True), space.split(position)

    def slopes(expr):
        return ir.concatenate([part.reshape(-1) for part in ir.gradient(expr, space.free)])

    gradient = slopes(density)
    value, first, *second = ir.evaluate([density, gradient, *map(slopes, gradient)], point)
    return value, first, np.array(second)


@pytest.mark.parametrize(
    ("build", "standardised"), [(logistic, []), (hierarchy, []), (hierarchy, ["effect"])]
)
def test_the_value_gradient_and_hessian_are_the_same(frame, cut, build, standardised):
    frame = frame.assign(won=frame.won.mask(frame.row % 50 == 0))
    rows = row_density(build(cut(frame)), standardised)
    points = np.random.default_rng(0).normal(size=(3, rows.space.dimension)) / 2
    value, gradient, second = slow_derivatives(build(frame), standardised, points[1])
    values, gradients = rows.many(points)
    assert values[1] == pytest.approx(value, rel=1e-12)
    assert gradients[1] == pytest.approx(gradient, rel=1e-9, abs=1e-9)
    hessian, lower = rows.hessian(), np.zeros_like(second)
    lower[hessian.pattern.rows, hessian.pattern.columns] = hessian.entries(points[1])
    assert lower == pytest.approx(-np.tril(second), rel=1e-9, abs=1e-9)
    assert hessian.times(points[1], points[0]) == pytest.approx(-second @ points[0], rel=1e-9, abs=1e-9)
    assert (hessian.pattern.group >= 0).sum() == (24 if build is hierarchy else 2)


def test_blocks_and_threads_leave_the_sum_as_it_is(frame):
    from conjugo.cluster.density import share
    from conjugo.cluster.density.sums import grand_total
    from conjugo.cluster.passes import Shared

    model = logistic(frame).structure
    space, points = Coordinates(model.parameters.values()), np.array([[0.1, -0.2, 0.3]])
    recipe = Shared(share.Recipe(space.free, space.values, list(model.inputs)))

    def total(threads, *models):
        held = share.Share(recipe, threads, 0, *models)
        return grand_total([held.answer(Shared((share.CompiledTerms.gradients, [points]))).value])

    large = logistic(pd.concat([frame[["x", "y", "won"]]] * 120, ignore_index=True)).structure  # two blocks
    assert total(2, large, model, large) == pytest.approx(241 * total(1, model), rel=1e-12)


def test_rounding_does_not_depend_on_who_holds_what():
    from conjugo.cluster.density.sums import grand_total, joined

    generator = np.random.default_rng(0)
    for count in (1, 2, 7, 37):
        values = generator.normal(size=(count, 20)) * 10.0 ** generator.integers(-8, 8, (count, 20))
        totals = []
        for workers in (1, 2, 3, 10):
            runs = np.split(np.arange(count), np.sort(generator.integers(count + 1, size=workers - 1)))
            totals.append(grand_total(joined({(1, at): values[at] for at in run}) for run in runs[::-1]))
        assert (np.array(totals) == totals[0]).all()
        assert totals[0] == pytest.approx(values.sum(0), abs=1e-6)


def assert_same_estimate(found, expected):
    assert found.objective == pytest.approx(expected.objective, rel=1e-9)
    assert (found.problems, found.boundary) == (expected.problems, expected.boundary)
    pd.testing.assert_frame_equal(found.summary(), expected.summary(), rtol=1e-6, atol=1e-8)


def test_estimates_are_the_same(plain, frame, cut):
    assert_same_estimate(*(model.mle() for model in plain))
    assert_same_estimate(*(model.map() for model in plain))
    assert_same_estimate(*(hierarchy(data).map({"tau": 0.5}) for data in (cut(frame), frame)))


def test_separation_is_reported(frame, near):
    apart = halves(frame.assign(won=(frame.x > 0.2).astype(int)))
    found = cj.regress("won ~ x", apart, "bernoulli").mle()
    assert found["x"] == np.inf
    assert "separation" in found.problems[0]


def test_a_wild_start_is_given_up_once_there_is_a_peak(frame, near):
    from conjugo.cluster import RowObjective

    model = cj.regress("hours ~ x", halves(frame[:1500]), "gamma").structure
    objective = RowObjective(model, Coordinates(model.parameters.values()))
    peak = objective.climb(np.zeros(3))
    before = objective.rows.calls
    wild = objective.climb(np.array([-0.3, -400.0, 0.2]))
    assert peak.regular
    assert wild.value < peak.value + 1e-6
    assert objective.rows.calls - before <= max(10 * before, 300)


def assert_close(found, expected):
    """Each mean and sd within 4.5 standard errors of the difference: a false alarm in 1,000 runs of 150."""
    found, expected = found.summary(), expected.summary()
    assert list(found.index) == list(expected.index)
    assert (abs(found["mean"] - expected["mean"]) < 4.5 * np.hypot(found.mcse_mean, expected.mcse_mean)).all()
    # For a kurtosis of at most 5, log sd has a variance of at most 1 / ESS.
    errors = np.sqrt(1 / found.ess_tail + 1 / expected.ess_tail)
    assert (abs(np.log(found.sd / expected.sd)) < 4.5 * errors).all()


def test_posteriors_agree(plain, fitted):
    expected = plain[1].fit(seed=2)
    assert_close(fitted, expected)
    assert fitted.diagnostics.min_ess > 100
    assert "stay on the workers" in str(fitted.plan)
    approximate = plain[0].fit(sampler="laplace", seed=3)
    assert approximate.posterior.sample.method == "laplace"
    assert_close(approximate, expected)


def test_a_hierarchy_with_no_joint_mode_is_sampled(frame, near):
    """The doses do not differ, so the centred density is a funnel."""
    few = frame[:1500].assign(won=(np.random.default_rng(1).random(1500) < 0.4).astype(int), w=1)
    found = hierarchy(halves(few), "dose").fit(200, seed=1, repair=False)
    assert "non-centred" in str(found)
    assert_close(found, hierarchy(few, "dose").fit(seed=2))


def test_groups_that_the_rows_pin_down_stay_centred(frame, near):
    models = [cj.regress("visits ~ x + (1 | g)", data, "poisson") for data in (halves(frame), frame)]
    found = models[0].fit(200, seed=1, repair=False)
    assert "non-centred" not in str(found)
    assert found.diagnostics.min_ess > 200
    assert_close(found, models[1].fit(seed=2))


def test_a_fit_saves_and_predicts_but_refuses_what_needs_the_rows(plain, fitted, frame, tmp_path):
    fitted.save(tmp_path / "fit.nc")
    loaded = cj.load(tmp_path / "fit.nc")
    assert str(loaded) == str(fitted)
    logits = sum(fitted[name].draws for name in ("Intercept", "x", "y"))
    for one in (fitted, loaded):
        chance = one.predict({"x": [1.0], "y": [1.0]}, seed=1).expected("won").mean()
        assert chance == pytest.approx((1 / (1 + np.exp(-logits))).mean(), rel=1e-9)
        for refused in (one.kfold, one.predict, one.evidence, lambda one=one: one.update(frame[:5])):
            with pytest.raises(AbsentRowsError, match="never gathered"):
                refused()
    model = plain[0]
    for refused in (
        model.empirical_bayes,
        model.ladder,
        lambda: model.fit(sampler="gibbs"),
        lambda: model.fit(checkpoint=tmp_path / "checkpoint"),
    ):
        with pytest.raises(cj.ConjugoError, match="do not reduce"):
            refused()


@pytest.mark.parametrize(
    ("prior", "shape", "words"),
    [
        (cj.Normal(0, 1), 3000, "a value for each of the partitioned rows"),
        (cj.Bernoulli(0.5), (), "own is discrete"),
        (cj.Jeffreys(), (), "own cannot have the prior"),
    ],
)
def test_other_models_are_refused(frame, cut, prior, shape, words):
    model, spread = cj.Model(), cut(frame)
    x = model.data("x", spread["x"])
    with pytest.raises(cj.ConjugoError, match=words):
        model.observe("won", cj.Bernoulli(logit=x * model.param("own", prior, shape=shape)), spread["won"])
        model.fit()


def count_trips(monkeypatch, act):
    """Calls `act` before each round trip that asks for gradients."""
    from conjugo.cluster.density.objective import RowDensity

    sizes, many = [], RowDensity.many

    def counted(self, points):
        sizes.append(len(points))
        act()
        return many(self, points)

    monkeypatch.setattr(RowDensity, "many", counted)
    return sizes


def test_a_killed_worker_changes_nothing(plain, fitted, client, monkeypatch):
    before = set(client.run(os.getpid).values())

    def kill_while_the_chains_draw():
        if sizes[-1] == 4 and sizes.count(4) == 20:
            os.kill(min(before), signal.SIGKILL)

    sizes = count_trips(monkeypatch, kill_while_the_chains_draw)
    again = plain[0].fit(30, seed=1)
    client.wait_for_workers(2)
    assert len(set(client.run(os.getpid).values()) - before) == 1
    np.testing.assert_array_equal(again["x"].draws, fitted["x"].draws[:, :30])
    assert sizes.count(4) >= 30


def test_a_worker_killed_while_it_reads_changes_nothing(frame, client, tmp_path):
    def fatal(part, marker):
        if len(part) and part.row.iloc[0] == 0 and os.path.exists(marker):
            os.remove(marker)
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    model = logistic(halves(frame).map_partitions(fatal, str(tmp_path / "armed"), meta=frame[:0]))
    model.plan()
    (tmp_path / "armed").touch()
    assert_same_estimate(model.map(), logistic(frame).map())
    assert not (tmp_path / "armed").exists()
    client.wait_for_workers(2)


def test_round_trips_leave_nothing_in_the_scheduler(plain, client):
    def state(dask_scheduler):
        return dask_scheduler.transition_counter, sum(task.actor for task in dask_scheduler.tasks.values())

    def settled():
        seen = [None, client.run_on_scheduler(state)]
        while seen[-1] != seen[-2]:
            time.sleep(0.5)
            seen.append(client.run_on_scheduler(state))
        return seen[-1]

    rows = row_density(plain[0])
    rows(np.zeros(3))
    before = settled()
    for _ in range(20):
        rows(np.zeros(3))
    assert settled() == before
    del rows
    assert (before[1], settled()[1]) == (2, 0)
