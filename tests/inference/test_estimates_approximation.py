"""The error of an approximate marginal likelihood is measured, and is then reduced or reported."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import conjugo as cj

GRID = np.linspace(-8, 8, 161)
WEIGHTS = stats.norm.pdf(GRID) * 0.1


def binary_groups(seed, groups, size, intercept, sd):
    random = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(groups), size), np.tile(np.linspace(0, 1, size), groups)
    chance = special.expit(intercept + x + random.normal(0, sd, groups)[g])
    return {"y": (random.random(len(g)) < chance) * 1, "x": x, "g": g}


def steps_to_maximum(log_likelihood, values, ses):
    """From an estimate to an exact function's maximum in standard errors, and the ratios of those errors."""
    values, ses, units = np.array(values), np.array(ses), np.eye(len(values)) * 0.05

    def loss(step):
        return -log_likelihood(*(values + step * ses))

    best = optimize.minimize(loss, np.zeros(len(values)), tol=1e-4)
    hessian = [
        [sum(s * t * loss(best.x + s * a + t * b) for s in (-1, 1) for t in (-1, 1)) / 0.01 for b in units]
        for a in units
    ]
    return best.x, np.sqrt(np.diag(np.linalg.inv(hessian))), -best.fun


def assert_at_maximum(est, names, log_likelihood, shift, ratio, height):
    values, ses = [est[name] for name in names], [est.se[name] for name in names]
    steps, ratios, best = steps_to_maximum(log_likelihood, values, ses)
    assert est.ok, est.problems
    assert steps == pytest.approx(0, abs=shift) and ratios == pytest.approx(1, abs=ratio)
    assert est.objective == pytest.approx(best, abs=height)


@pytest.mark.parametrize("seed, size, intercept, sd", [(1, 2, -4, 2.5), (2, 3, 0, 1.5), (3, 4, -2, 6)])
def test_small_binary_groups_match_a_dense_grid(seed, size, intercept, sd):
    data = binary_groups(seed, 300, size, intercept, sd)
    m = cj.regress("y ~ x + (1 | g)", data, "bernoulli")
    signs, counts = np.unique(2 * data["y"].reshape(-1, size) - 1, axis=0, return_counts=True)

    def log_likelihood(a, b, sd):
        predictor = a + b * data["x"][:size, None] + sd * GRID
        return counts @ np.log(special.expit(signs[..., None] * predictor).prod(1) @ WEIGHTS)

    est, rough = m.empirical_bayes(), m.empirical_bayes(method="laplace")
    assert_at_maximum(est, ["Intercept", "x", "sd(Intercept|g)"], log_likelihood, 0.01, 0.01, 0.02)
    assert (est.marginal, rough.marginal, rough.ok) == ("quadrature", "laplace", False)
    assert not m.empirical_bayes(method="quadrature", nodes=2).ok


def test_large_groups_keep_the_laplace_approximation():
    m = cj.regress("y ~ x + (1 | g)", binary_groups(4, 12, 400, 0, 1), "bernoulli")
    est, named = m.empirical_bayes(), m.empirical_bayes(method="laplace")
    assert est.ok and named.ok and est.marginal == "laplace" and est.objective == named.objective


def test_nested_binary_pairs_match_a_dense_grid():
    """Sampling leaves a noise of at most 0.05 standard errors, so the bounds are four times that."""
    random = np.random.default_rng(5)
    g, h = np.repeat(np.arange(400), 2), np.repeat(np.arange(40), 20)
    y = random.random(800) < special.expit(random.normal(0, 1.5, 400)[g] + random.normal(0, 1, 40)[h] - 0.5)
    m = cj.regress("y ~ 1 + (1 | g) + (1 | h)", {"y": y * 1, "g": g, "h": h}, "bernoulli")
    counts = (y.reshape(40, 10, 2).sum(2)[..., None] == np.arange(3)).sum(1)

    def log_likelihood(a, inner, outer):
        p = special.expit(a + outer * GRID[:, None] + inner * GRID)
        pairs = np.stack([(1 - p) ** 2, p * (1 - p), p**2]) @ WEIGHTS
        return np.log(np.exp(counts @ np.log(pairs)) @ WEIGHTS).sum()

    est, names = m.empirical_bayes(), ["Intercept", "sd(Intercept|g)", "sd(Intercept|h)"]
    assert_at_maximum(est, names, log_likelihood, 0.2, 0.1, 0.6)
    assert est.marginal == "corrected laplace" and not m.empirical_bayes(method="laplace").ok


def test_an_error_that_cannot_be_corrected_is_reported():
    data = binary_groups(1, 300, 2, -4, 2.5)
    data["h"] = np.random.default_rng(0).integers(20, size=600)
    m = cj.regress("y ~ x + (1 | g) + (1 | h)", data, "bernoulli")
    est = m.empirical_bayes(fixed={"sd(Intercept|h)": 0.3})
    assert not est.ok and est.marginal == "laplace" and "fit()" in est.problems[-1]


def replicates(linked):
    """The last group's two rows disagree, so its effect has a mode at each."""
    random, g, m = np.random.default_rng(2), np.repeat(np.arange(15), 2), cj.Model()
    y = random.normal(0, 10, 15)[g] + random.normal(0, 0.3, 30)
    y[-2:] = 0, 12
    mean = m.param("u", cj.Normal(m.param("mu", cj.Flat()), m.param("tau", cj.HalfFlat())), shape=15)[g]
    if linked:
        mean += m.param("v", cj.Normal(0, 0.1), shape=2)[np.arange(30) % 2] * m.param("w", cj.Normal(1, 0.1))
    m.observe("y", cj.StudentT(3, mean, 0.3), y)
    return m, y


def test_a_group_with_two_modes_is_integrated_over_both():
    m, y = replicates(linked=False)
    grid = np.linspace(-80, 80, 4001)
    rows = stats.t.pdf(y[:, None], 3, grid, 0.3).reshape(15, 2, -1).prod(1)

    def log_likelihood(mu, tau):
        return np.log(rows @ stats.norm.pdf(grid, mu, tau) * 0.04).sum()

    assert_at_maximum(m.empirical_bayes(hyper=["mu", "tau"]), ["mu", "tau"], log_likelihood, 0.01, 0.02, 0.02)
    assert not m.empirical_bayes(method="laplace").ok


def test_two_modes_among_linked_effects_are_reported():
    est = replicates(linked=True)[0].empirical_bayes(hyper=["mu", "tau"], starts=1)
    assert not est.ok and "more than one mode" in est.problems[-1]


def test_groups_that_are_all_zeros_or_all_ones_have_no_ordinary_maximum():
    g = np.repeat(np.arange(20), 4)
    assert not cj.regress("y ~ 1 + (1 | g)", {"y": (g < 8) * 1, "g": g}, "bernoulli").empirical_bayes().ok
