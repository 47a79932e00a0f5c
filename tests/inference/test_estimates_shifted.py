"""Moving or rescaling the response or a predictor changes only what it should."""

import numpy as np
import pytest

import conjugo as cj

RANDOM = np.random.default_rng(5)
G, X = np.repeat(range(10), 16), np.tile([12.0, 16, 20, 24], 40)
Y = 32 - 0.7 * X + RANDOM.normal(0, 4, 10)[G] * (1 - 0.02 * X) + RANDOM.normal(0, 4, 160)
# What is added to y and to x, and what multiplies each first.
CHANGES = [(1e6, 0, 1, 1), (-1e9, 0, 1, 1), (0, 1e9, 1, 1), (1e9, 1e6, 1, 1), (0, 0, 1e8, 1e-6)]


def by_formula(formula):
    return lambda y, x: cj.regress(formula, {"y": y, "x": x, "g": G})


def heavy_tailed_effects(y, x):
    m = cj.Model()
    u = m.param("u", cj.StudentT(8, m.param("a", cj.Flat()), m.param("tau", cj.HalfFlat())), shape=10)
    m.observe("y", cj.Normal(u[G] + m.param("x", cj.Flat()) * x, m.param("sigma", cj.HalfFlat())), y)
    return m


@pytest.mark.parametrize("shift", [0, 1e3, 1e6, 1e9])
def test_a_singular_fit_matches_lmer(shift):
    est = by_formula("y ~ x + (x | g)")(Y + shift, X).empirical_bayes()
    assert (est["x"], est.objective) == pytest.approx((-0.6822391, -443.2740914), abs=1e-5)
    assert est.boundary == ["cor(Intercept,x|g)"] and not est.unidentified


@pytest.mark.parametrize(
    "build, method",
    [
        (by_formula("y ~ x"), "map"),
        (by_formula("y ~ x + (1 | g)"), "mle"),
        (by_formula("y ~ x + (1 | g)"), "map2"),
        (heavy_tailed_effects, "empirical_bayes"),
    ],
)
def test_the_slope_and_the_verdict_stay(build, method):
    plain = getattr(build(Y, X), method)()
    for y_shift, x_shift, y_unit, x_unit in CHANGES:
        est = getattr(build(Y * y_unit + y_shift, X * x_unit + x_shift), method)()
        found = np.array([est["x"], est.se["x"]]) * x_unit / y_unit
        assert found == pytest.approx([plain["x"], plain.se["x"]], rel=1e-3)
        assert est.ok == plain.ok
