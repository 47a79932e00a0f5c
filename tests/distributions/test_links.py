"""Every family and link against mpmath, in value and slope, where probabilities round to 0 or 1."""

import mpmath as mp
import numpy as np
import pytest

import conjugo as cj
from conjugo import ir
from conjugo.codegen import Program
from conjugo.formula.families import FAMILIES
from conjugo.model.likelihood import log_likelihood
from conjugo.model.structure import total

PREDICTORS = [-700, -300, -40, -12, 0.3, 4, 12, 40, 300, 700]
TRIALS, SHAPE, CUTS = 5, 0.75, [-1.0, 0.5]
OWN = {"shape": SHAPE, "dispersion": SHAPE, "concentration": 6.0, "sigma": 1.5, "nu": 4.0, "zi": 0.25}


def fails(hazard):
    return -mp.expm1(-hazard) if hazard < 1e4 else mp.mpf(1)


# Each link's p and 1 - p. mpmath's exponents have no limit, so nothing underflows.
LINKS = {
    "logit": lambda eta: (1 / (1 + mp.exp(-eta)), 1 / (1 + mp.exp(eta))),
    "probit": lambda eta: (mp.ncdf(eta), mp.ncdf(-eta)),
    "cloglog": lambda eta: (fails(mp.exp(eta)), mp.exp(-mp.exp(eta))),
}


def binomial(p, q, n=TRIALS):
    return [mp.binomial(n, k) * p**k * q ** (n - k) for k in range(n + 1)]


def beta_binomial(p, q):
    def rising(a, k):
        return mp.fprod(a + j for j in range(k))

    ways = (mp.binomial(TRIALS, k) * rising(6 * p, k) * rising(6 * q, TRIALS - k) for k in range(TRIALS + 1))
    return [way / rising(6, TRIALS) for way in ways]


def ordinal(link, eta):
    (first, after_first), (second, last) = (LINKS[link](cut - eta) for cut in CUTS)
    return [first, second - first if eta > 0 else after_first - last, last]


def listed(masses, y):
    """The chance of at most y, of y, and of at least y."""
    return mp.fsum(masses[: y + 1]), masses[y], mp.fsum(masses[y:])


def poisson(eta, y):
    rate = mp.exp(eta)
    masses = [mp.exp(k * eta - rate) / mp.factorial(k) for k in range(y + 40)]
    return (*listed(masses, y)[:2], mp.fsum(masses[y:]) if rate < 2 else 1 - mp.fsum(masses[:y]))


def negative_binomial(eta, y):
    p, q = LINKS["logit"](mp.log(SHAPE) - eta)
    masses = [mp.rf(SHAPE, k) / mp.factorial(k) * p**SHAPE * q**k for k in range(y + 10)]
    return (*listed(masses, y)[:2], mp.fsum(masses[y:]) if q < 1e-4 else 1 - mp.fsum(masses[:y]))


def inflated(chances, y):
    below, at, above = (0.75 * chance for chance in chances)
    return below + 0.25, at + 0.25 * (y == 0), above + 0.25 * (y == 0)


def gamma(eta, y, shape=SHAPE):
    z = shape * y * mp.exp(-eta)
    below = mp.gammainc(shape, 0, z, regularized=True) if z < 1e4 else mp.mpf(1)
    above = mp.gammainc(shape, z, regularized=True) if z > 1 else 1 - below
    return below, z**shape * mp.exp(-z) / (y * mp.gamma(shape)), above


def weibull(eta, y):
    hazard = (y * mp.exp(-eta)) ** SHAPE
    return fails(hazard), SHAPE * hazard / y * mp.exp(-hazard), mp.exp(-hazard)


def lognormal(eta, y):
    z = (mp.log(y) - eta) / 1.5
    return mp.ncdf(z), mp.npdf(z) / (1.5 * y), mp.ncdf(-z)


def beta(p, q, y):
    a, b, y = 6 * p, 6 * q, mp.mpf(y)
    scale = y**a * (1 - y) ** b * mp.gamma(6) / (mp.gamma(a) * mp.gamma(b))

    def tail(shape, x):
        return scale / shape * mp.fsum(mp.rf(6, k) / mp.rf(shape + 1, k) * x**k for k in range(250))

    return tail(a, y), scale / (y * (1 - y)), tail(b, 1 - y)


def chances(name, link, eta, y):
    if name.startswith("zero_inflated_"):
        return inflated(chances(name.removeprefix("zero_inflated_"), link, eta, y), y)
    if link == "log" and name not in ("bernoulli", "binomial"):
        laws = {"exponential": lambda eta, y: gamma(eta, y, 1)}
        laws |= {law.__name__: law for law in (poisson, negative_binomial, gamma, weibull, lognormal)}
        return laws[name](eta, y)
    p, q = (mp.exp(eta), -mp.expm1(eta)) if link == "log" else LINKS[link](eta)
    if name == "beta":
        return beta(p, q, y)
    if name == "ordinal":
        return listed(ordinal(link, eta), y)
    laws = {"bernoulli": lambda p, q: [q, p], "binomial": binomial, "beta_binomial": beta_binomial}
    return listed(laws[name](p, q), y)


def assert_exact(law, values, wanted, sides=(-1, 0, 1), predictors=PREDICTORS):
    """`wanted(eta, y)` gives the likelihood of a left-censored, a seen and a right-censored y."""
    grid = np.array([(eta, y, side) for eta in predictors for y in values for side in sides], dtype=float)
    eta = ir.variable("eta", (len(grid),))
    logs = log_likelihood(law(eta), ir.constant(grid[:, 1]), ir.constant(grid[:, 2]))
    outputs = [logs, *ir.gradient(logs, [eta])]
    expected, step = [], mp.mpf(10) ** -15
    with mp.workdps(45):
        for at in predictors:
            for y in values:
                low, high = (wanted(at + move, y) for move in (-step, step))
                ends = [(mp.log(low[side + 1]), mp.log(high[side + 1])) for side in sides]
                expected += [(float((a + b) / 2), float((b - a) / (2 * step))) for a, b in ends]
    compiled = Program([eta], ir.constant(0), outputs).instance()(grid[:, 0])[1].reshape(2, -1)
    for found in (ir.evaluate(outputs, {"eta": grid[:, 0]}), compiled):
        for part, exact, tolerance in zip(found, np.transpose(expected), (1e-11, 1e-7), strict=True):
            wrong = ~np.isclose(part, exact, rtol=tolerance, atol=tolerance)
            assert not wrong.any(), np.column_stack([grid, part, exact])[wrong]


VALUES = {"bernoulli": [0, 1], "beta": [0.4], "ordinal": [0, 1, 2]}
VALUES |= {name: [0, 2, TRIALS] for name in ("binomial", "beta_binomial", "zero_inflated_binomial")}
VALUES |= {
    prefix + name: [0, 3] for name in ("poisson", "negative_binomial") for prefix in ("", "zero_inflated_")
}
VALUES |= {name: [1.5] for name in ("gamma", "exponential", "weibull", "lognormal")}


@pytest.mark.parametrize(("name", "link"), [(name, link) for name in VALUES for link in FAMILIES[name].links])
def test_every_family_and_link(name, link):
    family = FAMILIES[name]
    own = {parameter: ir.constant(OWN[parameter]) for parameter in family.parameters}
    own |= {"trials": ir.constant(TRIALS)} if family.has_trials else {}
    own |= {"cutpoints": ir.constant(CUTS)} if family.baseline else {}
    assert_exact(
        lambda eta: family.distribution(eta, link, **own),
        VALUES[name],
        lambda eta, y: chances(name, link, eta, y),
        predictors=[one for one in PREDICTORS if one < 0 or not (link == "log" and "logit" in family.links)],
    )


def logistic(eta):
    return LINKS["logit"](eta)


def both(first, second):
    return first[0] * second[0], first[1] + first[0] * second[1]


BY_HAND = {
    "cloglog": (lambda eta: 1 - cj.exp(-cj.exp(eta)), LINKS["cloglog"]),
    "expm1": (lambda eta: -np.expm1(-np.exp(eta)), LINKS["cloglog"]),
    "exposure": (lambda eta: 1 - cj.exp(-3 * cj.exp(eta)), lambda eta: LINKS["cloglog"](eta + mp.log(3))),
    "loglog": (lambda eta: cj.exp(-cj.exp(-eta)), lambda eta: LINKS["cloglog"](-eta)[::-1]),
    "probit": (ir.ndtr, LINKS["probit"]),
    "upper probit": (lambda eta: 1 - ir.ndtr(eta), lambda eta: LINKS["probit"](-eta)),
    "reciprocal": (lambda eta: 1 / (1 + cj.exp(-eta)), logistic),
    "odds": (lambda eta: cj.exp(eta) / (1 + cj.exp(eta)), logistic),
    "two stages": (
        lambda eta: ir.expit(eta) * ir.ndtr(eta),
        lambda eta: both(logistic(eta), LINKS["probit"](eta)),
    ),
    "twice": (lambda eta: ir.expit(eta) ** 2, lambda eta: both(logistic(eta), logistic(eta))),
    "pooled test": (
        lambda eta: 1 - (1 - ir.expit(eta)) ** 7,
        lambda eta: (fails(7 * mp.log1p(mp.exp(eta))), logistic(eta)[1] ** 7),
    ),
    "guessing": (
        lambda eta: 0.25 + 0.75 * ir.ndtr(eta),
        lambda eta: (0.25 + 0.75 * mp.ncdf(eta), 0.75 * mp.ncdf(-eta)),
    ),
    "mixed": (
        lambda eta: 0.25 * ir.expit(eta) + 0.75 * ir.expit(2 * eta),
        lambda eta: [0.25 * a + 0.75 * b for a, b in zip(logistic(eta), logistic(2 * eta), strict=True)],
    ),
    "by case": (
        lambda eta: cj.where(eta > 0, ir.ndtr(eta), ir.expit(eta)),
        lambda eta: LINKS["probit" if eta > 0 else "logit"](eta),
    ),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_probabilities_written_by_hand(name):
    written, exact = BY_HAND[name]
    assert_exact(lambda eta: cj.Bernoulli(written(eta)), [0, 1], lambda eta, y: [0, exact(eta)[1 - y]], [0])
    assert_exact(
        lambda eta: cj.Binomial(TRIALS, written(eta)), [2], lambda eta, y: listed(binomial(*exact(eta)), y)
    )


@pytest.mark.parametrize(("link", "cdf"), [("logit", ir.expit), ("probit", ir.ndtr)])
def test_ordered_categories_written_by_hand(link, cdf):
    def law(eta):
        first, second = (cdf(cut - eta) for cut in CUTS)
        return cj.Categorical(cj.stack([first, second - first, 1 - second], axis=-1))

    assert_exact(law, [0, 1, 2], lambda eta, y: listed(ordinal(link, eta), y), [0])


def test_a_long_recursion_of_probabilities_is_built_in_linear_time():
    stay = ir.expit(ir.variable("eta", (2,)))
    on, off = stay, 1 - stay
    for _ in range(200):
        on, off = on * stay + off * (1 - stay), on * (1 - stay) + off * stay
    found = ir.evaluate([cj.Bernoulli(on).log_density([0, 1])], {"eta": np.array([0.3, 1.0])})[0]
    np.testing.assert_allclose(found, np.log(0.5))


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("level", [-700, -40, 40, 300])
def test_merged_and_pointwise_likelihoods(link, level):
    y, x = np.arange(400) % 3 == 0, np.arange(400) % 2
    model = cj.regress("y ~ x", {"y": y * 1, "x": x}, link)
    plan, point = model.plan(), {"Intercept": level, "x": 0.5}
    assert sum(term.value.size for term in plan.compact.observations) == 2
    with mp.workdps(350):
        exact = {
            (a, b): float(mp.log(LINKS[link](mp.mpf(level + b / 2))[1 - a])) for a, b in np.ndindex(2, 2)
        }
    expected = np.array([exact[pair] for pair in zip(y.tolist(), x.tolist(), strict=True)])
    merged = total([*plan.compact.observations, *plan.compact.factors])
    pointwise, merged = ir.evaluate([model.structure.observations[0].pointwise, merged], point)
    np.testing.assert_allclose(pointwise, expected, rtol=1e-11, atol=1e-300)
    assert merged == pytest.approx(expected.sum(), rel=1e-11)


def test_a_row_whose_hazard_is_large_leaves_the_estimate_exact():
    data = {"y": [2000, 0], "n": [3000, 1], "t": [1, 100]}
    found = cj.regress("y/n ~ 1 + offset(log(t))", data, "binomial(cloglog)").mle()
    assert found.ok
    assert found["Intercept"] == pytest.approx(np.log(np.log1p(2000 / 1100)), abs=1e-7)
