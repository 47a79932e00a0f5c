import mpmath
import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo import ir
from conjugo.codegen import compile_density
from conjugo.model import Space
from conjugo.reduce.gaussian import steps
from support.checks import assert_healthy, assert_moments, assert_same_posterior
from support.plans import assert_identity


class Rows:
    """A model with simulated inputs, to which each case adds its mean."""

    def __init__(self, seed, count=120):
        self.random, self.m, self.count = np.random.default_rng(seed), cj.Model(), count
        self.x = self.m.data("x", self.random.normal(2, 1, count))
        self.g = self.m.group("g", np.r_[np.arange(12), self.random.integers(12, size=count - 12)])
        self.h = self.m.group("h", np.r_[np.arange(5), self.random.integers(5, size=count - 5)])
        self.y = self.random.normal(3, 2, count)

    def normal(self, name, mean=0.0, sd=1.0, **options):
        return self.m.param(name, cj.Normal(mean, sd), **options)

    def scale(self, name, **options):
        return self.m.param(name, cj.LogNormal(0, 0.5), **options)

    def factor(self):
        return self.scale("sds", shape=2)[:, None] * cj.cholesky(self.m.param("r", cj.LKJ(2, 3)))

    def finish(self, mean, sd=None, **options):
        self.m.observe("y", cj.Normal(mean, self.scale("sigma") if sd is None else sd), self.y, **options)
        return self.m


def centred(r):
    return r.finish(r.normal("a", r.normal("mu", 1, 3), r.scale("tau"), dims="g")[r.g] + r.normal("b") * r.x)


def non_centred(r):
    return r.finish(
        r.normal("mu", 1, 3) + r.scale("tau") * r.normal("a", dims="g")[r.g] + r.normal("b") * r.x
    )


def crossed(r):
    a, b = r.normal("a", 0, r.scale("s"), dims="g"), r.normal("b", 0, r.scale("t"), dims="h")
    return r.finish(r.m.param("mu", cj.Flat()) + a[r.g] - b[r.h] / 2)


def nested(r):
    top = r.normal("b", r.normal("mu"), r.scale("s"), shape=4)
    return r.finish(r.normal("a", top[np.arange(12) % 4], r.scale("t"), dims="g")[r.g])


def correlated(r):
    a = r.m.param("a", cj.MultivariateNormal(r.normal("b", shape=2), chol=r.factor()), dims=("g", 2))
    return r.finish(a[r.g, 0] + a[r.g, 1] * r.x)


def correlated_non_centred(r):
    effects = r.normal("b", shape=2) + (r.factor() @ r.normal("a", dims=(2, "g"))).T
    return r.finish((effects[r.g] * cj.stack([1, r.x], axis=1)).sum(axis=1))


def separate_slopes(r):
    return r.finish(
        r.normal("a", 1, r.scale("s"), dims="g")[r.g] + r.normal("b", 0, r.scale("t"), dims="g")[r.g] * r.x
    )


def other_priors(r):
    a = r.normal("a", r.m.param("mu", cj.StudentT(4, 0, 2)), r.scale("tau"), dims="g")
    return r.finish(a[r.g] + r.m.param("c", cj.Laplace(0, 1)) * r.x + r.normal("b") * r.x**2)


def local_scales(r):
    coefficients = r.scale("tau") * r.scale("local", shape=7) * r.normal("a", shape=7)
    return r.finish(r.random.normal(size=(r.count, 7)) @ coefficients + r.normal("b"))


def shifted_then_scaled(r):
    return r.finish(((r.normal("a", 2, 1, dims="g") + 1) * r.scale("s", dims="g"))[r.g] + r.normal("b"))


def missing_and_weighted(r):
    r.y[::7], r.y[r.g.value == 3] = np.nan, np.nan
    mean = r.normal("a", r.normal("b"), r.scale("tau"), dims="g")[r.g]
    return r.finish(mean, cj.sqrt(r.scale("v") / (1 + r.x**2)), weights=r.random.uniform(0, 2, r.count))


def two_responses(r):
    a = r.normal("a", r.normal("b"), r.scale("tau"), dims="g")
    r.m.observe("w", cj.LogNormal(a[::-1] * 2, r.scale("s")), r.random.lognormal(size=12))
    return r.finish(cj.where(r.x > 2, a[r.g], -a[r.g] + 1))


def random_walk(r):
    return r.finish((r.normal("b") + cj.cumsum(r.scale("tau") * r.normal("a", dims="g")))[r.g])


def all_known(r):
    return r.finish(
        r.normal("a", r.normal("b", 1, 3), 0.7, dims="g")[r.g] + r.normal("c", shape=5)[r.h] * r.x, 2.0
    )


def common_scale(r):
    sigma = r.scale("sigma")
    b = r.m.param("b", cj.MultivariateNormal([1, 0], cov=sigma**2 * np.array([[2, 0.5], [0.5, 1]])))
    return r.finish(
        r.m.param("c", cj.Flat()) + b[0] * r.x + (r.normal("a", b[1], 2 * sigma, dims="g"))[r.g], sigma
    )


def regression(r):
    design = np.column_stack([r.x.value, 2 * r.x.value, r.random.normal(size=(r.count, 18))])
    return r.finish(r.m.param("b", cj.Flat()) + design @ r.normal("a", 0.1, 0.5, shape=20))


def regression_with_offsets(r):
    return r.finish(r.normal("a") + r.normal("b") * r.x + r.m.param("c", cj.Laplace(0, 1)) * r.x**2)


def childless(r):
    r.normal("a", r.normal("b"), r.scale("tau"), dims="g")
    return r.finish(1.0)


CASES = [
    centred,
    non_centred,
    crossed,
    nested,
    correlated,
    correlated_non_centred,
    separate_slopes,
    other_priors,
    local_scales,
    shifted_then_scaled,
    missing_and_weighted,
    two_responses,
    random_walk,
    all_known,
    common_scale,
    regression,
    regression_with_offsets,
    childless,
]


@pytest.mark.parametrize("count", [14, 120, 900])
@pytest.mark.parametrize("case", CASES)
def test_joint_is_marginal_times_conditional(case, count):
    plan = case(Rows(count, count)).plan()
    assert {"a", "b"} <= {*plan.integrated, *plan.exact}, plan
    assert_identity(plan)


@pytest.mark.parametrize("case", CASES)
def test_compiled_marginal_matches_the_evaluator(case):
    reduced = case(Rows(1)).plan().reduced
    space = Space(reduced.parameters.values())
    density, point = space.log_density(reduced.log_joint), np.linspace(-0.5, 0.5, space.dimension)
    run = compile_density(density, space.free).instance()
    value, slope = run(point)
    values = {name: draws[0] for name, draws in space.constrain(point[None]).items()}
    assert np.isfinite(slope).all()
    assert value - run(point)[0] == 0
    direction = np.cos(np.arange(space.dimension))
    assert (run(point + 1e-6 * direction)[0] - run(point - 1e-6 * direction)[0]) / 2e-6 == pytest.approx(
        slope @ direction, rel=1e-5, abs=1e-5
    )
    plain = compile_density(space.express(reduced.log_joint)[0], space.free).instance()(point)[0]
    assert plain == pytest.approx(float(ir.evaluate([reduced.log_joint], values)[0]), rel=1e-11)


@pytest.mark.parametrize("case", [centred, correlated, crossed, common_scale])
def test_compiled_draws_match_the_evaluator(case):
    """A few draws are evaluated and many are compiled, from the same noise."""
    posterior = case(Rows(1)).fit(seed=1).posterior
    step = posterior.plan.step_of("a")

    def first_draws(count):
        given = {name: rows[np.arange(count) % 50] for name, rows in posterior.values(step.given).items()}
        return step.draw(given, count, np.random.default_rng(0))["a"][:50]

    assert isinstance(step, steps.NormalStep)
    np.testing.assert_allclose(first_draws(100_000), first_draws(50), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("case", CASES)
def test_same_posterior_with_rewrites_off(case):
    model = case(Rows(2))
    assert_same_posterior(model.fit(seed=1), model.fit(seed=2, reduce=False, target_accept=0.95))


def test_a_slope_through_the_origin_in_any_row_order():
    for order in ([0, 1, 2], [2, 0, 1]):
        m = cj.Model()
        m.observe(
            "y",
            cj.Normal(np.array([1, 2, 3])[order] * m.param("b", cj.Normal(0, 1)), 1),
            np.array([2, 3, 7])[order],
        )
        fit = m.fit()
        assert (fit["b"].mean(), fit["b"].var()) == pytest.approx((29 / 15, 1 / 15), rel=1e-12)
        assert float(fit.plan.reduced.log_joint) == pytest.approx(-7.077507366832, abs=1e-11)
    m = cj.Model()
    m.observe("y", cj.Normal(np.arange(3) + m.param("b", cj.Normal(0, 1)), 1), [2, 3, 7])
    assert m.fit()["b"].exact.parameters["mean"] == pytest.approx(2.25)
    assert m.fit()["b"].var() == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("y", "expected"), [([1, np.nan, 3], (4 / 3, 1 / 3, -4.720516544077)), ([np.nan] * 3, (0, 1, 0))]
)
def test_missing_values_add_nothing(y, expected):
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(0, 1)), 1), y)
    fit = m.fit()
    assert (fit["mu"].mean(), fit["mu"].var(), float(fit.plan.reduced.log_joint)) == pytest.approx(
        expected, abs=1e-11
    )


def test_exact_marginals_match_a_dense_solution():
    r = Rows(3)
    fit = all_known(r).fit(seed=1)
    groups, others = np.eye(12)[r.g.value.astype(int)], np.eye(5)[r.h.value.astype(int)] * r.x.value[:, None]
    design = np.hstack([groups, others])
    prior = np.eye(17)
    prior[:12, :12] = 0.49 * np.eye(12) + 9
    mean = np.r_[np.ones(12), np.zeros(5)]
    covariance = np.linalg.inv(np.linalg.inv(prior) + design.T @ design / 4)
    posterior = mean + covariance @ design.T @ (r.y - design @ mean) / 4
    np.testing.assert_allclose(np.r_[fit["a"].mean(), fit["c"].mean()], posterior, rtol=1e-10)
    np.testing.assert_allclose(fit["a"].exact.cov, covariance[:12, :12], rtol=1e-9)
    evidence = stats.multivariate_normal(design @ mean, design @ prior @ design.T + 4 * np.eye(120)).logpdf(
        r.y
    )
    assert float(fit.plan.reduced.log_joint) == pytest.approx(evidence, rel=1e-12)
    assert stats.kstest(fit["a"].draws[..., 0].ravel(), fit["a"].at(0).exact.cdf).pvalue > 1e-6


@pytest.mark.parametrize(("shift", "spread"), [(1e8, 1.0), (0.0, 1e7), (1e6, 1e-7)])
def test_far_predictors_and_extreme_group_sds_keep_their_digits(shift, spread):
    random = np.random.default_rng(0)
    g, x = np.arange(60) % 4, random.normal(size=60) + shift
    y = 2 * x + spread * random.normal(size=4)[g] + random.normal(size=60)
    m = cj.Model()
    a = m.param("a", cj.Normal(m.param("mu", cj.Normal(0, 1e9)), spread), shape=4)
    m.observe("y", cj.Normal(a[g] + m.param("b", cj.Normal(0, 10)) * x, 1), y)
    fit = m.fit()
    with mpmath.workdps(80):
        design = mpmath.matrix(np.column_stack([x, np.ones(60), np.eye(4)[g]]).tolist())
        covariance = (
            design.T * design + mpmath.diag([mpmath.mpf(sd) ** -2 for sd in (10, 1e9, *[spread] * 4)])
        ) ** -1
        mean = covariance * design.T * mpmath.matrix(y.tolist())
    for position, name in enumerate(["b", "mu"]):
        assert fit[name].sd() == pytest.approx(float(covariance[position, position] ** 0.5), rel=1e-6)
        assert fit[name].mean() == pytest.approx(float(mean[position]), abs=1e-6 * fit[name].sd())


def test_centred_eight_schools_has_no_divergences():
    m = cj.Model()
    theta = m.param(
        "theta", cj.Normal(m.param("mu", cj.Normal(0, 5)), m.param("tau", cj.HalfCauchy(5))), shape=8
    )
    m.observe("y", cj.Normal(theta, [15, 10, 16, 11, 9, 11, 10, 18]), [28, 8, -3, 7, -1, 1, 18, 12])
    fit = m.fit(seed=1)
    assert_healthy(fit)
    assert fit.diagnostics.divergences == 0
    assert fit.plan.sampled == ["tau"]


def test_radon_matches_quadrature(shared):
    table = cj.read_table(shared / "data" / "radon_mn.csv")
    m = cj.Model()
    county = m.group("county", table.labels("county_name"))
    alpha = m.param(
        "alpha", cj.Normal(m.param("mu", cj.Flat()), m.param("tau", cj.HalfFlat())), dims="county"
    )
    mean = alpha[county] + m.param("beta", cj.Flat()) * table.numbers("floor")
    m.observe("y", cj.Normal(mean, m.param("sigma", cj.HalfFlat())), table.numbers("log_radon"))
    expected = {
        "mu": (1.4616, 0.0527),
        "beta": (-0.69305, 0.0707),
        "tau": (0.33487, 0.0467),
        "sigma": (0.75684, 0.0185),
    }
    for fit in (m.fit(seed=1), m.fit(seed=1, reduce=False)):
        assert_healthy(fit)
        for name, moments in expected.items():
            assert_moments(fit[name], *moments, 5e-5, 5e-5)


def test_an_undetermined_flat_coefficient_is_an_error():
    r = Rows(0)
    model = r.finish(r.m.param("a", cj.Flat()) * r.x + r.m.param("b", cj.Flat()) * 3 * r.x)
    with pytest.raises(cj.ConjugoError, match="improper: b has a flat prior"):
        model.fit()


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda r, a: r.finish(a, cj.exp(a)), "spread of y"),
        (lambda r, a: r.finish(cj.tanh(a)), "not linear"),
        (lambda r, a: r.finish(a * a), "not linear"),
        (lambda r, a: r.finish(a, censored=np.arange(120) % 2), "censored Normal"),
        (lambda r, a: (r.m.add_logp("extra", -abs(a)), r.finish(a))[1], "added term extra"),
        (lambda r, a: r.finish(r.m.param("t", cj.StudentT(3, a, 1))), "prior of t"),
    ],
)
def test_near_misses_are_sampled_and_say_why(build, reason):
    r = Rows(0)
    plan = build(r, r.normal("a")).plan()
    assert "a" in plan.sampled and reason in plan.explain("a")


def test_a_vector_of_amplitudes_on_a_curve_with_known_noise():
    times, group = np.linspace(0, 5, 12), np.arange(12) % 3
    m = cj.Model()
    decay = cj.exp(-m.param("rate", cj.LogNormal(0, 1)) * times)
    m.observe("y", cj.Normal(m.param("a", cj.Normal(0, 3), shape=3)[group] * decay, 0.1), np.exp(-times))
    assert m.plan().integrated == ["a"]
    assert_identity(m.plan())
