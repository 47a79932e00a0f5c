"""Posteriors that defeat samplers. A fit must be right, or else report the finding that the test names.

Set CONJUGO_SEEDS for more seeds than the two that are run by default.
"""

import math
import os

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import conjugo as cj
from conjugo.results.findings import Kind
from support.checks import (
    BY_CHANCE,
    assert_chances,
    assert_healthy,
    assert_moments,
    assert_usually_ok,
    findings,
)

SEEDS = range(int(os.environ.get("CONJUGO_SEEDS", "2")))


def fits(model, seeds=SEEDS, **options):
    return [model.fit(seed=seed, **options) for seed in seeds]


def ok_fits(model, **options):
    found = fits(model, **options)
    assert_usually_ok(found)
    return found


LEVELS = np.array([0.02, 0.1, 0.5, 0.9, 0.98])


@pytest.mark.parametrize("size", [1, 9])
def test_the_funnel_as_parameters_is_right(size):
    m = cj.Model()
    v = m.param("v", cj.Normal(0, 3))
    m.param("x", cj.Normal(0, cj.exp(v / 2)), shape=size)
    for fit in ok_fits(m):
        assert_chances(fit["v"], 3 * special.ndtri(LEVELS), LEVELS)


def hidden_funnel(size, sd):
    m = cj.Model()
    v, x = m.param("v", cj.Normal(0, sd)), m.param("x", cj.Flat(), shape=size)
    m.add_logp("funnel", -0.5 * (x * x).sum() * cj.exp(-v) - size * v / 2)
    return m


@pytest.mark.parametrize(("size", "sd"), [(1, 3), (4, 1.5)])
def test_a_hidden_funnel_is_right(size, sd):
    for fit in ok_fits(hidden_funnel(size, sd)):
        assert_chances(fit["v"], sd * special.ndtri(LEVELS), LEVELS)


def test_a_deep_hidden_funnel_is_right_or_has_its_scale_named():
    """About half of the fits spend the repair's budget first, so all 14 do by chance once in 16,000."""
    m = hidden_funnel(9, 3)
    for seed in range(14):
        fit = m.fit(seed=seed)
        if fit.diagnostics.ok:
            break
        found = findings(fit)
        assert "v" in found.get(Kind.LOW_ESS, ()) + found.get(Kind.HIGH_RHAT, ())
    assert fit.diagnostics.ok
    assert_chances(fit["v"], 3 * special.ndtri(LEVELS), LEVELS)


@pytest.mark.parametrize("prior", [cj.Flat(), cj.Normal(0, 1000)], ids=["flat", "wide"])
@pytest.mark.parametrize("centres", [(-10, 10), (0, 30), (20, 60)], ids=str)
@pytest.mark.parametrize("weight", [0.5, 0.1])
@pytest.mark.parametrize("size", [1, 2, 5])
def test_separate_modes_have_their_masses(size, weight, centres, prior):
    m = cj.Model()
    x = m.param("x", prior, shape=size)
    first, second = (-0.5 * ((x - centre) ** 2).sum() for centre in centres)
    m.add_logp("modes", cj.logaddexp(first + math.log(weight), second + math.log1p(-weight)))
    for fit in ok_fits(m):  # the wide prior moves the weight by under 0.003
        assert_chances(fit["x"], [np.mean(centres)], [weight])


@pytest.mark.parametrize("prior", [cj.Normal(5000, 20), cj.Flat()], ids=["pointing", "flat"])
def test_close_modes_far_from_zero(prior):
    m = cj.Model()
    x = m.param("x", prior, shape=2)
    m.observe("y", cj.Normal((x - 5000) ** 2, 10), [400, 400])
    for fit in ok_fits(m):
        assert_chances(fit["x"], [5000], [0.5])
        assert abs((fit["x"].draws[..., 1] < 5000).mean() - 0.5) < 0.1


def test_more_modes_than_the_grid_follows():
    m = cj.Model()
    x = m.param("x", cj.Uniform(0, 40 * math.pi))
    m.observe("y", cj.Normal(cj.cos(x), 0.02), 0.0)
    for fit in ok_fits(m):
        assert_chances(fit["x"], [4 * math.pi, 20 * math.pi, 30 * math.pi], [0.1, 0.5, 0.75])


def test_an_unidentified_sum_is_right_under_proper_priors():
    counts = np.random.default_rng(0).poisson(5, 200)
    m = cj.Model()
    a, b = (m.param(name, cj.Normal(0, 100)) for name in "ab")
    m.observe("y", cj.Poisson(log_rate=a + b), counts)
    for fit in ok_fits(m):
        assert_moments(fit["a"], math.log(counts.mean()) / 2, 100 / math.sqrt(2))


def unidentified(m):
    a, b, c = (m.param(name, cj.Flat()) for name in "abc")
    m.observe("y", cj.Poisson(log_rate=a + b + c * np.arange(4)), [3, 5, 4, 8])


def unidentified_normal(m):
    a, b = (m.param(name, cj.Flat()) for name in "ab")
    m.observe("y", cj.Normal(a + b, m.param("sigma", cj.HalfNormal(1))), [0.3, 0.5, -0.4, 0.8])


def separated(m):
    a, b = (m.param(name, cj.Flat()) for name in "ab")
    m.observe("y", cj.Bernoulli(logit=a + b * np.array([-2, -1, -0.5, 0.5, 1, 2])), [0, 0, 0, 1, 1, 1])


def no_successes(m):
    m.observe("y", cj.Binomial(20, logit=m.param("a", cj.Flat())), 0)


def no_probit_successes(m):
    m.observe("y", cj.Binomial(20, probit=m.param("a", cj.Flat())), 0)


def unused(m, prior=None):
    m.param("idle", prior or cj.Flat())
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(0, 1)), 1), [0.3, 0.5])


def unused_scale(m):
    unused(m, cj.HalfFlat())


def log_uniform_group_scale(m):
    """The likelihood at tau = 0 is e^-40 of its peak, so no chain goes there, yet the mass is infinite."""
    tau = m.param("tau", cj.PowerLaw(-1))
    effect = m.param("effect", cj.Normal(m.param("mu", cj.Normal(0, 10)), tau), shape=8)
    m.observe("y", cj.Normal(effect, 1), [-5, -4, -2, 0, 1, 3, 4, 6])


def assert_improper(model, *variables):
    for fit in fits(model, max_depth=7):
        assert findings(fit).get(Kind.IMPROPER) == variables


@pytest.mark.parametrize(
    "build", [unidentified_normal, unused, unused_scale, log_uniform_group_scale, no_successes]
)
def test_a_posterior_that_algebra_shows_to_be_improper_is_refused(build):
    build(m := cj.Model())
    with pytest.raises(cj.ConjugoError, match="improper"):
        m.fit(seed=1)


@pytest.mark.parametrize(
    ("build", "variables"), [(unidentified, "ab"), (separated, "ab"), (no_probit_successes, "a")]
)
def test_any_other_improper_posterior_is_reported(build, variables):
    build(m := cj.Model())
    assert_improper(m, *variables)


@pytest.mark.parametrize("spelling", ["a and b", "mean and concentration"])
@pytest.mark.parametrize("data", ["missouri_cancer", "rat_tumours"])
def test_a_flat_prior_on_a_plus_b_is_improper(shared, data, spelling):
    events, trials = pd.read_csv(shared / "data" / f"{data}.csv").to_numpy().T[-2:]
    m = cj.Model()
    if spelling == "a and b":
        rate = cj.Beta(m.param("a", cj.HalfFlat()), m.param("b", cj.HalfFlat()))
    else:
        rate = cj.Beta(mean=m.param("mean", cj.Uniform(0, 1)), concentration=m.param("size", cj.HalfFlat()))
    m.observe("y", cj.Binomial(trials, m.param("rate", rate, shape=len(events))), events)
    assert_improper(m, *(["a", "b"] if spelling == "a and b" else ["size"]))


@pytest.mark.parametrize(("df", "size"), [(0.5, 1), (1, 1), (1, 2), (1, 5), (3, 2), (3, 5)])
def test_heavy_tails_are_right(df, size):
    """One long excursion into a tail can ruin the ESS, as in about one fit of 50 with no mean."""
    m = cj.Model()
    x = m.param("x", cj.Flat(), shape=size)
    m.add_logp("tails", -(df + 1) / 2 * cj.log1p(x * x / df).sum())
    found = fits(m)
    assert sum(fit.diagnostics.ok for fit in found) >= len(found) / 2
    for fit in found:
        assert findings(fit).keys() <= BY_CHANCE
        assert_chances(fit["x"], stats.t.ppf(LEVELS, df), LEVELS)


@pytest.mark.parametrize("reduce", [True, False])
@pytest.mark.parametrize("priors", ["flat", "scaled", "vague"])
@pytest.mark.parametrize("unit", [1e-8, 1e-4, 1e4, 1e8])
def test_any_units(unit, priors, reduce):
    """Under these priors the slope is a Student t around least squares, to well within the error."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=200)
    y = unit * (30 + 2 * x + generator.normal(size=200))
    location, scale = {
        "flat": (cj.Flat(), cj.HalfFlat()),
        "scaled": (cj.Normal(0, 1000 * unit), cj.HalfCauchy(10 * unit)),
        "vague": (cj.Cauchy(0, 1e12), cj.Gamma(1e-3, rate=1e-12)),
    }[priors]
    m = cj.Model()
    mean = m.param("a", location) + m.param("b", location) * x
    m.observe("y", cj.Normal(mean, m.param("sigma", scale)), y)
    line = stats.linregress(x, y)
    for fit in ok_fits(m, reduce=reduce):
        assert_chances(fit["b"], line.slope + line.stderr * stats.t.ppf(LEVELS, 197), LEVELS)


@pytest.mark.parametrize("seed", [35, 92, 94])
def test_correlated_slopes_lose_no_chain(shared, seed):
    model = cj.regress("reaction ~ days + (days | subject)", shared / "data" / "sleepstudy.csv")
    assert_healthy(model.fit(seed=seed, repair=False))


def test_an_uncentred_year_loses_no_chain():
    generator = np.random.default_rng(0)
    year, x = generator.integers(1990, 2020, 200), generator.normal(size=200)
    data = {"year": year, "x": x, "k": generator.poisson(np.exp(1 + 0.03 * (year - 2005) + 0.3 * x))}
    model = cj.regress("k ~ year * x", data, family="poisson")
    assert max(fit.diagnostics.max_rhat for fit in fits(model, range(12), repair=False)) < 1.05


Y = np.array([2.2, 3.1, 2.6, 4.0, 2.9, np.nan, 3.3])
SEEN = Y[~np.isnan(Y)]
PRIOR = stats.lognorm(1, scale=3)
# The response's law, its log likelihood in SciPy, and the range that the data leave.
WALLS = {
    "uniform": (lambda t: cj.Uniform(0, t), lambda t: stats.uniform(0, t), (4, 60)),
    "scaled": (lambda t: cj.Uniform(-t, 2 * t), lambda t: stats.uniform(-t, 3 * t), (2, 60)),
    "window": (lambda t: cj.Uniform(t - 1, t + 1), lambda t: stats.uniform(t - 1, 2), (3, 3.2)),
    "pareto": (lambda t: cj.Pareto(t, 3), lambda t: stats.pareto(3, scale=t), (0, 2.2)),
    "truncated": (
        lambda t: cj.Truncated(cj.Normal(3, 1), low=t),
        lambda t: stats.truncnorm(t - 3, np.inf, 3),
        (0, 2.2),
    ),
    "truncated positive": (
        lambda t: cj.Truncated(cj.Exponential(rate=1), low=t - 1),
        lambda t: stats.expon(max(t - 1, 0)),
        (0, 3.2),
    ),
}


@pytest.mark.parametrize("reduce", [True, False])
@pytest.mark.parametrize("name", WALLS)
def test_a_parameter_that_limits_the_data(name, reduce):
    law, reference, limits = WALLS[name]
    m = cj.Model()
    m.observe("y", law(m.param("t", cj.LogNormal(math.log(3), 1))), Y)
    points = np.linspace(*limits, 401)[1:] - 1e-9 if limits[1] < 60 else np.geomspace(*limits, 401) + 1e-9
    density = PRIOR.pdf(points) * [reference(t).pdf(SEEN).prod() for t in points]
    mass, first, second = (integrate.simpson(density * points**k, x=points) for k in range(3))
    fit = m.fit(seed=1, reduce=reduce)
    assert_healthy(fit)
    assert_moments(fit["t"], first / mass, math.sqrt(second / mass - (first / mass) ** 2), 3e-4, 3e-4)


@pytest.mark.parametrize(
    "term",
    [
        lambda gap: cj.Exponential(rate=2).log_probability(gap),
        lambda gap: cj.where(gap >= 0, -2 * gap, -np.inf).sum(),
        lambda gap: cj.where(gap < 0, -np.inf, -2 * gap),
    ],
)
def test_a_shift_written_as_a_term(term):
    """Under a flat prior, min(y) - shift is exponential with rate 2 n."""
    m = cj.Model()
    m.add_logp("y", term(SEEN - m.param("shift", cj.Flat())))
    fit = m.fit(seed=1, reduce=False)
    assert_healthy(fit)
    assert_moments(fit["shift"], 2.2 - 1 / 12, 1 / 12)


def test_a_prior_in_conflict_with_the_data_has_both_its_modes_found():
    m = cj.Model()
    m.observe("y", cj.Cauchy(m.param("x", cj.Cauchy(0, 0.01)), 0.01), 30.0)
    for fit in ok_fits(m):
        assert_chances(fit["x"], [15], [0.5])
    for fit in fits(m, reduce=False):
        assert findings(fit).get(Kind.UNVISITED_MODE) == ("x",)


def test_components_written_as_scalars_are_relabelled_or_seen_to_switch():
    y = np.random.default_rng(0).normal(np.repeat([-3, 3], [30, 90]))
    m = cj.Model()
    theta = m.param("theta", cj.Beta(1, 1))
    parts = [cj.Normal(m.param(name, cj.Normal(0, 5)), 1) for name in ("mu1", "mu2")]
    m.observe("y", cj.Mixture([theta, 1 - theta], parts), y)
    fit = m.fit(seed=1)
    assert_moments(fit["mu1"], y[:30].mean(), mean_error=0.01)
    assert_moments(fit["theta"], 31 / 122, mean_error=0.001)
    (finding,) = m.fit(seed=1, sampler="nuts").diagnostics.findings
    assert finding.kind is Kind.LABEL_SWITCHING and finding.variables == ("mu1", "mu2")


def test_each_group_has_its_own_limit_and_censored_rows_set_none():
    """Under a flat prior, theta / max(y) is Pareto with shape n - 1."""
    m = cj.Model()
    group = m.group("group", list("aaaaaabbbbbb"))
    theta = m.param("theta", cj.HalfFlat(), dims="group")
    m.observe("y", cj.Uniform(0, theta[group]), np.r_[SEEN, 100 * SEEN])
    least = m.param("least", cj.Uniform(0, 10))
    m.observe("z", cj.Pareto(least, 1), [5.0, 2.0], censored=[0, 1])
    fit = m.fit(seed=1, reduce=False)
    assert_healthy(fit)
    assert_chances(fit["theta"]["b"], 400 * (1 - LEVELS) ** -0.2, LEVELS)
    # The density is t * min(t / 2, 1) up to 5.
    assert_chances(fit["least"], [2, 4], np.array([4 / 3, 4 / 3 + 6]) / (4 / 3 + 10.5))


def test_an_exact_fit_with_evidence_zero_is_an_error():
    m = cj.Model()
    m.observe("y", cj.Binomial(5, m.param("p", cj.Beta(1, 1))), 2)
    m.add_logp("never", cj.log(m.data("weight", 0.0)))
    assert m.plan().exact == ["p"]
    with pytest.raises(cj.ConjugoError, match=r"probability zero.*never"):
        m.fit(seed=1)


def test_impossible_data_under_a_conjugate_prior_are_an_error():
    m = cj.Model()
    m.observe("y", cj.Poisson(m.param("rate", cj.Gamma(2, rate=1)) * np.array([1.0, 0.0])), [3, 2])
    with pytest.raises(cj.ConjugoError, match=r"y is -inf at row 1"):
        m.fit(seed=1)


def with_bystanders(m, count):
    """Unrelated unknowns that no rule removes, so that neither the grid nor the climbs apply."""
    z = m.param("z", cj.Normal(0, 1), shape=count)
    m.observe("passed", cj.Bernoulli(logit=z), np.zeros(count))
    return m


def test_a_far_mode_with_all_the_mass_is_found_in_many_dimensions():
    random, m = np.random.default_rng(1), cj.Model()
    y = np.r_[random.normal(0, 1, 40), random.normal(60, 1, 50)]
    m.observe("y", cj.StudentT(3, m.param("x", cj.Normal(0, 100)), 1), y)
    grid = np.linspace(-10, 70, 4001)
    weights = special.softmax(stats.norm(0, 100).logpdf(grid) + stats.t(3, grid[:, None]).logpdf(y).sum(1))
    mean = weights @ grid
    fit = with_bystanders(m, 120).fit(seed=1)
    assert_healthy(fit)
    assert_moments(fit["x"], mean, math.sqrt(weights @ (grid - mean) ** 2))
    assert findings(m.fit(seed=1, repair=False)).get(Kind.UNVISITED_MODE) == ("x",)


def test_a_lesser_mode_is_not_lost_in_many_dimensions():
    m = cj.Model()
    x = m.param("x", cj.Mixture([0.85, 0.15], [cj.Normal(0, 1), cj.Normal(40, 1)]))
    m.observe("y", cj.Logistic(x, 1e4), [20.0])
    for fit in ok_fits(with_bystanders(m, 120)):
        assert_chances(fit["x"], [20], [0.85])


def test_noise_that_explains_away_a_conflict_with_the_prior_is_not_missed():
    m, y = cj.Model(), np.random.default_rng(1).normal(1600, 10, 20)
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(0, 100)), m.param("s", cj.HalfCauchy(100))), y)
    grid = np.geomspace(1, 1e5, 2000)
    logs = stats.cauchy(0, 100).logpdf(grid) - 18 * np.log(grid) - 10 * y.var() / grid**2
    weights = special.softmax(logs + stats.norm(0, np.hypot(100, grid / 20**0.5)).logpdf(y.mean()))
    assert weights[grid > 100].sum() > 0.999
    for fit in ok_fits(with_bystanders(m, 3)):
        assert (fit["s"].draws > 100).mean() > 0.99


@pytest.mark.parametrize(("rates", "total"), [((5, 0.3), 5), ((0.1, 0.1), 1)])
def test_counts_frozen_by_their_known_sum_are_named(rates, total):
    """The kind depends on whether the chains freeze at one pair, at several, or at mirror images."""
    m = cj.Model()
    a, b = (m.param(name, cj.Poisson(rate)) for name, rate in zip("ab", rates, strict=True))
    m.observe("y", cj.Normal(a + b, 0.01), [total])
    for fit in fits(with_bystanders(m, 1), range(4)):
        assert ("a", "b") in map(findings(fit).get, (Kind.STUCK, Kind.SEPARATE_CHAINS, Kind.LABEL_SWITCHING))


def test_counts_that_the_data_determine_may_stand_still():
    m = cj.Model()
    a, b = m.param("a", cj.Poisson(3)), m.param("b", cj.Poisson(3))
    m.observe("y", cj.Normal(cj.stack([a + b, a - b]), 0.2), [7, 1])
    fit = with_bystanders(m, 1).fit(seed=1)
    assert_healthy(fit)
    assert (fit["a"].mean(), fit["b"].mean()) == (4, 3)


def test_an_added_term_can_make_a_proper_prior_improper():
    m = cj.Model()
    tau = m.param("tau", cj.HalfNormal(10))
    m.add_logp("reference", -cj.log(tau))
    m.observe("y", cj.Normal(m.param("a", cj.Normal(0, tau), shape=8), 1), np.linspace(-8, 8, 8))
    assert_improper(m, "tau")


def test_a_decay_that_levels_off_far_away_is_improper():
    m, x = cj.Model(), np.linspace(0.1, 10, 30)
    mean = m.param("height", cj.Normal(0, 10)) * cj.exp(-m.param("k", cj.Flat()) * x)
    y = np.random.default_rng(1).normal(5 * np.exp(-x / 2), 0.1)
    m.observe("y", cj.Normal(mean, m.param("s", cj.HalfNormal(1))), y)
    assert_improper(m, "k")


@pytest.mark.parametrize("bystanders", [0, 3])
def test_a_close_fit_far_from_the_prior_is_found(bystanders):
    m, y = cj.Model(), np.random.default_rng(1).normal(2200, 10, 60)
    m.observe("y", cj.Logistic(m.param("mu", cj.Normal(0, 100)), m.param("s", cj.HalfCauchy(100))), y)
    mu, s = np.r_[np.linspace(-500, 2180, 60), np.linspace(2185, 2215, 60)], np.geomspace(1, 1e4, 150)
    logs = stats.logistic(mu[:, None, None], s[:, None]).logpdf(y).sum(-1) + np.log(s / (1e4 + s**2))
    weights = special.softmax(logs + (np.log(np.gradient(mu)) - mu**2 / 2e4)[:, None]).sum(1)
    mean = weights @ mu
    for fit in ok_fits(with_bystanders(m, bystanders) if bystanders else m):
        assert_moments(fit["mu"], mean, math.sqrt(weights @ (mu - mean) ** 2))


def test_an_improper_posterior_is_seen_beside_a_sampled_count():
    m = cj.Model()
    m.observe(
        "y", cj.StudentT(m.param("df", cj.HalfFlat()), 0, 1), np.random.default_rng(1).standard_t(2, 300)
    )
    m.observe("root", cj.Normal(cj.sqrt(m.param("count", cj.Poisson(50))), 1), [7.0])
    assert_improper(m, "df")
