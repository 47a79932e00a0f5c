"""One battery for every family. Each random check has a false-alarm rate of 1e-6 or less."""

import copy
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate

from conjugo import distributions as cj
from conjugo import ir
from conjugo.distributions.base import FAMILIES
from conjugo.distributions.structured import Structured
from conjugo.errors import ConjugoError
from tests.distributions.cases import JOINT, SCALARS


def each(cases):
    return pytest.mark.parametrize(("law", "reference"), cases, ids=[repr(case.law)[:60] for case in cases])


def reference_density(reference, x):
    return (reference.logpmf if hasattr(reference, "logpmf") else reference.logpdf)(x)


def points(law, tail=1e-3):
    if law.event_ndim:
        return law.sample(4, seed=0).astype(float)
    return np.unique(law.quantile([tail, 0.02, 0.3, 0.55, 0.8, 1 - tail]))


def symbolic(law):
    """The law with a variable for each argument, counts and their limits aside, and the values."""
    fixed, values = set(), {}
    for part in (law, *law._nested):
        if part.discrete:
            fixed |= {
                value
                for name, value in part.arguments.items()
                if name in ("n", "low", "high", "value", "minimum")
            }

    def unknown(expr, _):
        if expr in fixed:
            return expr
        values[name := f"argument{len(values)}"] = expr.value
        return ir.variable(name, expr.shape)

    return law.map(unknown), values


def test_every_family_has_a_case():
    covered = {case.law.family for case in SCALARS + JOINT}
    structured = {name for name, family in FAMILIES.items() if issubclass(family, Structured)}  # tested apart
    assert covered >= {name for name in FAMILIES if hasattr(cj, name)} - {"Flat", "HalfFlat"} - structured


@each(SCALARS)
def test_density_far_into_the_tails(law, reference):
    x = points(law, 1e-12)
    if not law.discrete:
        x = np.append(
            x, [end for end in (-1e3, 1e-30, 1e3, 1e6) if law.support.contains(ir.constant(end)).value]
        )
    with np.errstate(all="ignore"):
        expected = reference_density(reference, x)
    x, expected = x[np.isfinite(expected)], expected[np.isfinite(expected)]
    assert x.size
    assert_allclose(law.logpdf(x), expected, rtol=1e-10, atol=1e-11)
    unknown, values = symbolic(law)
    point = ir.variable("x", x.shape)
    for result in ir.evaluate(
        [unknown.log_density(point), unknown.log_probability(point)], values | {"x": x}
    ):
        assert_allclose(result, expected, rtol=1e-10, atol=1e-11)


@each(JOINT)
def test_joint_density(law, reference):
    x = points(law)
    expected = [reference_density(reference, value) for value in x]
    assert_allclose(law.logpdf(x), expected, rtol=1e-11)
    assert law.logpdf(x[0]) == pytest.approx(expected[0], rel=1e-11)
    unknown, values = symbolic(law)
    assert_allclose(ir.evaluate([unknown.log_probability(x)], values)[0], expected, rtol=1e-11)


@each(SCALARS)
def test_tails(law, reference):
    x = points(law, 1e-6)
    assert_allclose(law.cdf(x), reference.cdf(x), rtol=1e-8)
    assert_allclose(law.survival(x), reference.sf(x), rtol=1e-8)
    assert_allclose(np.exp(law.log_cdf(x).value), reference.cdf(x), rtol=1e-8)
    assert_allclose(np.exp(law.log_survival(x).value), reference.sf(x), rtol=1e-8)
    assert_array_equal(law.cdf([-np.inf, np.nan, np.inf]), [0, np.nan, 1])
    assert_array_equal(law.survival([-np.inf, np.inf]), [1, 0])


def assert_gradients(output, values):
    """The derivative along a random direction in each variable, against central differences."""
    generator = np.random.default_rng(0)
    inputs = [expr for expr in ir.leaves([output]).values() if expr.variables]
    for expr, slope in zip(inputs, ir.evaluate(ir.gradient(output, inputs), values), strict=True):
        name = expr.attr.name
        direction = generator.uniform(0.5, 1, expr.shape) * np.clip(np.abs(values[name]), 1e-2, 1)
        above, below = (
            ir.evaluate([output], values | {name: values[name] + step * direction})[0].sum()
            for step in (1e-6, -1e-6)
        )
        assert np.sum(slope * direction) == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=1e-5), name


@each(SCALARS + JOINT)
def test_gradients(law, reference):
    unknown, values = symbolic(law)
    x = points(law, 0.01)
    point = ir.constant(x) if law.discrete else ir.variable("x", x.shape)
    assert_gradients(unknown.log_density(point), values | {"x": x})
    if not law.event_ndim:
        x = x[law.survival(x) > 0]
        point = ir.constant(x) if law.discrete else ir.variable("x", x.shape)
        assert_gradients(unknown.log_cdf(point), values | {"x": x})
        assert_gradients(unknown.log_survival(point), values | {"x": x})


@each(SCALARS)
def test_quantiles(law, reference):
    q = np.array([1e-6, 0.01, 0.3, 0.5, 0.77, 1 - 1e-6])
    x = law.quantile(q)
    if law.discrete:
        assert (law.cdf(x) >= q * (1 - 1e-12)).all()
        assert (law.cdf(x - 1) < q).all()
        assert_array_equal(law.quantile(law.cdf(x[:-1])), x[:-1])
    else:
        assert_allclose(law.cdf(x), q, rtol=1e-6)
        assert_allclose(law.survival(x), 1 - q, rtol=1e-6)
        assert_allclose(x, law._search(np.log(q), np.log1p(-q)), rtol=1e-9, atol=1e-13)
    known = law.support.bounds()
    assert law.interval(1) == (known.low, known.high)
    assert law.interval(0.9) == pytest.approx((law.quantile(0.05), law.quantile(0.95)), rel=1e-12)


@each(SCALARS)
def test_draws_follow_the_cdf(law, reference):
    draws = law.sample(40_000, seed=1)
    assert draws.dtype == (np.int64 if law.discrete else np.float64)
    assert np.isfinite(law.logpdf(draws[:500])).all()
    x = law.quantile(np.linspace(0.02, 0.98, 25))
    allowed = math.sqrt(math.log(2 / 1e-6) / (2 * len(draws)))  # Dvoretzky, Kiefer and Wolfowitz
    assert_allclose((draws[:, None] <= x).mean(0), reference.cdf(x), atol=allowed)


@each(JOINT)
def test_joint_draws(law, reference):
    draws = law.sample(40_000, seed=1)
    assert draws.shape == (40_000, *law.event_shape)
    assert law.support.contains(ir.constant(draws[:200])).value.all()
    for values, expected in ((draws, law.mean()), ((draws - law.mean()) ** 2, law.var())):
        assert (np.abs(values.mean(0) - expected) <= 5.5 * values.std(0) / 200).all()
    if (marginals := law.marginals()) is not None:
        assert marginals.batch_shape == law.event_shape
        for x in law.interval(0.6):
            assert_allclose((draws <= x).mean(0), marginals.cdf(x), atol=5.5 * 0.5 / 200)


@each([case for case in JOINT if not case.law.discrete])
def test_joint_draws_have_a_zero_mean_score(law, reference):
    """Stein's identity ties the draws to the density, dependence included: E[u_i d_j log p] = -[i = j]."""
    draws = law.sample(20_000, seed=2)
    free = ir.variable("u", law.support.free_shape(draws.shape))
    value, jacobian = law.support.constrain(free, draws.shape)
    u = law.support.unconstrain(ir.constant(draws)).value
    (score,) = ir.evaluate(ir.gradient(law.log_density(value).sum() + jacobian, [free]), {"u": u})
    products = (u - u.mean(0))[:, :, None] * score[:, None, :]
    assert (np.abs(products.mean(0) + np.eye(u.shape[1])) < 5.8 * products.std(0) / math.sqrt(len(u))).all()


@each([case for case in SCALARS if "Cauchy" not in case.law.family])
def test_moments(law, reference):
    if law.discrete:
        x = np.arange(-5.0, 3000)
        masses = law.pdf(x)
        found = [np.sum(masses * (x - law.median()) ** power) for power in range(3)]
    else:
        cuts, middle = law.quantile([0, 0.1, 0.5, 0.9, 1]), law.median()
        if law.family == "Mixture":
            cuts = np.sort([*cuts, 0])
        cuts = np.unique([*cuts, *law.parameters.get("starts", ())])
        found = [
            integrate.tanhsinh(
                lambda x, k: law.pdf(x) * (x - middle) ** k, cuts[:-1], cuts[1:], args=(power,), rtol=1e-10
            ).integral.sum()
            for power in range(3)
        ]
    assert found[0] == pytest.approx(1, rel=1e-9)
    assert law.mean() == pytest.approx(law.median() + found[1], rel=1e-8, abs=1e-9)
    assert law.var() == pytest.approx(found[2] - found[1] ** 2, rel=1e-8)
    assert law.sd() == pytest.approx(math.sqrt(law.var()))


@each(SCALARS)
def test_mode_and_highest_density_region(law, reference):
    x = np.arange(-5.0, 400) if law.discrete else law.quantile(np.linspace(0.002, 0.998, 60))
    heights = law.logpdf(x)
    assert law.logpdf(law.mode()) >= heights.max() - 1e-9
    lows, highs = np.array(law.hpd(0.8)).T
    inside = ((x[:, None] >= lows) & (x[:, None] <= highs)).any(1)
    assert heights[inside].min() >= heights[~inside].max(initial=-np.inf) - 1e-9
    if law.discrete:
        masses = np.exp(heights[inside])
        assert masses.sum() - masses.min() < 0.8 <= masses.sum() + 1e-12
    else:
        assert np.sum(reference.cdf(highs) - reference.cdf(lows)) == pytest.approx(0.8, abs=1e-9)
        inner = [end for end in (*lows, *highs) if end not in law.interval(1)]
        assert np.ptp(law.logpdf(inner)) < 1e-8


@each(SCALARS)
def test_outside_the_support(law, reference):
    known = law.support.bounds()
    x = np.array([known.low - 0.5, known.high + 1, -np.inf, np.inf, *[law.median() + 0.5] * law.discrete])
    assert (law.logpdf(x) == -np.inf).all()
    assert (law.log_probability(x).value == -np.inf).all()
    assert math.isnan(law.logpdf(math.nan))
    assert not np.isnan(law.logpdf([known.low, known.high])).any()


@each(SCALARS + JOINT)
def test_values(law, reference):
    twin = law.map(lambda expr, _: ir.constant(expr.value.copy()))
    assert twin == law == copy.deepcopy(law)
    assert hash(twin) == hash(law)
    assert sum(law == other for other, _ in SCALARS + JOINT) == 1
    if "<lambda>" not in repr(law):
        assert pickle.loads(pickle.dumps(law)) == law
    with pytest.raises(AttributeError):
        law.arguments = {}
    with pytest.raises(ConjugoError, match="depends on theta"):
        law.map(lambda expr, _: ir.variable("theta", expr.shape)).mean()
    if not law.event_ndim:
        results = law.mean(), law.sd(), law.median(), law.logpdf(1), law.cdf(1), *law.interval(0.5)
        assert {type(result) for result in results} == {float}


@each(SCALARS + JOINT)
def test_batches_match_their_members(law, reference):
    """Three draws of slightly different parameters, stretched over two rows."""
    unknown, values = symbolic(law)
    simplex = [name for name, value in values.items() if value.ndim == 1 and value.sum() == 1]
    draws = {
        name: np.stack([value * (1 if name in simplex else factor) for factor in (1, 1.01, 1.02)])
        for name, value in values.items()
    }
    batch = unknown.at_draws(draws, 3, (2, *law.event_shape))
    member = unknown.map(lambda expr, _: ir.substitute([expr], {name: v[2] for name, v in draws.items()})[0])
    assert batch.batch_shape == (3, 2)
    assert batch[2, 1] == member
    x = member.sample(seed=0)
    summaries = [lambda d: d.logpdf(x), lambda d: d.mean(), lambda d: d.sd()]
    if law.marginals() is not None:
        summaries.append(lambda d: d.quantile(0.3))
    for summary in summaries:
        assert summary(batch).shape == (3, 2, *np.shape(summary(member)))
        assert_allclose(summary(batch)[2, 1], summary(member), rtol=1e-9, atol=1e-12)
    sample = batch.sample(5, seed=0)
    assert sample.shape == (5, 3, 2, *law.event_shape)
    assert np.isfinite(batch.logpdf(sample)).all()


@each(SCALARS + JOINT)
def test_declared_traits_hold(law, reference):
    draws = law.sample(50, seed=0)
    assert law.has_trials == (law.discrete and not law.event_ndim and "n" in law.terms)
    if law.has_total:
        assert_allclose(draws.sum(-1), draws[0].sum())
    if law.flat:
        assert np.ptp(law.logpdf(draws)) == 0
    if law.categorical:
        assert law.discrete and law.support.bounds().low == 0
    if law.heavy_tailed:  # a power tail loses the same with each factor of 10
        near, middle, far = (law.logpdf(draws[0] + 10.0**power) for power in (8, 9, 10))
        assert_allclose(near - middle, middle - far, rtol=1e-4)
