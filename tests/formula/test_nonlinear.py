"""Nonlinear formulas: their arithmetic, and default priors in any units."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, ndtr

import conjugo as cj
from conjugo import ir
from conjugo.model.structure import total

random, ROWS = np.random.default_rng(0), 60
x, noise = np.linspace(0, 5, ROWS), random.normal(size=ROWS)
DATA = pd.DataFrame({"x": x, "y": 8 * np.exp(-0.7 * x) + 0.2 * noise, "g": np.arange(ROWS) % 4})
GIVEN = {"a": "Normal(1, 1)", "b": "Normal(1, 1)"}


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("a * exp(-b * x)", 2 * np.exp(-0.5 * x)),
        ("-a^2 + x/b/4 - 1", -4 + x / 2 - 1),
        ("a * x^b + 2^-a", 2 * x**0.5 + 0.25),
        ("inv_logit(a - x) + Phi(b * log1p(x)) + pnorm(x)", expit(2 - x) + ndtr(np.log1p(x) / 2) + ndtr(x)),
        (
            "ifelse(x > a, b, 0) + pmax(x - a, 0) * (g == 1)",
            (x > 2) / 2 + np.maximum(x - 2, 0) * (DATA.g == 1),
        ),
        (
            "a * sin(2 * pi * x) + log10(b) * step(x - 1)",
            2 * np.sin(2 * np.pi * x) + np.log10(0.5) * (x >= 1),
        ),
    ],
)
def test_arithmetic_follows_r(right, expected):
    model = cj.regress(f"y ~ {right}; a + b ~ 1", DATA, priors=GIVEN, nonlinear=True)
    point = {"a_Intercept": 2.0, "b_Intercept": 0.5, "sigma": 1.3}
    found = ir.evaluate([total(model.structure.observations)], point)[0]
    assert found == pytest.approx(stats.norm(expected, 1.3).logpdf(DATA.y).sum(), 1e-10)


CURVES = {
    "a * exp(-b * x) + c": (lambda x, a, b, c: a * np.exp(-b * x) + c, lambda h, w: [h, 1 / w, -h / 3]),
    "a * x / (b + x) + c": (lambda x, a, b, c: a * x / (b + x) + c, lambda h, w: [-h, w, h]),
    "a / (1 + exp((b - x) / c))": (lambda x, a, b, c: a * expit((x - b) / c), lambda h, w: [h, 2 * w, w / 2]),
    "a * x^c / (b^c + x^c)": (lambda x, a, b, c: a * x**c / (b**c + x**c), lambda h, w: [h, 2 * w, 3]),
    "a * exp(-b * exp(-c * x))": (
        lambda x, a, b, c: a * np.exp(-b * np.exp(-c * x)),
        lambda h, w: [h, 5, 1 / w],
    ),
}


@pytest.mark.parametrize(("height", "width"), [(1, 1), (3e5, 2e-4), (1e-4, 7e3)])
@pytest.mark.parametrize("right", CURVES)
def test_default_priors_are_wide_about_least_squares_in_any_units(right, height, width):
    curve, truth = CURVES[right][0], np.array(CURVES[right][1](height, width))
    data = {"x": x * width, "y": curve(x * width, *truth) + 0.03 * height * noise}
    shares, covariance = optimize.curve_fit(
        lambda x, *own: curve(x, *own * truth), *data.values(), np.ones(3)
    )
    parameters = cj.regress(f"y ~ {right}; a + b + c ~ 1", data, nonlinear=True).structure.parameters
    for name, best, error in zip("abc", shares * truth, np.diag(covariance) ** 0.5 * abs(truth), strict=True):
        prior = parameters[f"{name}_Intercept"].distribution
        assert abs(prior.mean() - best) < (0.1 * error if prior.mean() else 0.4 * prior.sd()), name
        assert 20 * error < prior.sd() < 2000 * error, name


def test_a_decay_with_few_rows_agrees_with_quadrature():
    data = DATA[::5].assign(y=lambda rows: 8 * np.exp(-0.7 * rows.x) + noise[:12])
    model = cj.regress("y ~ a * exp(-b * x); a + b ~ 1", data, nonlinear=True)
    fit, axes = model.fit(seed=1), [np.linspace(2, 14, 50), np.linspace(0.1, 3, 80), np.linspace(0.3, 4, 50)]
    grid = dict(zip(fit, (axis.ravel() for axis in np.meshgrid(*axes)), strict=True))
    weights = np.exp(ir.evaluate_draws([model.structure.log_joint], grid, 200_000)[0])
    assert fit.diagnostics.ok
    for name, values in grid.items():
        # With over 400 effective draws, this is four standard errors.
        assert abs(fit[name].mean() - np.average(values, weights=weights)) < 0.2 * fit[name].sd(), name


def test_a_binary_response_has_its_curve_on_the_links_scale():
    dose = np.tile(x, 10)
    y = (np.random.default_rng(1).random(len(dose)) < expit(1.5 * (dose - 2))) * 1
    data = {"dose": dose, "y": y}
    found = cj.regress("y ~ a * (dose - b); a + b ~ 1", data, "bernoulli", nonlinear=True).map()
    line = cj.regress("y ~ dose", data, "bernoulli").mle()
    assert found["a_Intercept"] == pytest.approx(line["dose"], 0.01)
    assert found["b_Intercept"] == pytest.approx(-line["Intercept"] / line["dose"], 0.01)


def test_a_prior_chooses_between_curves_that_are_the_same():
    data = DATA.assign(y=np.exp(-(((x - 2) / 0.6) ** 2)) + 0.05 * noise)
    formula = "y ~ exp(-((x - m) / s)^2); m + s ~ 1"
    with pytest.raises(cj.ConjugoError, match=r"fits as well with .*priors=\{'s_Intercept'"):
        cj.regress(formula, data, nonlinear=True)
    found = cj.regress(formula, data, priors={"s": "HalfNormal(2)"}, nonlinear=True).map()
    assert [found["m_Intercept"], found["s_Intercept"]] == pytest.approx([2, 0.6], abs=0.05)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a * b * x; a + b ~ 1", "do not determine a and b"),
        ("y ~ a * (x > b); a + b ~ 1", "do not determine b"),
        ("y ~ log(-abs(a) - x); a ~ 1", "is finite in every row"),
        ("y ~ a * exp(-b * x); a ~ 1", "add the part 'b ~ 1'"),
        ("y ~ a * x; a + b ~ 1", "b has a formula, but is not used"),
        ("y ~ a * x", "a part of its own"),
        ("y ~ a * x + (1 | g); a ~ 1", "not arithmetic"),
        ("y ~ a * y; a ~ 1", "both sides"),
        ("y ~ sigma * x; sigma ~ 1", "Rename"),
        ("y ~ eval(a); a ~ 1", "cannot be applied"),
        ("y ~ exp(a, x); a ~ 1", "takes 1"),
        ("y ~ SSlogis(x, a, b, c); a + b + c ~ 1", "Write the curve out"),
    ],
)
def test_the_message_says_what_is_needed(formula, message):
    with pytest.raises(cj.ConjugoError, match=re.escape(message)):
        cj.regress(formula, DATA, nonlinear=True)


def test_a_curve_that_is_not_declared_one_is_told_so():
    with pytest.raises(cj.ConjugoError, match="nonlinear=True"):
        cj.regress("y ~ a * exp(-b * x); a + b ~ 1", DATA)
