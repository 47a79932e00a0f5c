"""Recognising latent Gaussian structure, against dense algebra on the model as written."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo import ir
from conjugo.model import Space
from conjugo.reduce import make_plan
from conjugo.reduce.latent.rule import LatentStep
from conjugo.reduce.latent.whitening import Split, SplitRoot
from support import latent_models as models
from support.latent_models import INTEGRATED, SAMPLED, WALKS, local_level, simulated


def _system(plan):
    if plan.latent is not None:
        return plan.latent.system
    (step,) = (step for step in plan.steps if isinstance(step, LatentStep))
    return step.solved.system


def _hypers(model, system, random):
    space = Space(one for name, one in model.parameters.items() if name not in system.values)
    return space.at(random.normal(0, 0.4, space.dimension))


def _dense(system, entries):
    (rows, columns), matrix = system.pattern, np.zeros((system.size,) * 2)
    np.add.at(matrix, (rows, columns), entries * np.where(rows == columns, 0.5, 1))
    return matrix + matrix.T


def _at_points(system, outputs, points, hypers):
    vector = ir.variable("vector", (system.size,))
    draws = {name: np.broadcast_to(value, (len(points), *value.shape)) for name, value in hypers.items()}
    return ir.evaluate_draws(system.at(vector, *outputs), draws | {"vector": points}, len(points))


@pytest.mark.parametrize("write", SAMPLED + INTEGRATED)
def test_the_route_the_density_and_its_curvature(write):
    plan, random = make_plan(simulated(write).structure), np.random.default_rng(1)
    assert (plan.latent is not None) == (write in SAMPLED)
    system, model = _system(plan), plan.compact
    hypers, point = _hypers(model, system, random), random.normal(0, 0.2, system.size)
    steps = 1e-5 * np.eye(system.size)
    outputs = [system.gradient(system.density), *(one.reshape(-1) for one in system.values.values())]
    ahead, behind = (_at_points(system, outputs, point + side * steps, hypers) for side in (1, -1))
    hessian, *slopes = ((one - other) / 2e-5 for one, other in zip(ahead, behind, strict=True))
    outputs = [system.precision().entries, system.density, *system.values.values()]
    entries, density, *values = (one[0] for one in _at_points(system, outputs, point[None], hypers))
    np.testing.assert_allclose(
        _dense(system, entries), -hessian, rtol=1e-5, atol=1e-6 * np.abs(hessian).max()
    )
    terms = ir.add_all(part.term.pointwise.sum() for part in system.terms.parts)
    (written,) = ir.evaluate([terms], hypers | dict(zip(system.values, values, strict=True)))
    jacobian = np.hstack(slopes)
    assert density == pytest.approx(written + np.linalg.slogdet(jacobian @ jacobian.T)[1] / 2, abs=1e-5)


def _walk_covariance(n, sd):
    return 9 + sd**2 * np.minimum.outer(np.arange(n), np.arange(n))


@pytest.mark.parametrize("spelling", WALKS)
def test_every_spelling_of_a_walk_has_the_dense_marginal_and_conditional(spelling):
    random, n, count = np.random.default_rng(2), 150, 3000
    y, noise = np.cumsum(random.normal(size=n)), random.uniform(0.5, 2, n)
    y[[3, 50, 51]] = np.nan
    plan, seen = make_plan(local_level(spelling, y, noise).structure), ~np.isnan(y)
    assert plan.sampled == ["sd", "sigma"]
    assert _system(plan).sparsity.work < 20 * n
    for sd, sigma in ((1e-3, 2.0), (3.0, 0.01), (0.7, 0.8)):
        prior = _walk_covariance(n, sd)
        total = (prior + np.diag((sigma * noise) ** 2))[np.ix_(seen, seen)]
        expected = stats.multivariate_normal(cov=total).logpdf(y[seen])
        expected += stats.halfnorm.logpdf(sd) + stats.halfnorm(scale=2).logpdf(sigma)
        assert ir.evaluate([plan.reduced.log_joint], {"sd": sd, "sigma": sigma})[0] == pytest.approx(
            expected, abs=1e-5
        )
    given = {"sd": np.full(count, sd), "sigma": np.full(count, sigma)}
    (level,) = ir.evaluate_draws(
        [plan.model.derived["level"]], given | plan.steps[-1].draw(given, count, random), count
    )
    gain = np.linalg.solve(total, prior[seen]).T
    whitened = np.linalg.solve(np.linalg.cholesky(prior - gain @ prior[seen]), (level - gain @ y[seen]).T)
    # The false-alarm rate is under 1e-5.
    assert np.abs(whitened.mean(1)).max() < 5.5 / count**0.5
    assert np.abs(np.cov(whitened) - np.eye(n)).max() < 6.5 * (2 / count) ** 0.5


def test_a_walk_with_known_sds_is_exact():
    m, n = cj.Model(), 60
    y = np.random.default_rng(3).normal(size=n)
    x = m.param("x", cj.RandomWalk(0.5, start=cj.Normal(0, 3)), shape=n)
    m.derive("change", x[7:] - x[:-7])
    m.observe("y", cj.Normal(x, 1), y)
    fit, prior = m.fit(seed=1), _walk_covariance(n, 0.5)
    covariance, change = np.linalg.inv(np.linalg.inv(prior) + np.eye(n)), np.eye(n)[7:] - np.eye(n)[:-7]
    assert fit.plan.exact == ["x"]
    np.testing.assert_allclose(fit["x"].mean(), covariance @ y, atol=1e-9)
    np.testing.assert_allclose(fit["change"].sd() ** 2, np.diag(change @ covariance @ change.T), rtol=1e-8)
    assert fit.evidence().log == pytest.approx(stats.multivariate_normal(cov=prior + np.eye(n)).logpdf(y))


def test_a_huge_curve_times_a_coefficient_loses_no_digits():
    m, x, y = cj.Model(), np.array([1.0, 2, 3, 4, 5, 7]), np.array([8.3, 10.3, 19, 16, 15.6, 19.8])
    curve = 1 - cj.exp(-m.param("k", cj.Flat()) * x)
    m.observe("y", cj.Normal(m.param("a", cj.Normal(19, 25)) * curve, 4), y)
    column = 1 - np.exp(5 * x)
    precision = column @ column / 16 + 1 / 625
    mean = (column @ y / 16 + 19 / 625) / precision
    peak = stats.norm(mean * column, 4).logpdf(y).sum() + stats.norm(19, 25).logpdf(mean)
    found = ir.evaluate([make_plan(m.structure).reduced.log_joint], {"k": -5.0})[0]
    assert found == pytest.approx(peak + np.log(2 * np.pi / precision) / 2)


def test_a_split_root_states_the_density_of_its_own_draws():
    plan = make_plan(simulated(models.crossed_binary).structure)
    system, random = plan.latent.system, np.random.default_rng(4)
    blocks = np.concatenate([np.full(one.size, {25: 0, 12: 1}.get(one.size, -1)) for one in system.symbols])
    blocks[np.flatnonzero(blocks == 0)[:8]] = 2
    hypers = _hypers(plan.compact, system, random)
    entries = _at_points(system, [system.precision().entries], np.zeros((1, system.size)), hypers)[0][0]
    precision = system.precision()
    parts = _at_points(system, precision.parts, np.zeros((1, system.size)), hypers)
    root = SplitRoot(Split(system, blocks), replace(precision, parts=[ir.constant(one[0]) for one in parts]))
    colour = np.array([root.colour(ir.constant(unit)).value for unit in np.eye(root.size)]).T
    noise, covariance = random.normal(size=root.size), colour @ colour.T
    stated = root.log_root + root.surplus(ir.constant(noise)) - noise @ noise / 2
    expected = stats.multivariate_normal(cov=covariance).logpdf(colour @ noise)
    assert float(stated) - system.size / 2 * np.log(2 * np.pi) == pytest.approx(expected)
    # The border's rows of the precision are exact.
    np.testing.assert_allclose(
        np.linalg.inv(covariance)[blocks < 0], _dense(system, entries)[blocks < 0], atol=1e-8
    )


def test_only_large_crossed_factors_are_split():
    random, n = np.random.default_rng(5), 6000
    rows = {
        "y": random.random(n) < 0.5,
        "a": np.arange(n) // 5,
        "b": np.arange(n) // 15,
        "c": random.integers(400, size=n),
    }
    nested, crossed = (
        cj.regress(f"y ~ (1|a) + (1|{other})", rows, family="bernoulli").plan() for other in "bc"
    )
    assert nested.latent.split is None
    assert crossed.latent.split.count == 2
    assert crossed.latent.sparsity.work < 2 * n


def test_a_constraint_does_not_fill_in_a_map():
    m, graph = cj.Model(), models.grid(40)
    area = m.param("area", cj.ICAR(graph, m.param("sd", cj.HalfNormal(1))), shape=1600)
    m.observe("y", cj.Poisson(log_rate=m.param("a", cj.Flat()) + area), np.ones(1600))
    # A dense factor takes 3,000 times the work of the map alone.
    assert m.plan().latent.sparsity.work < 10 * ir.Sparsity(*graph.nonzero(), 1600).work


def _heavy_rows(m, u):
    return cj.StudentT(3, u, 1)


def _either_sign(m, u):
    return cj.Poisson(log_rate=m.param("loading", cj.Normal(0, 1)) * u)


def _cycle(m, u):
    return cj.Poisson(log_rate=u + cj.sin(np.arange(20) * m.param("speed", cj.Uniform(0, 3))))


def _components(m, u):
    return cj.Mixture([0.5, 0.5], [cj.Poisson(log_rate=u), cj.Poisson(m.param("rate", cj.LogNormal(0, 1)))])


@pytest.mark.parametrize("rows", [_heavy_rows, _either_sign, _cycle, _components])
def test_a_model_that_may_have_several_modes_is_left_to_the_survey(rows):
    m = cj.Model()
    u = m.param("u", cj.Normal(0, m.param("sd", cj.HalfNormal(1))), shape=20)
    m.observe("y", rows(m, u), np.arange(20) % 4)
    assert m.plan().latent is None


@pytest.mark.parametrize(
    "term", [abs, lambda x: x**4, lambda x: cj.where(x > 0, x**2, 0), lambda x: cj.where(x > 0, 0, np.inf)]
)
def test_a_term_that_is_not_quadratic_is_never_integrated(term):
    m = local_level("added terms", np.zeros(40))
    m.add_logp("extra", -term(m.structure.parameters["x"].symbol).sum())
    assert "x" in m.plan().sampled


@pytest.mark.parametrize(
    ("terms", "is_latent"),
    [
        ("(1|a) + (1|b) + (1|c)", True),
        ("(1|a) + (1|b) + (1|c) + (1|d)", False),
        ("(1|a) + (1|b) + (1|c) + rw(t)", True),
    ],
)
def test_few_group_effects_with_many_sds_are_left_to_nuts(terms, is_latent):
    random = np.random.default_rng(0)
    rows = {name: random.integers(10, size=300).astype(str) for name in "abcd"}
    rows |= {"t": np.arange(300) % 30, "y": random.poisson(2, 300)}
    assert (cj.regress(f"y ~ {terms}", rows, family="poisson").plan().latent is not None) == is_latent
