"""What the posterior of a point estimate says of itself, and searches that need several starts."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import conjugo as cj
from conjugo.results.findings import Kind
from support.checks import assert_healthy, findings


def rates(counts):
    m = cj.Model()
    a, b = m.param("a", cj.HalfNormal(5)), m.param("b", cj.HalfNormal(5))
    group = m.group("group", range(len(counts)))
    m.observe("y", cj.Binomial(50, m.param("rate", cj.Beta(a, b), dims="group")[group]), counts)
    return m


def test_an_exact_posterior_at_a_boundary_still_fails_once_saved(tmp_path):
    fit = rates([5, 5, 5, 5]).empirical_bayes().posterior
    fit.save(tmp_path / "fit.nc")
    for one in (fit, cj.load(tmp_path / "fit.nc")):
        assert not one.diagnostics.ok and "on an edge" in one.diagnostics.problems[0]
        assert "Diagnostics failed." in repr(one) and "rests on a point estimate" in repr(one)


def test_held_hyperparameters_are_not_forgotten():
    estimate = rates([2, 12, 25, 40]).empirical_bayes()
    found = estimate.posterior.evidence()
    assert found.log == pytest.approx(estimate.objective) and "overstates" in found.problems[0]
    updated = estimate.posterior.update({"group": [0], "y": [3]})
    assert "rests on a point estimate" in repr(updated) and updated.evidence().problems
    assert dict(estimate)["a"] == estimate["a"]


def test_draws_from_a_normal_approximation_are_not_bridged():
    m, y = cj.Model(), [0.3, 2, 1, -1]
    m.observe("y", cj.Normal(0, m.param("sd", cj.Gamma(3, rate=2), shape=4)), y)

    def joint(sd, value):
        return stats.gamma.pdf(sd, 3, scale=0.5) * stats.norm.pdf(value, 0, sd)

    truth = sum(np.log(integrate.quad(joint, 0, 30, (value,))[0]) for value in y)
    found = m.map().posterior.evidence()
    assert abs(found.log - truth) < 4 * found.error < 0.05  # a false alarm in 16,000


def test_the_laplace_sampler_through_a_file(tmp_path):
    m = cj.Model()
    m.observe("y", cj.Poisson(m.param("rate", cj.Gamma(2, rate=1))), [40, 58])
    m.fit(sampler="laplace", seed=1).save(tmp_path / "fit.nc")
    fit = cj.load(tmp_path / "fit.nc")
    logs = np.log(fit["rate"].draws)  # of Gamma(100, 3): the mode is log(100 / 3), and the curvature 100
    assert abs(logs.mean() - np.log(100 / 3)) < 4 * 0.1 / np.sqrt(logs.size)
    assert logs.std() == pytest.approx(0.1, rel=4 / np.sqrt(2 * logs.size))
    assert_healthy(fit)
    assert "Pareto k" in repr(fit)


def test_a_poor_laplace_fit_fails_its_diagnostics():
    m = cj.Model()
    m.observe("y", cj.Cauchy(m.param("centre", cj.Flat()), 1), [0.0])
    assert Kind.APPROXIMATION in findings(m.fit(sampler="laplace", seed=1))


def test_large_crossed_effects_have_their_exact_posterior():
    random, m, size, count = np.random.default_rng(0), cj.Model(), 520, 4000
    codes = {name: random.permutation(np.arange(4 * size) % size) for name in "ab"}
    y = random.normal(sum(random.normal(size=size)[code] for code in codes.values()))
    scales = {name: m.param(f"sd_{name}", cj.HalfFlat()) for name in codes}
    mean = sum(m.param(name, cj.Normal(0, scales[name]), shape=size)[code] for name, code in codes.items())
    m.observe("y", cj.Normal(mean, 1), y)
    found = m.empirical_bayes(seed=1)
    assert found.posterior.plan.exact == ["a", "b"]
    design = np.hstack([np.eye(size)[code] for code in codes.values()])
    prior = np.diag(np.repeat([found["sd_a"], found["sd_b"]], size) ** -2)
    covariance = np.linalg.inv(design.T @ design + prior)
    means, sds = covariance @ design.T @ y, covariance.diagonal() ** 0.5
    for name, mean, sd in zip("ab", np.split(means, 2), np.split(sds, 2), strict=True):
        assert found.posterior[name].mean() == pytest.approx(mean, abs=1e-8)
        assert found.posterior[name].sd() == pytest.approx(sd, rel=1e-8)
        # Five standard errors among 1,040 comparisons: a false alarm in 1,600.
        assert (np.abs(found.posterior[name].draws.mean((0, 1)) - mean) < 5 * sd / np.sqrt(count)).all()


@pytest.mark.parametrize("latent", [True, False])
def test_a_kernel_has_its_highest_maximum_found(latent):
    x = np.linspace(0, 60, 60)
    y = 2 * np.sin(x / 8) + np.sin(1.1 * x) + np.random.default_rng(0).normal(0, 0.1, 60)
    gaps, m = (x[:, None] - x) ** 2 / 100, cj.Model()
    length, size, noise = (m.param(name, cj.LogNormal(0, 1.5)) for name in ("length", "size", "noise"))
    kernel = size**2 * cj.exp(-gaps / length**2) + 1e-6 * np.eye(60)
    if latent:
        m.observe("y", cj.Normal(m.param("f", cj.MultivariateNormal(np.zeros(60), cov=kernel)), noise), y)
    else:
        m.observe("y", cj.MultivariateNormal(np.zeros(60), cov=kernel + noise**2 * np.eye(60)), y)

    def loss(logs):
        length, size, noise = np.exp(2 * logs)
        cov = size * np.exp(-gaps / length) + (noise + 1e-6) * np.eye(60)
        return -stats.multivariate_normal.logpdf(y, cov=cov)

    near, far = (-optimize.minimize(loss, start).fun for start in ([0, 0, 0], [-1.2, 0.5, -2]))
    assert far > near + 1
    assert m.empirical_bayes().objective == pytest.approx(far, abs=1e-4)


def test_a_curve_with_group_effects_has_several_starts():
    random = np.random.default_rng(0)
    x, group, m = random.uniform(0, 4, 60), np.arange(60) % 6, cj.Model()
    level = m.param("level", cj.Normal(0, m.param("spread", cj.HalfNormal(1))), shape=6)
    mean = level[group] + cj.sin(m.param("speed", cj.Uniform(0, 6)) * x)
    m.observe("y", cj.Normal(mean, 0.3), random.normal(np.sin(5.2 * x) + group / 3 - 1, 0.3))
    estimate = m.empirical_bayes()
    assert abs(estimate["speed"] - 5.2) < 4 * estimate.se["speed"] < 0.2


def test_a_correlation_is_named_in_hyper_as_it_is_reported(shared):
    priors = {"Intercept": cj.Flat(), "days": cj.Flat()}
    m = cj.regress("reaction ~ days + (days | subject)", shared / "data/sleepstudy.csv", priors=priors)
    scales = ["sigma", "sd(Intercept|subject)", "sd(days|subject)", "cor(Intercept,days|subject)"]
    assert m.empirical_bayes(hyper=scales).objective == pytest.approx(-871.8141, abs=1e-4)  # lme4's REML


@pytest.mark.parametrize(
    ("y", "se"),
    [([0, 0.02, -14, 15, 2], [0.05, 0.05, 4, 4, 4]), ([0, 0.02, -6, 7, 2], [0.05, 0.05, 2.5, 2.5, 4])]
    + [([0, 0.02, -30 * unit, 35 * unit], [0.05, 0.05, 6 * unit, 6 * unit]) for unit in (1, 10)],
)
def test_a_meta_analysis_with_two_peaks_has_the_higher_one_found(y, se):
    m, y, se = cj.Model(), np.array(y), np.array(se)
    mu, tau = m.param("mu", cj.Flat()), m.param("tau", cj.HalfFlat())
    m.observe("y", cj.Normal(m.param("effect", cj.Normal(mu, tau), shape=len(y)), se), y)
    variances = np.append(0, np.geomspace(1e-3, 1e3, 20_000))[:, None] ** 2 + se**2
    means = (y / variances).sum(1) / (1 / variances).sum(1)
    profile = stats.norm.logpdf(y, means[:, None], np.sqrt(variances)).sum(1)
    assert m.empirical_bayes().objective == pytest.approx(profile.max(), abs=1e-5)
