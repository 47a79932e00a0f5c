"""Conjugate fits against closed forms, high-precision values and published results."""

import json
import math
import subprocess
import sys

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import conjugo as cj
from conjugo import distributions as d
from conjugo import ir
from conjugo.distributions.objective import PowerLaw
from conjugo.reduce import make_plan
from support.checks import assert_moments


def single(prior, child, values, **options):
    m = cj.Model()
    m.observe("y", child(m.param("x", prior)), values, **options)
    return m


def evidence(model):
    return float(model.plan().reduced.log_joint.value)


def predictive(model):
    return model.plan().predictive(model.structure.observations[0].distribution)


@pytest.mark.parametrize(
    ("prior", "child", "values", "posterior", "new"),
    [
        (d.Beta(1, 1), lambda p: d.Binomial(10, p), 7, d.Beta(8, 4), d.BetaBinomial(10, 8, 4)),
        (d.Beta(2, 2), d.Bernoulli, [1, 1, 0, 1], d.Beta(5, 3), d.Bernoulli(5 / 8)),
        (
            d.Beta(1, 2),
            lambda p: d.NegativeBinomial(3, p),
            [4, 1],
            d.Beta(7, 7),
            d.BetaNegativeBinomial(3, 7, 7),
        ),
        (d.Gamma(2, rate=1), d.Poisson, [3, 4], d.Gamma(9, rate=3), d.NegativeBinomial(9, 3 / 4)),
        (d.HalfFlat(), d.Poisson, [3, 4, 0], d.Gamma(8, rate=3), d.NegativeBinomial(8, 3 / 4)),
        (d.Gamma(2, rate=1), lambda x: d.Exponential(rate=x), [3, 4], d.Gamma(4, rate=8), d.Lomax(4, 8)),
        (d.Gamma(2, rate=1), d.Poisson, [np.nan, np.nan], d.Gamma(2, rate=1), d.NegativeBinomial(2, 1 / 2)),
        (d.Dirichlet([1, 1]), d.Categorical, [0, 0], d.Dirichlet([3, 1]), d.Categorical([0.75, 0.25])),
    ],
)
def test_closed_forms(prior, child, values, posterior, new):
    m = single(prior, child, values)
    assert m.fit()["x"].exact == posterior
    assert predictive(m) == new


def test_the_plan_shows_the_update():
    plan = single(d.Beta(1, 1), d.Bernoulli, [1] * 7 + [0] * 3).plan()
    assert plan.explain("x") == "Beta(1, 1) to Beta(8, 4), conjugate to the Bernoulli y"


def test_an_upper_limit():
    m = single(d.Pareto(2, 3), lambda x: d.Uniform(0, x), [1, 5, np.nan, 4])
    assert m.fit()["x"].exact == d.Pareto(5, 6)
    assert evidence(m) == pytest.approx(math.log(3 * 2**3 / (6 * 5**6)), abs=1e-12)
    new = np.array([1.0, 5.0, 7.0])
    assert predictive(m).pdf(new) == pytest.approx(6 * 5**6 / (7 * np.maximum(5, new) ** 7))


def test_evidence_depends_on_how_trials_are_recorded():
    flat = d.Beta(1, 1)
    assert evidence(single(flat, lambda p: d.Binomial(12, p), 3)) == pytest.approx(-2.564949357462, abs=1e-11)
    assert evidence(single(flat, d.Bernoulli, [1] * 3 + [0] * 9)) == pytest.approx(-7.958576903814, abs=1e-11)
    assert evidence(single(flat, d.Bernoulli, [0, 1] * 1000)) == pytest.approx(-1389.869395872, abs=1e-8)


def test_a_region_at_the_edge():
    ((low, high),) = single(d.Uniform(0, 1), lambda p: d.Binomial(20, p), 0).fit()["x"].hpd(0.95)
    assert (low, high) == (0, pytest.approx(0.1329459110265, abs=1e-12))


def test_huge_counts():
    m = single(d.Beta(1, 1), lambda p: d.Binomial(5e9, p), 3e9)
    rate = m.fit()["x"]
    assert (rate.mean(), rate.sd()) == pytest.approx((0.59999999996, 6.928203228313e-6), rel=1e-12)
    assert evidence(m) == pytest.approx(-math.log(5e9 + 1), abs=1e-9)
    assert evidence(single(d.Exponential(rate=1e-12), d.Poisson, 1e12)) == pytest.approx(
        math.log(1e-12) - 1, abs=1e-9
    )


@pytest.mark.parametrize(
    ("a", "expected"), [(5e3, -22.02424546369), (5e12, -23.79503543245), (5e18, -23.7950354344)]
)
def test_huge_concentrations(a, expected):
    assert evidence(single(d.Beta(a, a), lambda p: d.Binomial(1000, p), 400)) == pytest.approx(
        expected, abs=1e-10
    )
    m = cj.Model()
    size = m.param("size", d.HalfFlat())
    m.observe("y", d.Binomial(1000, m.param("p", d.Beta(size, size), shape=2)), [400, 400])
    assert ir.evaluate([m.plan().reduced.log_joint], {"size": a})[0] / 2 == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("size", [0.01, 3.0, 1e9, 1e18])
def test_gamma_poisson_at_any_concentration(size):
    m, counts, times = cj.Model(), [0, 7, 7, 40], [1.5, 2, 2, 9]
    a = m.param("a", d.HalfFlat())
    m.observe("y", d.Poisson(m.param("rate", d.Gamma(a, rate=a / 4), shape=4) * times), counts)
    with mpmath.workdps(60):
        r, log = mpmath.mpf(size), mpmath.log
        expected = sum(
            log(mpmath.rf(r, y) / mpmath.factorial(y))
            + r * log(r / (r + 4 * t))
            + y * log(4 * t / (r + 4 * t))
            for y, t in zip(counts, times, strict=True)
        )
    assert ir.evaluate([m.plan().reduced.log_joint], {"a": size})[0] == pytest.approx(
        float(expected), abs=1e-10
    )


def test_gamma_poisson_costs_one_logarithm_for_each_group():
    generator, groups = np.random.default_rng(0), 2000
    m, index = cj.Model(), np.arange(3 * groups) % groups
    a, b = (m.param(name, d.Exponential(rate=1)) for name in "ab")
    rate = m.param("rate", d.Gamma(a, rate=b), shape=groups)
    m.observe(
        "y", d.Poisson(rate[index] * generator.uniform(1, 2, index.size)), generator.poisson(3, index.size)
    )
    nodes = [node for node in ir.walk([m.plan().reduced.log_joint]) if node.variables]
    assert max(node.size for node in nodes) == groups
    assert [node.op for node in nodes if node.size > 50 and ("log" in node.op or "gamma" in node.op)] == [
        "log1p"
    ]


def test_a_mean_and_variance_for_each_group():
    m = cj.Model()
    v = m.param("v", d.InverseGamma(3, scale=2), shape=3)
    mu = m.param("mu", d.Normal(0, ir.sqrt(v / 2)))
    group = np.array([0] * 5 + [1] * 4)
    m.observe("y", d.Normal(mu[group], ir.sqrt(v[group])), [1.2, 0.4, 2.9, 2.1, 1.7, 1, 2, 3, 6])
    fit = m.fit()
    assert evidence(m) == pytest.approx(-9.48251 - 13.2009630912, abs=1e-5)
    assert fit["v"].mean() == pytest.approx([1.27429, 15 / 4, 1], abs=1e-5)
    assert isinstance(fit["mu"].exact, d.StudentT)
    assert fit["mu"].exact.df == pytest.approx([11, 10, 6])
    assert fit["mu"].mean() == pytest.approx([1.18571, 2, 0], abs=1e-5)
    assert fit["mu"].var()[1:] == pytest.approx([15 / 4 / 6, 1 / 2])
    assert predictive(m).pdf(3)[0] == pytest.approx(0.09315, abs=1e-5)
    assert predictive(m).var()[-1] == pytest.approx(4.375)


def test_the_joint_prior():
    m = single(d.NormalInverseGamma(0, 2, 3, 2), lambda x: d.Normal(x[0], var=x[1]), [1, 2, 3, 6])
    m.derive("mean", m.structure.quantity("x")[0])
    fit = m.fit()
    assert [term.value for term in fit["x"].exact.terms.values()] == pytest.approx([2, 6, 5, 15])
    assert evidence(m) == pytest.approx(-13.2009630912, abs=1e-9)
    assert (fit["mean"].exact.df, predictive(m).df, predictive(m).var()) == pytest.approx((10, 10, 4.375))


def test_flat_group_means_with_the_reference_prior():
    m, values = cj.Model(), np.array([[1.2, 0.4, 2.9, 2.1], [1e9 + 1, 1e9 + 2, 1e9 + 3, 1e9 + 6]])
    mu, sd = m.param("mu", d.Flat(), shape=2), m.param("sd", PowerLaw(-1), shape=2)
    m.observe("y", d.Normal(mu[:, None], sd[:, None]), values)
    fit, spread = m.fit(), values.std(1, ddof=1)
    assert fit["mu"].quantile(0.9) == pytest.approx(
        stats.t.ppf(0.9, 3, values.mean(1), spread / 2), rel=1e-12
    )
    assert fit["sd"].quantile(0.9) == pytest.approx(spread * np.sqrt(3 / stats.chi2.ppf(0.1, 3)))


@pytest.mark.parametrize("power", [1, -1, 0.5, -0.5, 2, -3])
def test_powers_and_picks_of_a_gamma_variable(power):
    m = cj.Model()
    rate = m.param("rate", d.Gamma(4, rate=1), shape=3)
    m.observe("y", d.Poisson(rate), [3, 4, 9])
    law = m.plan().closed_form(2.5 * rate[[2, 0]] ** power)
    assert law.quantile(0.2) == pytest.approx(
        2.5 * stats.gamma.ppf(0.2 if power > 0 else 0.8, [13, 7], scale=0.5) ** power
    )
    moments = [
        stats.gamma(13, scale=0.5).expect(lambda x, k=k: (2.5 * x**power) ** k, epsabs=0) for k in (1, 2)
    ]
    assert (law.mean()[0], law.var()[0]) == pytest.approx(
        (moments[0], moments[1] - moments[0] ** 2), rel=1e-6
    )
    assert m.plan().closed_form(rate * (rate + 1)) is None
    assert m.plan().closed_form(rate[0] / rate[1]) is None


def test_an_sd_from_few_rows_has_no_finite_moments():
    two, three = (single(d.HalfFlat(), lambda x: d.Normal(0, x), y).fit()["x"] for y in ([1, 2], [1, 2, 2]))
    assert (two.mean(), two.sd(), three.sd()) == (math.inf,) * 3
    assert three.mean() == pytest.approx(math.sqrt(4.5 * math.pi), rel=1e-13)


def test_elements_of_a_simplex_and_a_complement():
    m = single(d.Dirichlet([1, 2, 3]), d.Categorical, [0, 0, 2])
    assert m.plan().closed_form(m.structure.quantity("x")[2]) == d.Beta(4, 5)
    m = single(d.Beta(1, 2), d.Bernoulli, [0, 0, 1])
    assert m.plan().closed_form(1 - m.structure.quantity("x")) == d.Beta(4, 2)


def test_arms_that_share_a_response():
    m = cj.Model()
    a, b = (m.param(name, d.Beta(1, 1)) for name in "ab")
    m.observe("y", d.Binomial(200, ir.stack([a, b])[np.array([1, 0, 1])]), [45, 30, np.nan])
    assert (m.fit()["a"].exact, m.fit()["b"].exact) == (d.Beta(31, 171), d.Beta(46, 156))
    assert predictive(m) == d.BetaBinomial([200] * 3, [46, 31, 46], [156, 171, 156])
    assert m.plan().predictive(d.Bernoulli(a * b)) is None


@pytest.mark.parametrize(
    ("prior", "child", "values", "words"),
    [
        (PowerLaw(-1), d.Poisson, [2, 0, 0, 0], r"x\[b\] is improper.*too few"),
        (d.HalfFlat(), d.Poisson, [2, 1, np.nan, np.nan], r"x\[b\] is improper.*no row"),
        (d.Flat(), lambda x: d.Normal(x, [1, 2, 3, 4]), [np.nan, np.nan, 1, 2], "is improper"),
        (d.HalfFlat(), lambda x: d.Normal(0, var=x), [1, 2, 3, 4], r"x\[a\] \(and of 1 more\) is improper"),
        (PowerLaw(-1), lambda x: d.Normal(3, x), [1, 2, 3, 3], r"x\[b\] is improper.*no spread"),
    ],
)
def test_an_improper_posterior_is_an_error(prior, child, values, words):
    m = cj.Model()
    group = m.group("group", list("aabb"))
    m.observe("y", child(m.param("x", prior, dims="group")[group]), values)
    with pytest.raises(cj.ConjugoError, match=words):
        m.fit()


def test_equal_values_leave_a_reference_posterior_improper():
    m, group = cj.Model(), np.array([0, 0, 0, 1, 1, 1])
    mu, v = m.param("mu", d.Flat(), shape=2), m.param("v", PowerLaw(-1), shape=2)
    m.observe("y", d.Normal(mu[group], var=v[group]), [1, 2, 4, 0.1, 0.1, 0.1])
    with pytest.raises(cj.ConjugoError, match=r"v\[1\] is improper"):
        m.fit()


def test_an_exact_fit_loads_no_heavy_package():
    script = (
        "import sys, json, conjugo as cj\n"
        "m = cj.Model()\n"
        "m.observe('y', cj.Bernoulli(m.param('p', cj.Beta(1, 1))), [1, 0, 1])\n"
        "print(m.fit(), file=sys.stderr)\n"
        "print(json.dumps([name for name in ('scipy.stats', 'numba') if name in sys.modules]))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert json.loads(result.stdout) == []


def test_leukaemia(shared):
    table, m = pd.read_csv(shared / "data/leukaemia.csv"), cj.Model()
    arm = m.group("arm", table["treatment"])
    rate = m.param("rate", d.Gamma(1, rate=1), dims="arm")
    m.observe("weeks", d.Exponential(rate=rate[arm]), table["weeks"], censored=1 - table["relapsed"])
    fit = m.fit()
    assert fit["rate"]["6-MP"].exact == d.Gamma(10, rate=360)
    assert fit["rate"]["control"].exact == d.Gamma(22, rate=183)


def test_pumps(shared):
    table, m = pd.read_csv(shared / "data/pumps.csv"), cj.Model()
    alpha, beta = m.param("alpha", d.Exponential(rate=1)), m.param("beta", d.Gamma(0.1, rate=1))
    theta = m.param("theta", d.Gamma(alpha, rate=beta), shape=10)
    m.observe("failures", d.Poisson(theta * table["time"]), table["failures"])
    fit = m.fit(seed=1)
    assert (fit.plan.integrated, fit.plan.sampled) == (["theta"], ["alpha", "beta"])
    assert_moments(fit["alpha"], 0.69717, 0.27078)
    assert_moments(fit["beta"], 0.92681, 0.54282)
    assert_moments(fit["theta"][0], 0.059818, 0.025198)
    assert_moments(fit["theta"][9], 1.9898, 0.42499)


def test_rat_tumours(shared):
    table, m = pd.read_csv(shared / "data/rat_tumours.csv"), cj.Model()
    a, b = m.param("a", d.HalfFlat()), m.param("b", d.HalfFlat())
    m.add_logp("prior", -2.5 * ir.log(a + b))
    m.observe(
        "tumours", d.Binomial(table["rats"], m.param("theta", d.Beta(a, b), shape=71)), table["tumours"]
    )
    m.derive("odds", ir.log(a / b))
    m.derive("size", ir.log(a + b))
    fit = m.fit(seed=1)
    assert fit.plan.integrated == ["theta"]
    assert_moments(fit["odds"], -1.7843, 0.1088)
    assert_moments(fit["size"], 2.7556, 0.3442)
    assert_moments(fit["theta"][70], 0.21086, 0.07526)


def test_the_coal_change_point(shared):
    table, m = pd.read_csv(shared / "data/coal.csv"), cj.Model()
    k = m.param("k", d.DiscreteUniform(1851, 1961))
    early, late = (m.param(name, d.Gamma(1, rate=1)) for name in ("early", "late"))
    m.observe("y", d.Poisson(ir.where(table["year"] <= k, early, late)), table["disasters"])
    reduced = make_plan(m.structure, keep=["k"]).reduced
    assert list(reduced.parameters) == ["k"]
    (logs,) = ir.evaluate_draws([reduced.log_joint], {"k": np.arange(1851, 1962)}, 111)
    assert np.logaddexp.reduce(logs) == pytest.approx(-177.5076, abs=1e-4)
