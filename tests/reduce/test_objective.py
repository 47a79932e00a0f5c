import math

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import conjugo as cj
from conjugo import ir
from conjugo.distributions.base import FAMILIES
from conjugo.distributions.objective import FlatRange, PowerLaw
from conjugo.model.structure import total
from conjugo.reduce.objective import PriorFactor, split_pairs
from conjugo.reduce.plan import Reduction
from support.checks import assert_moments

Y = np.array([1.2, 0.4, 2.9, 2.1, 1.7])
COUNTS = np.array([3, 0, 1, 4, 2])
FLAGS = np.array([0, 1, 0, 1, 1])
X = np.array([-1.0, 0.5, 0.2, 2.0, 1.1])
GROUPS = np.array([0, 0, 1, 2, 2])
HALF = cj.Beta(0.5, 0.5)


def model(likelihood, y, shapes=((),), prior=None, **options):
    m = cj.Model()
    unknowns = [
        m.param(name, prior or cj.Jeffreys(), shape=shape) for name, shape in zip("abc", shapes, strict=False)
    ]
    m.observe("y", likelihood(*unknowns), y, **options)
    return m


def resolved(m):
    return m.plan(reduce=False).model


def priors(m):
    structure = resolved(m)
    assert not structure.factors
    return [parameter.distribution for parameter in structure.parameters.values()]


def log_prior(m, points):
    """At each of the points, relative to the first."""
    structure = resolved(m)
    density = total([*structure.parameters.values(), *structure.factors])
    values = [
        ir.evaluate([density], dict(zip("abc", map(np.asarray, point), strict=False)))[0] for point in points
    ]
    return np.array(values) - values[0]


@pytest.mark.parametrize(
    ("likelihood", "y", "shapes", "expected"),
    [
        (cj.Bernoulli, FLAGS, [()], [HALF]),
        (lambda q: cj.Binomial([5, 0, 9, 4, 7], 1 - q), COUNTS, [()], [HALF]),
        (lambda p: cj.Bernoulli(p[GROUPS]), FLAGS, [4], [HALF]),
        (lambda rate: cj.Poisson(rate * [1, 0, 2e6, 3, 4]), COUNTS, [()], [PowerLaw(-0.5)]),
        (lambda rate: cj.Poisson(rate[GROUPS]), COUNTS, [3], [PowerLaw(-0.5)]),
        (lambda rate: cj.Exponential(rate=rate), Y, [()], [PowerLaw(-1)]),
        (lambda scale: cj.Exponential(scale=scale), Y, [()], [PowerLaw(-1)]),
        (lambda mean: cj.Normal(mean, Y), Y, [()], [cj.Flat()]),
        (lambda t: cj.Normal(0, cj.exp(t)), Y, [()], [cj.Flat()]),
        (lambda tau: cj.Normal(0, precision=tau), Y, [()], [PowerLaw(-1)]),
        (cj.Normal, Y, [(), ()], [cj.Flat(), PowerLaw(-2)]),
        (lambda m, v: cj.Normal(m, var=v), Y, [(), ()], [cj.Flat(), PowerLaw(-1.5)]),
        (lambda m, t: cj.Normal(m, 1 / cj.sqrt(t)), Y, [(), ()], [cj.Flat(), PowerLaw(-0.5)]),
        (lambda m, s: cj.Normal(m[GROUPS], s), Y, [3, ()], [cj.Flat(), PowerLaw(-4)]),
        (lambda m, s: cj.StudentT(4, m[GROUPS], s[GROUPS]), Y, [3, 3], [cj.Flat(), PowerLaw(-2)]),
        (
            lambda a, b, s: cj.Normal(a + b * (X + 1e7), s),
            Y,
            [(), (), ()],
            [cj.Flat(), cj.Flat(), PowerLaw(-3)],
        ),
        (lambda k, s: cj.Weibull(k, scale=s), Y, [(), ()], [cj.HalfFlat(), PowerLaw(-1)]),
        (cj.Categorical, GROUPS, [3], [cj.Dirichlet([0.5] * 3)]),
        (lambda p: cj.Multinomial([3, 9], p), [[1, 2, 0], [3, 3, 3]], [(2, 3)], [cj.Dirichlet([0.5] * 3)]),
        (lambda p: cj.Categorical(p[FLAGS]), GROUPS, [(3, 3)], [cj.Dirichlet([0.5] * 3)]),
        (lambda m: cj.MultivariateNormal(m, [[2, 1], [1, 2]]), [[1, 2], [0, 1]], [2], [cj.Flat()]),
        (cj.Bernoulli, [np.nan], [()], [HALF]),
    ],
)
def test_standard_families_are_recognised(likelihood, y, shapes, expected):
    assert priors(model(likelihood, y, shapes)) == expected


def test_reference_priors_go_by_role():
    for spelling in ("sd", "var", "precision"):
        m = model(
            lambda m, s, key=spelling: cj.Normal(m, **{key: s}), Y, [(), ()], cj.Reference(), censored=FLAGS
        )
        assert priors(m) == [cj.Flat(), PowerLaw(-1)]
    assert priors(model(cj.Poisson, COUNTS, prior=cj.Reference())) == [PowerLaw(-0.5)]
    regression = model(lambda a, b, s: cj.Normal(a + b * X, s), Y, [(), (), ()], cj.Reference())
    assert priors(regression) == [cj.Flat(), cj.Flat(), PowerLaw(-1)]


def test_other_priors_only_scale_the_information():
    m = cj.Model()
    effects = m.param("effects", cj.Normal(0, m.param("tau", cj.HalfNormal(1))), shape=3)
    change = m.param("change", cj.DiscreteUniform(1, 4))
    early, late, mean = (m.param(name, cj.Jeffreys()) for name in ("early", "late", "mean"))
    m.observe("y", cj.Normal(mean + effects[GROUPS], m.param("sd", cj.HalfNormal(1))), Y)
    m.observe("counts", cj.Poisson(cj.where(np.arange(5) < change, early, late)), COUNTS)
    assert priors(m)[3:6] == [PowerLaw(-0.5), PowerLaw(-0.5), cj.Flat()]


@pytest.mark.parametrize(
    ("likelihood", "y", "forward"),
    [
        (cj.Bernoulli, FLAGS, cj.expit),
        (cj.Bernoulli, FLAGS, cj.ndtr),
        (cj.Bernoulli, FLAGS, lambda t: 1 - cj.exp(-3 * t)),
        (cj.Poisson, COUNTS, cj.exp),
        (lambda p: cj.NegativeBinomial(3, p), COUNTS, cj.expit),
        (lambda sd: cj.Normal(0, sd), Y, cj.sqrt),
        (lambda sd: cj.Normal(sd, sd), Y, cj.exp),
        (lambda sd: cj.Normal(0, cj.sqrt(sd**2 + Y)), Y, cj.exp),
    ],
)
def test_the_prior_is_the_same_on_every_scale(likelihood, y, forward):
    points, t = np.array([0.1, 0.4, 1.3, 2.5]), ir.variable("t", (4,))
    image, slope = ir.evaluate([forward(t), *ir.gradient(forward(t), [t])], {"t": points})
    direct = log_prior(model(lambda t: likelihood(forward(t)), y), points[:, None])
    carried = log_prior(model(likelihood, y), image[:, None]) + np.log(slope / slope[0])
    assert direct == pytest.approx(carried, abs=1e-9)


def numerical_information(likelihood, point):
    """The mean outer product of the score, by summation or by quadrature over quantiles."""
    law = likelihood(*point)
    if law.discrete:
        x = np.arange(law.quantile(1 - 1e-14) + 1)
        weights = law.pdf(x)
    else:
        odds = (np.arange(-6000, 6000) + 0.5) / 200
        x, weights = law.quantile(special.expit(odds)), stats.logistic.pdf(odds) / 200
    steps = 1e-6 * np.eye(len(point))
    scores = (
        np.array([likelihood(*point + h).logpdf(x) - likelihood(*point - h).logpdf(x) for h in steps]) / 2e-6
    )
    return (scores * weights) @ scores.T


CASES = {
    "Normal": (lambda a, b: cj.Normal(a * b, a + b), 2),
    "LogNormal": (lambda a: cj.LogNormal(a, a), 1),
    "Cauchy": (lambda a: cj.Cauchy(a**2, a), 1),
    "Laplace": (lambda a: cj.Laplace(a**2, a), 1),
    "Logistic": (lambda a: cj.Logistic(a**2, a), 1),
    "StudentT": (lambda a, b: cj.StudentT(3 * a, b**2, b), 2),
    "HalfNormal": (cj.HalfNormal, 1),
    "HalfCauchy": (cj.HalfCauchy, 1),
    "HalfStudentT": (lambda a, b: cj.HalfStudentT(a, a * b), 2),
    "Exponential": (lambda a: cj.Exponential(scale=a), 1),
    "Gamma": (lambda a, b: cj.Gamma(a, rate=a / b), 2),
    "InverseGamma": (lambda a, b: cj.InverseGamma(a, scale=b), 2),
    "ScaledInverseChi2": (lambda a, b: cj.ScaledInverseChi2(a, var=b), 2),
    "ChiSquared": (cj.ChiSquared, 1),
    "Geometric": (lambda a: cj.Geometric(a / (1 + a)), 1),
    "Weibull": (lambda a: cj.Weibull(a, scale=a**2), 1),
    "Pareto": (lambda a: cj.Pareto(0.5, a), 1),
    "Beta": (lambda a, b: cj.Beta(a + 1, b + 1), 2),
    "Bernoulli": (lambda a: cj.Bernoulli(probit=a), 1),
    "Binomial": (lambda a: cj.Binomial(7, logit=a), 1),
    "Poisson": (lambda a: cj.Poisson(a + 2), 1),
    "NegativeBinomial": (lambda a: cj.NegativeBinomial(mean=a, dispersion=2), 1),
    "Categorical": (lambda a, b: cj.Categorical(logit=cj.stack([0, a, b])), 2),
}


def test_every_scalar_family_has_a_case():
    informed = {name for name, family in FAMILIES.items() if family.information}
    assert informed - CASES.keys() == {"Multinomial", "MultivariateNormal"}


@pytest.mark.parametrize("family", CASES)
def test_against_numerical_information(family):
    """A second response of known information makes the constant factors count too."""
    likelihood, count = CASES[family]
    points = np.array([[0.7, 1.5], [1.9, 0.6], [1.2, 2.2]])[:, :count]
    m = model(likelihood, [0.6 if family == "Beta" else 1], [()] * count)
    m.observe("extra", cj.Normal(cj.stack(list(m.structure.quantities.values())), 2), np.zeros(count))
    logs = [
        np.linalg.slogdet(numerical_information(likelihood, at) + np.eye(count) / 4)[1] / 2 for at in points
    ]
    assert log_prior(m, points) == pytest.approx(np.array(logs) - logs[0], abs=1e-5)


def test_many_degrees_of_freedom_keep_their_digits():
    def information(df):
        with mpmath.workdps(60):
            df = mpmath.mpf(df)
            exact = (mpmath.psi(1, df / 2) - mpmath.psi(1, (df + 1) / 2)) / 4
            return float(exact - (df + 5) / (2 * df * (df + 1) * (df + 3)))

    points = np.array([5, 99, 101, 1e4, 1e8])
    expected = np.log([information(df) / information(5) for df in points]) / 2
    assert log_prior(model(cj.StudentT, Y), points[:, None]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e6])
def test_logistic_regression_gets_firths_prior(unit):
    design, weights = np.column_stack([np.ones(5), X * unit]), np.array([1, 2, 0.5, 3, 1])
    y, points = [0, 1, np.nan, 1, 0], np.random.default_rng(1).normal(size=(4, 2)) / [1, unit]
    counts, chances = weights * ~np.isnan(y), special.expit(points @ design.T)
    logs = np.array([np.linalg.slogdet(design.T * (counts * p * (1 - p)) @ design)[1] / 2 for p in chances])
    vector = model(lambda beta: cj.Bernoulli(logit=design @ beta), y, [2], weights=weights)
    scalars = model(lambda a, b: cj.Bernoulli(cj.expit(a + b * design[:, 1])), y, [(), ()], weights=weights)
    assert log_prior(vector, points[:, None]) == pytest.approx(logs - logs[0], abs=1e-9)
    assert log_prior(scalars, points) == pytest.approx(logs - logs[0], abs=1e-9)
    (factor,) = resolved(vector).factors
    assert isinstance(factor, PriorFactor)
    assert not factor.normalised


def test_two_parameters_in_each_of_many_groups():
    groups, generator = np.arange(3000) % 1000, np.random.default_rng(1)
    m = model(lambda a, b: cj.Gamma(a[groups], rate=b[groups]), np.ones(3000), [1000, 1000])
    points = generator.uniform(0.5, 3, (3, 2, 1000))
    logs = np.array([(np.log(a * special.polygamma(1, a) - 1) / 2 - np.log(b)).sum() for a, b in points])
    assert log_prior(m, points) == pytest.approx(logs - logs[0], abs=1e-8)


@pytest.mark.parametrize(
    ("likelihood", "prior", "flat"),
    [
        (lambda t: cj.Bernoulli(logit=t), None, cj.Flat()),
        (lambda t: cj.Bernoulli((1 + t) / 2), None, cj.Uniform(-1, 1)),
        (lambda t: cj.Bernoulli(cj.exp(t)), None, FlatRange(high=0)),
        (lambda t: cj.Poisson(t + 3), None, cj.HalfFlat()),
        (lambda t: cj.Bernoulli(0.25 + t / 2), cj.Jeffreys(low=0, high=1), cj.Uniform(0, 1)),
    ],
)
def test_the_range_follows_the_role(likelihood, prior, flat):
    structure = resolved(model(likelihood, FLAGS, prior=prior))
    assert structure.parameters["a"].distribution == flat
    assert len(structure.factors) == 1


def test_the_prior_stays_as_first_fitted():
    m = cj.Model()
    m.observe("y", cj.Bernoulli(logit=m.param("a", cj.Jeffreys()) * m.data("x", X)), FLAGS)
    assert set(ir.leaves([resolved(m).factors[0].pointwise])) == {"a"}


def test_sampling_a_logit_gives_the_beta_posterior():
    m = model(lambda t: cj.Bernoulli(logit=t), [0, 0, 0, 0])
    m.derive("p", cj.expit(m.structure.quantities["a"]))
    assert_moments(m.fit(seed=1)["p"], *np.array(stats.beta.stats(0.5, 4.5)) ** [1, 0.5])


def test_separated_data_have_a_posterior():
    """With one binary predictor the prior is Beta(1/2, 1/2) in each arm."""
    arm = np.repeat([0, 1], 6)
    m = model(lambda a, b: cj.Bernoulli(logit=a + b * arm), arm, [(), ()])
    gap, variance = special.digamma(6.5) - special.digamma(0.5), special.polygamma(1, [0.5, 6.5]).sum()
    assert_moments(m.fit(seed=1)["b"], 2 * gap, math.sqrt(2 * variance))


def test_recognised_priors_are_solved_exactly():
    fit = model(cj.Bernoulli, FLAGS).fit()
    assert fit["a"].exact == cj.Beta(3.5, 2.5)
    assert "Jeffreys prior: Beta(0.5, 0.5)" in repr(fit.plan)
    assert model(cj.Poisson, COUNTS).fit()["a"].exact == cj.Gamma(10.5, rate=5)


def test_newcomb(shared):
    y = pd.read_csv(shared / "data/newcomb.csv")["deviation"]
    fit = model(lambda m, v: cj.Normal(m, var=v), y, [(), ()], cj.Reference()).fit()
    assert fit["a"].interval(0.95) == pytest.approx((23.571, 28.854), abs=1e-3)
    assert fit["b"].interval(0.95) == pytest.approx((84.159, 168.263), abs=1e-3)


@pytest.mark.parametrize(
    ("m", "message"),
    [
        (model(lambda rate: cj.Exponential(rate=rate), Y, censored=FLAGS), "y is censored"),
        (model(lambda high: cj.Uniform(0, high), Y), "y's Uniform is not available"),
        (model(lambda r: cj.NegativeBinomial(r, 0.5), COUNTS), "dispersion is not available"),
        (model(lambda _: cj.Normal(0, 1), Y), "no response depends on it"),
        (model(lambda a, b: cj.Normal(a + b, 1), Y, [(), ()]), "singular"),
        (model(lambda a, b: cj.Poisson(a * b), COUNTS, [(), ()]), "singular"),
        (model(lambda a: cj.Categorical(logit=a), GROUPS, [3]), "singular"),
        (model(lambda a: cj.Poisson(a[GROUPS]), COUNTS, [4]), "element 3"),
        (model(lambda a: cj.Normal(a[0], a[1]), Y, [2]), "different ranges"),
        (model(lambda a: cj.Normal(np.ones((5, 300)) @ a, 1), Y, [300]), "the limit is 200"),
        (
            model(lambda a, b: cj.Bernoulli(logit=a + b * X), FLAGS, [(), ()], cj.Reference()),
            "changes with b",
        ),
        (model(cj.Poisson, COUNTS, prior=cj.Jeffreys(high=-1)), "No value of a"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(m, message):
    with pytest.raises(cj.ConjugoError, match=message):
        m.plan()


@pytest.mark.parametrize("centred", [True, False])
def test_a_hyperparameter_is_refused(centred):
    m = cj.Model()
    tau = m.param("tau", cj.Jeffreys())
    effects = m.param("effects", cj.Normal(0, tau if centred else 1), shape=5)
    m.observe("y", cj.Normal(effects if centred else tau * effects, 1), Y)
    with pytest.raises(cj.ConjugoError, match="hyperparameter of effects"):
        m.plan()


def pair_model(likelihood, shape=2, y=(1, 2, 3, 6)):
    return model(likelihood, y, [shape], cj.NormalInverseGamma(0, 2, 3, 2))


def test_a_normal_inverse_gamma_pair_is_exact():
    m = pair_model(lambda pair: cj.Normal(pair[0], var=pair[1]))
    m.derive("variance", m.structure.quantities["a"][1])
    fit = m.fit(seed=1)
    assert fit.plan.exact == ["a"]
    assert [term.value for term in fit["a"].exact.terms.values()] == pytest.approx([2, 6, 5, 15])
    assert fit["variance"].exact.mean() == pytest.approx(15 / 4)
    assert fit["a"].draws.shape == (4, 1000, 2)
    assert fit.plan.reduced.log_joint.value == pytest.approx(-13.2009630912)
    assert fit.plan.predictive(m.structure.observations[0].distribution).var() == pytest.approx(4.375)


@pytest.mark.parametrize(
    "parts",
    [
        lambda pairs: (pairs[GROUPS, 0], pairs[GROUPS, 1]),
        lambda pairs: (pairs[:, 0][GROUPS], pairs[..., -1][GROUPS]),
        lambda pairs: (pairs[GROUPS][:, 0], pairs[GROUPS][..., 1]),
        lambda pairs: tuple(pairs[GROUPS].T),
    ],
)
def test_splitting_a_pair_keeps_the_density(parts):
    structure = pair_model(lambda pairs: cj.Normal(parts(pairs)[0], var=parts(pairs)[1]), (3, 2), Y).structure
    split_pairs(work := Reduction(structure))
    pairs = np.random.default_rng(1).uniform(0.5, 2, (3, 2))
    values = {"a": pairs, "the mean in a": pairs[:, 0], "the variance in a": pairs[:, 1]}
    before, after = ir.evaluate([structure.log_joint, work.structure.log_joint], values)
    assert after == pytest.approx(before, abs=1e-9)
