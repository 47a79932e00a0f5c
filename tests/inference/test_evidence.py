"""Evidence against closed forms, independent quadrature and published values."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import conjugo as cj
from conjugo.results import Posterior


def assert_close(found, truth, method, within=0.02, own_error=0.0):
    """Within 5 stated errors, a false-alarm rate of 6e-7."""
    assert (found.method, found.problems) == (method, [])
    assert found.error < within / 2
    assert abs(found.log - truth) < min(within, 5 * math.hypot(found.error, own_error) + 1e-9)


def one_parameter(prior, law, y):
    m = cj.Model()
    m.observe("y", law(m.param("a", prior)), y)
    return m


def pair_model():
    m = cj.Model()
    both = m.param("both", cj.NormalInverseGamma(0, 2, 3, 2))
    m.observe("y", cj.Normal(both[0], var=both[1]), [1, 2, 3, 6])
    return m


@pytest.mark.parametrize(
    ("build", "truth"),
    [
        (lambda: one_parameter(cj.Beta(1, 1), lambda p: cj.Binomial(12, p), 3), -2.564949357462),
        (lambda: one_parameter(cj.Beta(1, 1), cj.Bernoulli, [1] * 3 + [0] * 9), -7.958576903814),
        (lambda: one_parameter(cj.Beta(1, 1), cj.Bernoulli, [1, 0] * 1000), -1389.869395872),
        (
            lambda: one_parameter(
                cj.Normal(0, 1), lambda b: cj.Normal(b * np.array([3, 1, 2]), 1), [7, 2, 3]
            ),
            -7.077507366832,
        ),
        (lambda: one_parameter(cj.Normal(0, 1), lambda a: cj.Normal(a, 1), [1, np.nan, 3]), -4.720516544077),
        (pair_model, -13.2009630912),
    ],
)
def test_conjugate_models_are_exact_and_quadrature_agrees(build, truth):
    fit = build().fit(seed=1)
    found = fit.evidence()
    assert (found.method, found.error, found.log) == ("exact", 0, pytest.approx(truth, abs=1e-9))
    assert "exact" in repr(found)
    assert_close(fit.evidence("quadrature"), truth, "quadrature", 1e-4)


@pytest.mark.parametrize(("column", "truth"), [("density", -310.128286), ("adjusted_density", -301.704602)])
def test_radiata_pine(shared, column, truth):
    data, m = pd.read_csv(shared / "data/radiata_pine.csv"), cj.Model()
    tau = m.param("tau", cj.Gamma(3, rate=180000))
    alpha = m.param("alpha", cj.Normal(3000, 1 / cj.sqrt(0.06 * tau)))
    beta = m.param("beta", cj.Normal(185, 1 / cj.sqrt(6 * tau)))
    x = m.data("x", data[column] - data[column].mean())
    m.observe("strength", cj.Normal(alpha + beta * x, 1 / cj.sqrt(tau)), data["strength"])
    fit = m.fit(seed=1)
    assert (fit.evidence().method, fit.evidence().log) == ("exact", pytest.approx(truth, abs=1e-6))
    assert_close(fit.evidence("bridge"), truth, "bridge")


@pytest.mark.parametrize(
    ("extra", "sd", "truth"),
    [([], 10, -257.231), (["age"], 10, -259.858), ([], 1, -247.302), (["age"], 1, -247.563)],
)
def test_pima(shared, extra, sd, truth):
    data, m = pd.read_csv(shared / "data/pima.csv"), cj.Model()
    x = data[["npreg", "glu", "bmi", "ped", *extra]]
    design = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std()])
    beta = m.param("beta", cj.Normal(0, sd), shape=design.shape[1])
    m.observe("y", cj.Bernoulli(logit=design @ beta), data["diabetes"])
    assert_close(m.fit(seed=1).evidence(), truth, "bridge", own_error=0.001)


def test_spector(shared):
    data, m = pd.read_csv(shared / "data/spector.csv"), cj.Model()
    design = np.column_stack([np.ones(len(data)), data[["gpa", "tuce", "psi"]]])
    m.observe("y", cj.Bernoulli(probit=design @ m.param("beta", cj.Normal(0, 10), shape=4)), data["grade"])
    fit = m.fit(seed=1)
    assert_close(fit.evidence(), -27.088, "bridge", own_error=0.001)
    assert fit.evidence() == fit.evidence() != fit.evidence(seed=2) == fit.evidence(seed=2)
    rough = fit.evidence("laplace")
    assert rough.log == pytest.approx(-27.148, abs=1e-3)
    assert math.isnan(rough.error) and "unknown error" in repr(rough)
    for method in ("exact", "quadrature", "brige"):
        with pytest.raises(cj.ConjugoError, match=r"beta|bridge"):
            fit.evidence(method)


def test_pumps_however_it_is_fitted(shared):
    data, m = pd.read_csv(shared / "data/pumps.csv"), cj.Model()
    alpha, beta = m.param("alpha", cj.Exponential(rate=1)), m.param("beta", cj.Gamma(0.1, rate=1))
    theta = m.param("theta", cj.Gamma(alpha, rate=beta), shape=10)
    m.observe("failures", cj.Poisson(theta * data["time"]), data["failures"])
    found = m.fit(seed=1).evidence()
    assert_close(found, -36.578, "quadrature", own_error=0.0002)
    for options in ({"reduce": False}, {"sampler": "metropolis", "draws": 30}, {"draws": 2}):
        assert_close(m.fit(seed=2, **options).evidence(), found.log, "quadrature", 1e-4)
    assert_close(m.fit(seed=3, sampler="nuts").evidence("bridge"), found.log, "bridge")


@pytest.mark.parametrize("options", [{}, {"reduce": False, "draws": 20, "warmup": 20, "chains": 1}])
def test_coal(shared, options):
    data, m = pd.read_csv(shared / "data/coal.csv"), cj.Model()
    early, late = (m.param(name, cj.Gamma(1, rate=1)) for name in ("early", "late"))
    k = m.param("k", cj.DiscreteUniform(1851, 1961))
    m.observe("y", cj.Poisson(cj.where(m.data("year", data["year"]) <= k, early, late)), data["disasters"])
    found = m.fit(seed=1, **options).evidence()
    assert (found.method, found.log) == ("exact", pytest.approx(-177.5076, abs=1e-4))


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e12])
def test_quadrature_with_heavy_tails_and_two_modes_in_any_units(unit):
    y = np.array([-300.0, 500.0])
    m = one_parameter(cj.Cauchy(0, 1000 * unit), lambda a: cj.Cauchy(a, unit), y * unit)

    def density(a):
        return stats.cauchy.pdf(a, 0, 1000) * stats.cauchy.pdf(y, a).prod()

    edges = [-np.inf, -400, -300, 100, 500, 600, np.inf]
    total = sum(integrate.quad(density, *edges[at : at + 2], epsabs=0)[0] for at in range(6))
    found = m.fit(seed=1, chains=1, draws=100).evidence()
    assert_close(found, math.log(total) - 2 * math.log(unit), "quadrature", 1e-6, own_error=1e-8)


def test_quadrature_finds_sharp_modes_that_the_chain_missed():
    m = cj.Model()
    a, b = m.param("a", cj.Normal(0, 10)), m.param("b", cj.Normal(1, 10))
    m.observe("y", cj.Normal(cj.stack([a, b]) ** 2, 1e-4), [25.0, 4.0])
    truth = math.log(stats.norm.pdf([5, -5], 0, 10).sum() / 10 * stats.norm.pdf([2, -2], 1, 10).sum() / 4)
    assert_close(m.fit(seed=1, chains=1, draws=100).evidence(), truth, "quadrature", 1e-4, own_error=1e-8)


def test_quadrature_along_a_curved_ridge():
    m = cj.Model()
    a, b = m.param("a", cj.Normal(0, 1)), m.param("b", cj.Normal(0, 1))
    m.observe("y", cj.Normal(b - a**2 + b**3, 0.01), 0.0)
    # With u = b + b^3 - a^2 in place of b, the integrand is smooth on a plain grid.
    first, u = np.linspace(-6, 6, 2401)[:, None], np.linspace(-0.08, 0.08, 81)
    level = u + first**2
    root = 2 / math.sqrt(3) * np.sinh(np.arcsinh(level * 1.5 * math.sqrt(3)) / 3)
    values = stats.norm.pdf(first) * stats.norm.pdf(root) * stats.norm.pdf(u, 0, 0.01) / (1 + 3 * root**2)
    assert_close(
        m.fit(seed=1, draws=200).evidence(), math.log(values.sum() * 0.005 * 0.002), "quadrature", 1e-4
    )


def test_quadrature_with_hard_edges():
    y, m = np.array([0.3, 1.1, 0.7, 1.4]), cj.Model()
    centre, width = m.param("centre", cj.Uniform(-10, 10)), m.param("width", cj.Uniform(0, 4))
    m.observe("y", cj.Uniform(centre - width / 2, centre + width / 2), y)
    truth = math.log(integrate.quad(lambda w: (w - 1.1) / w**4 / 80, 1.1, 4)[0])
    assert_close(m.fit(seed=1, draws=200).evidence(), truth, "quadrature", 1e-4)


def test_a_prior_spread_over_thousands_of_powers_of_ten():
    m = one_parameter(cj.Gamma(0.001, rate=0.001), lambda a: cj.Normal(cj.log1p(a), 1), 0.0)

    def shortfall(a):
        return stats.gamma.pdf(a, 0.001, scale=1000) * -math.expm1(-(math.log1p(a) ** 2) / 2)

    lost = sum(integrate.quad(shortfall, *ends)[0] for ends in [(0, 1), (1, 100), (100, 1e5)])
    found = m.fit(seed=1, draws=100, chains=1).evidence()
    assert_close(found, stats.norm.logpdf(0) + math.log1p(-lost), "quadrature", 1e-6, own_error=1e-8)


def test_mass_beyond_floating_point_is_reported():
    m = one_parameter(cj.StudentT(0.01, 0, 1), lambda a: cj.Bernoulli(0.3 + 0.4 * cj.expit(a)), 1)
    found = m.fit(seed=1, draws=20, chains=1, max_depth=4).evidence()
    assert found.error == math.inf and "too extreme" in found.problems[0]


def test_an_unbounded_count_is_bridged():
    m = cj.Model()
    n, p = m.param("n", cj.Poisson(40)), m.param("p", cj.Beta(2, 3))
    m.observe("y", cj.Binomial(n, p), y := np.array([14, 17, 12]))
    sizes = np.arange(17, 300)
    terms = stats.poisson.logpmf(sizes, 40) + np.log(special.comb(sizes[:, None], y)).sum(1)
    terms += special.betaln(2 + y.sum(), 3 + 3 * sizes - y.sum()) - special.betaln(2, 3)
    assert_close(m.fit(seed=1).evidence(), special.logsumexp(terms), "bridge")


def test_linked_labels_are_refused():
    m = cj.Model()
    z = m.param("z", cj.Bernoulli(0.5), shape=40)
    m.observe("y", cj.Normal(np.linspace(0, 1, 40) @ z, 1), 9.0)
    with pytest.raises(cj.ConjugoError, match="discrete unknown z"):
        m.fit(seed=1, draws=20).evidence()


def test_after_an_update():
    x, y = np.linspace(-1, 1, 12), np.array([0, 1, 0, 0, 2, 1, 3, 1, 2, 4, 3, 6])

    def fitted(rows, law):
        m = cj.Model()
        line = m.param("a", cj.Normal(0, 1)) + m.param("b", cj.Normal(0, 1)) * m.data("x", x[rows])
        m.observe("y", law(line), y[rows])
        return m.fit(seed=1, draws=100)

    for law in (lambda line: cj.Poisson(log_rate=line), lambda line: cj.Normal(line, 1)):
        updated = fitted(slice(7), law).update({"x": x[7:], "y": y[7:]})
        assert updated.evidence().log == pytest.approx(fitted(slice(None), law).evidence().log, abs=1e-5)


def test_unknown_constants_are_refused_by_name():
    def fitted(prior, term=None, **options):
        m = cj.Model()
        m.observe("y", cj.Normal(level := m.param("level", prior, **options), 1), [0.0, 1.0])
        if term is not None:
            m.add_logp("pull", cj.Normal(level, 1).log_density(2.0), normalised=term)
        return m.fit(seed=1, draws=20)

    for prior in (cj.Flat(), cj.Jeffreys()):
        with pytest.raises(cj.ConjugoError, match="improper prior: level"):
            fitted(prior).evidence()
    with pytest.raises(cj.ConjugoError, match="level is ordered"):
        fitted(cj.Normal([0, 1], 1), ordered=True).evidence()
    with pytest.raises(cj.ConjugoError, match="pull is not declared normalised"):
        fitted(cj.Normal(0, 1), term=False).evidence()
    truth = stats.multivariate_normal.logpdf([0, 1, 2], cov=np.eye(3) + 1)
    assert fitted(cj.Normal(0, 1), term=True).evidence().log == pytest.approx(truth)
    # The ordered prior is twice the plain one where level[1] > level[0].
    truth = stats.norm.logpdf([0, 1], 0, math.sqrt(2)).sum() + math.log(2 * stats.norm.cdf(0.5))
    assert fitted(cj.Normal(0, 1), shape=2, ordered=True).evidence().log == pytest.approx(truth, abs=1e-6)


def test_bad_draws_are_not_passed_off():
    m = cj.Model()
    m.observe("y", cj.StudentT(4, m.param("a", cj.Normal(0, 1), shape=3), 1), [0.0, 1, 2])
    short = m.fit(seed=1, draws=40)
    assert "Do not rely on it" in repr(short.evidence())
    short.posterior = Posterior(short.plan, replace(short.posterior.sample, complete=False))
    with pytest.raises(cj.ConjugoError, match="cut short"):
        short.evidence()


def test_every_mode_counts_or_the_missed_one_is_reported():
    m, y = cj.Model(), np.array([25.0, 4.0, 9.0])
    m.observe("y", cj.Normal(m.param("a", cj.Normal(0, 10), shape=3) ** 2, 0.1), y)
    grid = np.linspace(-6, 6, 60_001)[:, None]
    truth = np.log((stats.norm.pdf(grid, 0, 10) * stats.norm.pdf(y, grid**2, 0.1)).sum(0) * 2e-4).sum()
    found = m.fit(seed=1).evidence()
    assert not found.problems and abs(found.log - truth) < 5 * found.error < 0.1
    found = m.fit(seed=1, chains=1, draws=3000, sampler="nuts").evidence()
    assert found.error == math.inf and "another mode" in found.problems[-1]
