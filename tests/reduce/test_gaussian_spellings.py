"""Spellings of linear-Gaussian models, held against dense linear algebra and the plan's identity."""

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from support.plans import assert_identity

RANDOM = np.random.default_rng(0)
N = 30
X, Y = RANDOM.normal(size=(N, 3)), RANDOM.normal(1, 2, size=(N, 2))
KIND, GROUP, W = np.arange(N) % 3, np.arange(N) % 5, RANDOM.uniform(0.5, 2, N)
S = np.eye(3) + 0.3
R = 0.5 ** abs(np.arange(N)[:, None] - np.arange(N))
LEVELS = np.array([1.0, 2.0, 3.0])

# A prior for the coefficients and a law for the response, with their covariances at a variance of 1.
PRIORS = {
    "cov": (lambda v: cj.MultivariateNormal(np.zeros(3), cov=v * S), S),
    "precision": (lambda v: cj.MultivariateNormal(np.zeros(3), precision=S / v), np.linalg.inv(S)),
    "diagonal": (lambda v: cj.MultivariateNormal(np.zeros(3), cov=np.diag(v * LEVELS)), np.diag(LEVELS)),
}
NOISES = {
    "plain": (lambda mean, v: cj.Normal(mean, var=v), np.eye(N)),
    "where": (lambda mean, v: cj.Normal(mean, var=cj.where(KIND, v, 4 * v)), np.diag(np.where(KIND, 1, 4))),
    "sum": (lambda mean, v: cj.Normal(mean, var=v + v / W), np.diag(1 + 1 / W)),
    "take": (lambda mean, v: cj.Normal(mean, var=(v * LEVELS)[KIND]), np.diag(LEVELS[KIND])),
    "correlated": (lambda mean, v: cj.MultivariateNormal(mean, cov=v * R), R),
}


@pytest.mark.parametrize("shape", [(), (1,)])
@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("prior", PRIORS)
def test_a_regression_with_a_conjugate_variance_is_exact(prior, noise, shape):
    (prior, before), (noise, spread), y = PRIORS[prior], NOISES[noise], Y[:, 0]
    m = cj.Model()
    v = m.param("v", cj.InverseGamma(3, scale=2), shape=shape)
    m.observe("y", noise(X @ m.param("b", prior(v)), v), y)
    fit, total = m.fit(), spread + X @ before @ X.T
    assert fit.plan.exact == ["v", "b"]
    assert fit.evidence().log == pytest.approx(stats.multivariate_t(None, total * 2 / 3, 6).logpdf(y))
    assert fit["b"].mean() == pytest.approx(before @ X.T @ np.linalg.solve(total, y))
    assert fit["v"].mean() == pytest.approx((2 + y @ np.linalg.solve(total, y) / 2) / (2 + N / 2))


def test_several_responses_with_a_known_covariance():
    m, values, weights = cj.Model(), Y.copy(), KIND + 1
    values[4] = np.nan
    b = m.param("b", cj.Normal(0, 2), shape=(3, 2))
    m.observe("y", cj.MultivariateNormal(X @ b, cov=S[:2, :2]), values, weights=weights)
    weighted, inverse = X.T * weights * (np.arange(N) != 4), np.linalg.inv(S[:2, :2])
    precision = np.kron(weighted @ X, inverse) + np.eye(6) / 4
    expected = np.linalg.solve(precision, (weighted @ Y @ inverse).ravel())
    assert m.fit()["b"].mean().ravel() == pytest.approx(expected)
    assert_identity(m.plan())


SDS = {
    "indexed": lambda s: s[KIND],
    "times data": lambda s: W * s[KIND] / s[0],
    "where": lambda s: cj.where(KIND, s[0] * W, s[1]),
    "root": lambda s: cj.sqrt(s[KIND] ** 2 / W),
    "log-linear": lambda s: cj.exp(s[0] - s[1] * (KIND - 1)),
    "indicators": lambda s: s[0] * (KIND == 0) + s[1] * (KIND > 0),
}


@pytest.mark.parametrize("family", [cj.Normal, cj.LogNormal])
@pytest.mark.parametrize("sd", SDS)
def test_a_few_unknown_sds(sd, family):
    m = cj.Model()
    s, tau = m.param("s", cj.HalfNormal(1), shape=3), m.param("tau", cj.HalfNormal(1))
    mean = X @ m.param("b", cj.Normal(0, 2), shape=3) + m.param("a", cj.Normal(0, tau), shape=5)[GROUP]
    m.observe("y", family(mean, SDS[sd](s)), np.where(GROUP + KIND, abs(Y[:, 0]), np.nan), weights=W)
    assert m.plan().sampled == ["s", "tau"]
    assert_identity(m.plan())


@pytest.mark.parametrize("spelling", [lambda z, f: z[GROUP] @ f.T, lambda z, f: f[0] * z[GROUP]])
def test_slopes_gathered_before_they_are_scaled(spelling):
    m = cj.Model()
    factor = m.param("s", cj.HalfNormal(1), shape=2)[:, None] * cj.cholesky(m.param("r", cj.LKJ(2, 2)))
    effects = spelling(m.param("z", cj.Normal(0, 1), shape=(5, 2)), factor)
    m.observe("y", cj.Normal(effects[:, 0] + effects[:, 1] * W, 1), Y[:, 0])
    plan = m.plan()
    assert plan.integrated == ["z"] and plan.step_of("z").solution.system.layout.groups == 5
    assert_identity(plan)


def test_effects_less_their_mean():
    m = cj.Model()
    a = m.param("a", cj.Normal(0, 1), shape=5)
    m.observe("y", cj.Normal(m.derive("gap", a - a.mean())[GROUP], 1), Y[:, 0])
    centring = np.eye(5) - 0.2
    design = centring[GROUP]
    expected = centring @ np.linalg.solve(design.T @ design + np.eye(5), design.T @ Y[:, 0])
    assert m.fit()["gap"].exact.mean() == pytest.approx(expected)


def test_a_second_order_recurrence_written_in_a_loop():
    count, m, last, before = 45, cj.Model(), 0, 0
    y = np.arange(count) % 3
    for i in range(count):
        last, before = m.param(f"a{i}", cj.Normal(0.5 * last + 0.2 * before, 1)), last
        m.observe(f"y{i}", cj.Normal(last, 1), y[i])
    steps = np.eye(count) - 0.5 * np.eye(count, k=-1) - 0.2 * np.eye(count, k=-2)
    assert m.fit()["a40"].mean() == pytest.approx(np.linalg.solve(steps.T @ steps + np.eye(count), y)[40])


def test_an_unnamed_axis_takes_its_length_from_the_prior():
    m = cj.Model()
    m.group("g", GROUP)
    assert m.param("u", cj.MultivariateNormal(np.zeros(3), cov=S), dims=("g", None)).shape == (5, 3)
    with pytest.raises(cj.ConjugoError, match="Axis 1 of v has no length"):
        m.param("v", cj.Normal(0, 1), dims=("g", None))


def hierarchy(prior, sd, centred=True):
    m = cj.Model()
    scale, mu = sd(m.param("tau", prior)), m.param("mu", cj.Flat())
    a = m.param("a", cj.Normal(mu, scale) if centred else cj.Normal(0, 1), shape=5)
    m.observe("y", cj.Normal((a if centred else mu + scale * a)[GROUP], 1), Y[:, 0] + GROUP)
    return m


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(
    ("prior", "sd"),
    [(cj.PowerLaw(-1), cj.sqrt), (cj.PowerLaw(-1), lambda x: 1 / x), (cj.HalfFlat(), lambda x: x**-0.5)],
)
def test_infinite_mass_where_effects_vanish_is_an_error(prior, sd, centred):
    m = hierarchy(prior, sd, centred)
    with pytest.raises(cj.ConjugoError, match="posterior of tau is improper"):
        m.fit()
    assert m.empirical_bayes(["tau"])["tau"] > 0


@pytest.mark.parametrize("prior", [cj.HalfFlat(), cj.PowerLaw(-0.5)])
def test_finite_mass_there_is_allowed(prior):
    assert hierarchy(prior, lambda x: x).plan().sampled == ["tau"]


def test_a_long_random_walk_is_exact():
    m = cj.Model()
    m.observe("y", cj.Normal(cj.cumsum(m.param("a", cj.Normal(0, 1), shape=2001)), 1), np.zeros(2001))
    assert m.plan().exact == ["a"]


def test_the_moments_of_an_exact_covariance_are_exact():
    m = cj.Model()
    m.observe("y", cj.MultivariateNormal([0, 0], cov=m.param("c", cj.InverseWishart(5, np.eye(2)))), Y)
    fit, law = m.fit(seed=1), stats.invwishart(5 + N, np.eye(2) + Y.T @ Y)
    assert fit["c"].mean() == pytest.approx(law.mean())
    assert fit["c"][0][1].sd() == pytest.approx(law.var()[0, 1] ** 0.5)
    assert fit.summary()["mean"].to_numpy() == pytest.approx(law.mean().ravel())
