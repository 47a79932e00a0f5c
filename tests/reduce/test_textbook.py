"""Textbook models as students spell them, against quadrature of the density as it was written."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import mpmath
import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo import ir
from support.plans import assert_identity

INF = math.inf
FLIPS = [1, 0, 1, 1, 0, 1, 1, 1, 0, 1]
COUNTS = [3, 1, 4, 2, 6, 2]
TIMES = [0.7, 2.1, 1.3, 0.4, 3.2, 1.9, 0.9]
REALS = [1.2, -0.4, 2.3, 0.8, 1.5, -1.1, 0.3]
KINDS = [0, 1, 1, 2, 1, 0, 2, 2, 2, 1]
UNIT, POSITIVE, LINE = (0, 1), (0, 1, INF), (-INF, 0, INF)


class Case(NamedTuple):
    """`edges` divide the range of x into stretches on which the posterior density is smooth."""

    prior: cj.Distribution
    response: Any
    values: list
    edges: tuple
    factor: Any = None
    atoms: tuple = ()


def mixed(*parts):
    return cj.Mixture(np.arange(1, len(parts) + 1) / sum(range(len(parts) + 1)), parts)


def normal(x):
    return cj.Normal(x, 1.5)


def spread(x):
    return cj.Normal(0.5, x)


def variance(x):
    return cj.Normal(0.5, var=x)


def waiting(x):
    return cj.Exponential(rate=x)


CASES = {
    "two betas": Case(mixed(cj.Beta(10, 20), cj.Beta(20, 10)), cj.Bernoulli, FLIPS, UNIT),
    "beta and uniform": Case(
        mixed(cj.Beta(30, 30), cj.Uniform(0, 1)), lambda x: cj.Binomial(8, x), COUNTS, UNIT
    ),
    "two gammas": Case(mixed(cj.Gamma(2, rate=2), cj.Exponential(rate=0.1)), cj.Poisson, COUNTS, POSITIVE),
    "two normals": Case(mixed(cj.Normal(0, 0.1), cj.Normal(2, 3)), normal, REALS, LINE),
    "two variances": Case(
        mixed(cj.InverseGamma(3, scale=1), cj.ScaledInverseChi2(4, var=6)), variance, REALS, POSITIVE
    ),
    "fair or not": Case(
        mixed(cj.PointMass(0.5), cj.Beta(1, 1)), cj.Bernoulli, FLIPS, (0, 0.5, 1), atoms=(0.5,)
    ),
    "never, always or between": Case(
        mixed(cj.PointMass(0), cj.PointMass(1), cj.Beta(2, 2)), cj.Bernoulli, [1] * 9, UNIT, atoms=(0, 1)
    ),
    "point null": Case(mixed(cj.PointMass(0), cj.Normal(0, 2)), normal, REALS, LINE, atoms=(0,)),
    "histogram": Case(mixed(cj.Uniform(0, 0.6), cj.Uniform(0.6, 1)), cj.Bernoulli, FLIPS, (0, 0.6, 1)),
    "truncated mixture": Case(
        cj.Truncated(mixed(cj.Beta(2, 5), cj.Beta(5, 2)), 0.2, 0.7), cj.Bernoulli, FLIPS, (0.2, 0.7)
    ),
    "truncated beta": Case(cj.Truncated(cj.Beta(2, 3), high=0.5), cj.Bernoulli, FLIPS, (0, 0.5)),
    "better than chance": Case(cj.Uniform(0.5, 1), lambda x: cj.Binomial(7, 1 - x), COUNTS, (0.5, 1)),
    "too wide": Case(cj.Uniform(-1, 2), cj.Bernoulli, FLIPS, UNIT),
    "truncated gamma": Case(cj.Truncated(cj.Gamma(2, rate=1), low=4), cj.Poisson, COUNTS, (4, INF)),
    "uniform rate": Case(cj.Uniform(0, 3), cj.Poisson, COUNTS, (0, 3)),
    "beta rate": Case(cj.Beta(2, 1), waiting, TIMES, UNIT),
    "pareto rate": Case(cj.Pareto(2, 3), cj.Poisson, COUNTS, (2, INF)),
    "truncated normal": Case(cj.Truncated(cj.Normal(0, 2), 1, 3), normal, REALS, (1, 3)),
    "half normal mean": Case(cj.HalfNormal(2), normal, REALS, POSITIVE),
    "positive mean": Case(cj.HalfFlat(), normal, REALS, POSITIVE),
    "uniform mean": Case(cj.Uniform(-1, 1), normal, REALS, (-1, 1)),
    "uniform sd": Case(cj.Uniform(0, 2), spread, REALS, (0, 2)),
    "uniform limit": Case(cj.Uniform(0, 5), lambda x: cj.Uniform(0, x), TIMES, (3.2, 5)),
    "chi-squared rate": Case(cj.ChiSquared(3), cj.Poisson, COUNTS, POSITIVE),
    "half normal root of a precision": Case(cj.HalfNormal(2), lambda x: cj.Normal(0, 1 / x), REALS, POSITIVE),
    "flat probability": Case(cj.Flat(), cj.Bernoulli, FLIPS, UNIT),
    "half flat probability": Case(cj.HalfFlat(), cj.Bernoulli, FLIPS, UNIT),
    "flat rate": Case(cj.Flat(), lambda x: cj.Poisson(2 * x), COUNTS, POSITIVE),
    "flat sd": Case(cj.Flat(), spread, REALS, POSITIVE),
    "flat variance": Case(cj.Flat(), lambda x: cj.Normal(0, cj.sqrt(x)), REALS * 2, POSITIVE),
    "flat mean time": Case(cj.Flat(), lambda x: cj.Exponential(scale=x), TIMES, POSITIVE),
    "flat limit": Case(cj.Flat(), lambda x: cj.Uniform(0, x), TIMES, (3.2, INF)),
    "flat log rate": Case(cj.Flat(), lambda x: cj.Poisson(log_rate=x), COUNTS, LINE),
    "flat log sd": Case(cj.Flat(), lambda x: spread(cj.exp(x)), REALS, LINE),
    "flat log variance": Case(cj.Flat(), lambda x: spread(cj.exp(x / 2)), REALS, LINE),
    "uniform log10 rate": Case(cj.Uniform(-1, 0.5), lambda x: cj.Poisson(10**x), COUNTS, (-1, 0.5)),
    "flat logit": Case(cj.Flat(), lambda x: cj.Bernoulli(logit=x), FLIPS, LINE),
    "flat logit by hand": Case(cj.Flat(), lambda x: cj.Binomial(8, 1 / (1 + cj.exp(-x))), COUNTS, LINE),
    "logistic logit": Case(cj.Logistic(0, 1), lambda x: cj.Bernoulli(logit=x), FLIPS, LINE),
    "beta on the logit scale": Case(
        cj.Beta(2, 3).transformed("logit"), lambda x: cj.Bernoulli(cj.expit(x)), FLIPS, LINE
    ),
    "odds": Case(cj.BetaPrime(2, 3), lambda x: cj.Bernoulli(x / (1 + x)), FLIPS, POSITIVE),
    "percentage": Case(cj.Uniform(0, 100), lambda x: cj.Bernoulli(x / 100), FLIPS, (0, 100)),
    "randomised response": Case(cj.Beta(1, 1), lambda x: cj.Bernoulli(0.25 + 0.5 * x), FLIPS, UNIT),
    "background rate": Case(cj.HalfFlat(), lambda x: cj.Poisson(2.5 + x), COUNTS, POSITIVE),
    "haldane": Case(cj.Beta(0, 0), cj.Bernoulli, FLIPS, UNIT),
    "gamma limit": Case(cj.Gamma(0, rate=0), cj.Poisson, COUNTS, POSITIVE),
    "power law on a probability": Case(cj.PowerLaw(-1), cj.Bernoulli, FLIPS, UNIT),
    "added 1 / sd": Case(cj.HalfFlat(), spread, REALS, POSITIVE, lambda x: -cj.log(x)),
    "added jeffreys": Case(cj.Uniform(0, 1), cj.Bernoulli, FLIPS, UNIT, lambda x: -cj.log(x * (1 - x)) / 2),
    "added gamma": Case(cj.Flat(), cj.Poisson, COUNTS, POSITIVE, lambda x: cj.log(x**2) - 3 * x),
    "two categories": Case(cj.Beta(2, 3), lambda x: cj.Categorical([1 - x, x]), FLIPS, UNIT),
    "two categories reversed": Case(cj.Flat(), lambda x: cj.Categorical([x, 1 - x]), FLIPS, UNIT),
    "genotypes": Case(
        cj.Beta(2, 3), lambda x: cj.Categorical([x**2, 2 * x * (1 - x), (1 - x) ** 2]), KINDS, UNIT
    ),
    "genotype counts": Case(
        cj.Beta(2, 3),
        lambda x: cj.Multinomial(9, [x * x, 2 * x * (1 - x), (1 - x) ** 2]),
        [[2, 4, 3], [1, 5, 3]],
        UNIT,
    ),
    "failures": Case(cj.Beta(2, 3), cj.Geometric, COUNTS, UNIT),
    "trials": Case(cj.Jeffreys(), lambda x: cj.Geometric(x, minimum=1), COUNTS, UNIT),
    "power function": Case(cj.Gamma(2, rate=1), lambda x: cj.Beta(x, 1), [0.3, 0.8, 0.55], POSITIVE),
    "negative binomial mean": Case(
        cj.BetaPrime(2, 3, scale=4), lambda x: cj.NegativeBinomial(mean=x, dispersion=4), COUNTS, POSITIVE
    ),
    "weibull": Case(
        cj.InverseGamma(3, scale=2), lambda x: cj.Weibull(1.5, scale=x ** (1 / 1.5)), TIMES, POSITIVE
    ),
    "weibull rate": Case(cj.Gamma(3, rate=2), lambda x: cj.Weibull(2, scale=1 / cj.sqrt(x)), TIMES, POSITIVE),
    "weibull scale": Case(cj.PowerLaw(-1), lambda x: cj.Weibull(3, scale=x), TIMES, POSITIVE),
    "symmetric uniform": Case(cj.Pareto(1, 2), lambda x: cj.Uniform(-x, x), REALS, (2.3, INF)),
    "uniform about a centre": Case(
        cj.HalfFlat(), lambda x: cj.Uniform(1 - x / 2, 1 + x / 2), REALS, (4.2, INF)
    ),
}


def model_of(case, values=None):
    m = cj.Model()
    x = m.param("x", case.prior)
    m.observe("y", case.response(x), case.values if values is None else values)
    if case.factor:
        m.add_logp("term", case.factor(x))
    return m


def nodes(edges, atoms=()):
    """Of the tanh-sinh rule on each stretch, with their weights; and the atoms, which have weight 1."""
    t = np.arange(-96, 97) / 32
    u = 1 / (1 + np.exp(-np.pi * np.sinh(t)))
    du = np.pi * np.cosh(t) * u * (1 - u) / 32
    parts = [(np.array(atoms, float), np.ones(len(atoms)))]
    for low, high in pairwise(edges):
        if math.isinf(high - low):
            parts.append((low + u / (1 - u) if high == INF else high - u / (1 - u), du / (1 - u) ** 2))
        else:
            parts.append((low + (high - low) * u, (high - low) * du))
    return map(np.concatenate, zip(*parts, strict=True))


def at(expr, x):
    with np.errstate(all="ignore"):
        return ir.evaluate_draws([expr], {"x": x}, len(x))[0]


def masses(structure, edges, atoms=()):
    x, weights = nodes(edges, atoms)
    return x, weights * np.nan_to_num(np.exp(at(structure.log_joint, x)))


each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@each_case
def test_the_posterior_evidence_and_predictive_match_quadrature(case):
    fit = model_of(case).fit(seed=1)
    assert fit.plan.exact == ["x"], fit.plan
    assert_identity(fit.plan)
    written = fit.plan.model
    x, mass = masses(written, case.edges, case.atoms)
    total = mass.sum()
    mean = mass @ x / total
    assert fit["x"].mean() == pytest.approx(mean, rel=1e-7)
    assert fit["x"].var() == pytest.approx(mass @ (x - mean) ** 2 / total, rel=1e-6)
    below = masses(written, [*(e for e in case.edges if e < mean), mean], [a for a in case.atoms if a < mean])
    assert fit["x"].cdf(mean) == pytest.approx(below[1].sum() / total, rel=1e-7)

    if written.parameters["x"].distribution.proper and not case.factor:
        evidence = fit.evidence()
        assert (evidence.method, evidence.log) == ("exact", pytest.approx(math.log(total), abs=1e-8))
    else:
        with pytest.raises(cj.ConjugoError, match="evidence is"):
            fit.evidence()

    response = written.observations[0].distribution
    if (predictive := fit.plan.predictive(response)) is not None:
        expected = mass @ np.nan_to_num(np.exp(at(response.log_probability(case.values[0]), x))) / total
        assert predictive.pdf(case.values[0]) == pytest.approx(expected, rel=1e-7)
    else:
        assert "Truncated" in repr(fit.plan) or type(response) in (cj.Multinomial, cj.Beta)


@each_case
def test_an_update_and_a_saved_fit_agree_with_the_fit(case, tmp_path):
    """The rows are many enough to be merged."""
    many = case.values * 20
    whole = model_of(case, many + case.values[:1]).fit(seed=1)
    model_of(case, many).fit(draws=10, seed=1).update({"y": case.values[:1]}).save(tmp_path / "fit.nc")
    again = cj.load(tmp_path / "fit.nc")
    assert whole.plan.exact == again.plan.exact == ["x"], whole.plan
    assert_identity(whole.plan, points=1)
    point = whole["x"].draws[0, :3]
    assert again["x"].exact.logpdf(point) == pytest.approx(whole["x"].exact.logpdf(point), rel=1e-8, abs=1e-8)


FUNCTIONS = {
    "odds": lambda p: p / (1 - p),
    "odds against": lambda p: 1 / p - 1,
    "logit": cj.logit,
    "logit by hand": lambda p: cj.log(p / (1 - p)),
    "percentage": lambda p: 100 * p,
    "wait": lambda p: 1 / p,
    "either of two": lambda p: 1 - (1 - p) ** 2,
    "hazard": lambda p: -cj.log1p(-p),
    "pole at an end": lambda p: 1 / cj.log(p),
    "negative power": lambda p: 2 ** (p**-0.1 / (p**-0.1 + 3)),
}
FAIR_OR_NOT = CASES["fair or not"]


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
@pytest.mark.parametrize("case", [CASES["haldane"], CASES["truncated beta"], FAIR_OR_NOT])
def test_a_monotone_function_of_an_exact_variable_is_exact(case, function):
    m = model_of(case)
    x = m.structure.parameters["x"].symbol
    exact = m.plan().closed_form(function(x))
    points, mass = masses(m.structure, case.edges, case.atoms)
    values = np.nan_to_num(at(function(x), points), posinf=0, neginf=0)
    assert exact.mean() == pytest.approx(mass @ values / mass.sum(), rel=1e-7)
    below = masses(m.structure, (0, 0.4))[1].sum() / mass.sum()
    first, second = at(function(x), np.array([0.4, 0.41]))
    assert exact.cdf(first) == pytest.approx(below if first < second else 1 - below, rel=1e-7)
    assert exact.quantile(exact.cdf(first)) == pytest.approx(first, rel=1e-7)


@pytest.mark.parametrize(
    "function", [lambda p: p * (1 - p), lambda p: (p - 0.5) ** 2, lambda p: 1 / (p - 0.5), lambda p: 0 * p]
)
def test_other_functions_are_left_to_the_draws(function):
    m = model_of(CASES["haldane"])
    assert m.plan().closed_form(function(m.structure.parameters["x"].symbol)) is None


def test_the_probability_of_a_hypothesis_is_exact():
    """7 of 10 have probability 2^-10 from a fair coin, and B(8, 4) = 1 / 1320 from one of unknown bias."""
    m = model_of(FAIR_OR_NOT)
    x, plan = m.structure.parameters["x"].symbol, m.plan()
    fair = 1 / (1 + 2 * 1024 / 1320)
    above = (1 - fair) * (1 - 232 / 2048)
    tests = {x == 0.5: fair, x > 0.5: above, x >= 0.5: above + fair, x < 0.5: 1 - above - fair}
    assert [plan.closed_form(test).mean() for test in tests] == pytest.approx(list(tests.values()), rel=1e-12)


@pytest.mark.parametrize(
    ("prior", "response", "values", "message"),
    [
        (cj.Beta(0, 0), cj.Bernoulli, [1, 1], "no failures"),
        (cj.Flat(), lambda x: cj.Bernoulli(logit=x), [0, 0], r"expit\(x\) is improper.*no successes"),
        (cj.Gamma(0, rate=0), cj.Poisson, [0, 0], "too few events"),
        (cj.Flat(), lambda x: cj.Poisson(log_rate=x), [0, 0], "too few events"),
        (cj.Flat(), spread, [1], "too few rows"),
        (cj.Flat(), lambda x: spread(cj.exp(x)), [0.5, 0.5], "no spread"),
        (cj.Dirichlet([0, 0, 0]), cj.Categorical, [0, 1], "no count"),
    ],
)
def test_an_improper_posterior_is_refused(prior, response, values, message):
    with pytest.raises(cj.ConjugoError, match=message):
        model_of(Case(prior, response, values, ())).fit()


@pytest.mark.parametrize(
    "case",
    [
        Case(cj.Flat(), lambda x: cj.Poisson(x**2), COUNTS, ()),  # it may be negative
        Case(cj.Flat(), lambda x: cj.Poisson(x + np.arange(6)), COUNTS, ()),
        Case(cj.Flat(), lambda x: cj.Poisson(cj.exp(x) + np.arange(6)), COUNTS, ()),
        Case(cj.Uniform(0, 2), spread, [1], ()),  # only its limit makes it proper
        Case(cj.Uniform(0, 2), lambda x: normal(x**2), REALS, ()),
        Case(cj.Logistic(0, 2), lambda x: cj.Bernoulli(logit=x), FLIPS, ()),
        Case(mixed(cj.Beta(2, 2), cj.LogNormal(0, 1)), cj.Bernoulli, FLIPS, ()),
        Case(cj.Beta(2, 2), lambda x: cj.Categorical([x, (1 - x) / 2]), FLIPS, ()),
        Case(cj.Beta(2, 2), lambda x: cj.Categorical([0.5 + x / 4, (1 - x) / 2, x / 4]), KINDS, ()),
        Case(cj.Pareto(1, 2), lambda x: cj.Uniform(-x, 2 * x), REALS, ()),
        Case(cj.HalfFlat(), cj.Poisson, COUNTS, (), lambda x: -cj.log1p(x)),
    ],
)
def test_near_misses_are_sampled_as_written(case):
    assert list(model_of(case).plan().reduced.parameters) == ["x"]


def test_an_element_with_no_rows_keeps_the_whole_of_its_prior():
    for prior in (cj.Uniform(-1, 1), cj.Uniform(0, 2)):
        m = cj.Model()
        m.observe("y", cj.Bernoulli(m.param("x", prior, shape=2)[0]), FLIPS)
        assert m.plan().sampled == ["x"]


@pytest.mark.parametrize(
    "name", ["two betas", "fair or not", "truncated gamma", "flat logit", "uniform mean"]
)
def test_each_group_is_updated_by_its_own_rows(name):
    case, m = CASES[name], cj.Model()
    parts = [case.values, case.values[:3] * 15]
    group = m.group("group", np.repeat(["a", "b"], [len(part) for part in parts]))
    m.observe("y", case.response(m.param("x", case.prior, dims="group")[group]), np.concatenate(parts))
    fit, alone = m.fit(seed=1), [model_of(case, part).fit(seed=1) for part in parts]
    assert_identity(fit.plan)
    assert fit["x"].mean() == pytest.approx([one["x"].mean() for one in alone], rel=1e-9)
    assert fit["x"]["b"].cdf(alone[1]["x"].mean()) == pytest.approx(alone[1]["x"].cdf(alone[1]["x"].mean()))


@pytest.mark.parametrize("name", ["uniform rate", "flat log rate", "logistic logit", "uniform mean"])
def test_many_groups_are_exact_too(name):
    case, m = CASES[name], cj.Model()
    m.observe("y", case.response(m.param("x", case.prior, shape=150)), np.tile(case.values, (150, 1)).T)
    fit = m.fit(seed=1)
    assert fit.plan.exact == ["x"]
    assert fit["x"].mean() == pytest.approx(np.full(150, model_of(case).fit(seed=1)["x"].mean()))


@pytest.mark.parametrize("repeats", [1, 10])
def test_a_flat_log_rate_beside_exposures_and_another_rate(repeats):
    y, exposure, early = (np.tile(part, repeats) for part in (COUNTS, TIMES[:6], [1, 1, 0, 0, 0, 0]))
    m = cj.Model()
    log_rate, late = m.param("log_rate", cj.Flat()), m.param("late", cj.Flat())
    m.derive("rate", cj.exp(log_rate))
    m.observe("y", cj.Poisson(cj.where(early, cj.exp(log_rate + np.log(exposure)), late * exposure)), y)
    fit = m.fit(seed=1)
    assert_identity(fit.plan)
    assert fit["rate"].mean() == pytest.approx(4 / 2.8, rel=1e-12)
    assert fit["late"].mean() == pytest.approx((14 * repeats + 1) / (6.8 * repeats), rel=1e-12)


@pytest.mark.parametrize("groups", [1, 3, 40])
def test_flat_priors_on_each_mean_and_log_sd_give_students_t(groups):
    y, m = np.random.default_rng(0).normal(size=(8, groups)), cj.Model()
    mean, log_sd = (m.param(name, cj.Flat(), shape=groups) for name in ("mean", "log_sd"))
    m.derive("variance", cj.exp(2 * log_sd))
    m.observe("y", cj.Normal(mean, cj.exp(log_sd)), y)
    fit, sd = m.fit(seed=1), y.std(0, ddof=1)
    assert_identity(fit.plan)
    assert fit["mean"].quantile(0.9) == pytest.approx(stats.t.ppf(0.9, 7, y.mean(0), sd / 8**0.5))
    assert fit["variance"].quantile(0.9) == pytest.approx(7 * sd**2 / stats.chi2.isf(0.9, 7))


def test_a_mixture_keeps_its_digits_with_billions_of_trials():
    shapes, n, y = [(5000, 5000), (1, 1)], 5 * 10**9, 2_510_000_000
    prior = cj.Mixture([0.5, 0.5], [cj.Beta(*pair) for pair in shapes])
    fit = model_of(Case(prior, lambda x: cj.Binomial(n, x), y, ())).fit(seed=1)
    with mpmath.workdps(40):
        parts = [mpmath.binomial(n, y) * mpmath.beta(a + y, b + n - y) / mpmath.beta(a, b) for a, b in shapes]
        assert fit["x"].exact.weights[1] == pytest.approx(float(parts[1] / sum(parts)), rel=1e-9)
        assert fit.evidence().log == pytest.approx(float(mpmath.log(sum(parts) / 2)), abs=1e-9)


@pytest.mark.parametrize(
    ("name", "mle", "mode"),
    [
        ("haldane", 0.7, 6 / 8),
        ("flat logit", math.log(7 / 3), math.log(7 / 3)),
        ("flat rate", 1.5, 1.5),
        ("failures", 6 / 24, 7 / 27),
        ("truncated beta", 0.5, 0.5),
    ],
)
def test_point_estimates_stay_on_the_scale_that_was_written(name, mle, mode):
    m = model_of(CASES[name])
    assert (m.mle()["x"], m.map()["x"]) == pytest.approx((mle, mode), rel=1e-5)


@pytest.mark.parametrize(
    ("declared", "statements", "expected"),
    [
        ("real<lower=0.5, upper=1> x", "x ~ beta(2, 2); y ~ bernoulli(x);", "Truncated(Beta(9, 5), low=0.5)"),
        ("real x", "y ~ bernoulli_logit(x);", "Beta(7, 3).transformed('logit')"),
        ("real<lower=0> x", "target += -log(x); y ~ poisson(x);", "Gamma(7, rate=10)"),
        (
            "real x",
            "exp(x) ~ gamma(2, 1); target += x; y ~ poisson_log(x);",
            "Gamma(9, rate=11).transformed('log')",
        ),
        (
            "real<lower=0, upper=1> x",
            "target += log_mix(0.5, beta_lpdf(x | 1, 2), beta_lpdf(x | 2, 1)); y ~ bernoulli(x);",
            "Mixture([0.333333, 0.666667], [Beta(8, 5), Beta(9, 4)])",
        ),
    ],
)
def test_stan_programs(declared, statements, expected):
    program = f"data {{ array[10] int y; }} parameters {{ {declared}; }} model {{ {statements} }}"
    assert repr(cj.from_stan(program, {"y": FLIPS}).fit(seed=1)["x"].exact) == expected
