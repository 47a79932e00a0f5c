"""Whole fits against closed forms, quadrature and lme4."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import digamma, polygamma

import conjugo as cj
from support.checks import assert_healthy, assert_moments, errors

FLAT = {"Intercept": cj.Flat(), "coefficients": cj.Flat()}


def simulated(rows=240):
    random = np.random.default_rng(3)
    x, z, g = random.normal(size=rows), random.normal(size=rows), np.arange(rows) % 12
    effects = random.normal(0, 0.5, (12, 2))
    y = 1 + effects[g, 0] + (0.5 + effects[g, 1]) * x + random.normal(size=rows)
    k = random.poisson(np.exp(0.5 + 0.4 * x + 0.2 * x * z))
    return pd.DataFrame({"y": y, "k": k, "x": x, "z": z, "g": g, "a": random.choice(list("pq"), rows)})


def test_flat_priors_give_least_squares():
    data = simulated(40)
    fit = cj.regress("y ~ x*a", data, priors=FLAT | {"sigma": cj.HalfFlat()}).fit(seed=1)
    matrix = np.column_stack([np.ones(40), data.x, data.a == "q", data.x * (data.a == "q")]).astype(float)
    best, (squares,), *_ = np.linalg.lstsq(matrix, data.y)
    # A flat prior on sigma leaves a Student t with n - p - 1 degrees of freedom.
    sds = np.sqrt(np.diag(np.linalg.inv(matrix.T @ matrix)) * squares / (40 - 4 - 3))
    for name, mean, sd in zip(["Intercept", "x", "a[q]", "x:a[q]"], best, sds, strict=True):
        assert_moments(fit[name], mean, sd)


def test_radon(shared):
    priors = FLAT | {"sd": cj.HalfFlat(), "sigma": cj.HalfFlat()}
    fit = cj.regress("log_radon ~ floor + (1 | county)", shared / "data/radon_mn.csv", priors=priors).fit(
        seed=1
    )
    assert_healthy(fit)
    for name, mean, sd in [
        ("Intercept", 1.4616, 0.0527),
        ("floor", -0.69305, 0.0707),
        ("sd(Intercept|county)", 0.33487, 0.0467),
        ("sigma", 0.75684, 0.0185),
    ]:
        assert_moments(fit[name], mean, sd, 5e-5, 5e-5)


def test_leukaemia_rates_are_gamma(shared):
    formula = "weeks | event(relapsed) ~ 0 + treatment"
    fit = cj.regress(formula, shared / "data/leukaemia.csv", "exponential", {"treatment": cj.Flat()}).fit(
        seed=1
    )
    for arm, events, weeks in [("6-MP", 9, 359), ("control", 21, 182)]:
        assert_moments(fit[f"treatment[{arm}]"], np.log(weeks) - digamma(events), polygamma(1, events) ** 0.5)


@pytest.mark.parametrize(
    ("file", "formula", "family", "estimates"),
    [
        ("sleepstudy", "reaction ~ days + (days | subject)", "normal",
         {"Intercept": 251.405, "days": 10.467, "sd(Intercept|subject)": 24.740, "sd(days|subject)": 5.9221,
          "cor(Intercept,days|subject)": 0.0656, "sigma": 25.592}),
        ("penicillin", "diameter ~ (1 | plate) + (1 | sample)", "normal",
         {"Intercept": 22.972, "sd(Intercept|plate)": 0.8467, "sd(Intercept|sample)": 1.9316,
          "sigma": 0.5499}),
        ("cbpp", "incidence/size ~ factor(period) + (1 | herd)", "binomial",
         {"Intercept": -1.3992, "factor(period)[2]": -0.9914, "factor(period)[4]": -1.5795,
          "sd(Intercept|herd)": 0.6475}),
        ("election88", "bush ~ black + female + (1 | state)", "bernoulli",
         {"Intercept": 0.43318, "black": -1.8157, "female": -0.11557, "sd(Intercept|state)": 0.40956}),
        ("leukaemia", "weeks | event(relapsed) ~ factor(treatment, 'control')", "weibull",
         {"Intercept": 2.2484, "factor(treatment, 'control')[6-MP]": 1.2673, "shape": 1 / 0.73219}),
    ],
)  # fmt: skip
def test_default_fits_are_clean_and_centred_near_the_likelihoods_peak(
    shared, file, formula, family, estimates
):
    fit = cj.regress(formula, shared / f"data/{file}.csv", family).fit(seed=1)
    assert_healthy(fit)
    for name, estimate in estimates.items():  # lme4's and survival's; a mode is near the middle, not at it
        low, high = fit[name].interval(0.6)
        assert low < estimate < high, name


def assert_scaled(moved, original, factor):
    mean_error, sd_error = (abs(factor) * error for error in errors(original))
    assert_moments(moved, factor * original.mean(), abs(factor) * original.sd(), mean_error, sd_error)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_mixed_model_is_the_same_in_other_units(unit):
    data = simulated()
    one = cj.regress("y ~ x + (x | g)", data).fit(seed=1)
    other = cj.regress("y ~ x + (x | g)", data.assign(y=(data.y + 100) * unit, x=data.x / 100 + 20)).fit(
        seed=2
    )
    assert_healthy(other)
    for name, factor in {"x": 100, "sd(x|g)": 100, "x|g": 100, "sigma": 1}.items():
        assert_scaled(other[name], one[name], factor * unit)


def test_a_poisson_regression_is_the_same_in_calendar_years():
    data = simulated()
    one = cj.regress("k ~ x*z", data, "poisson").fit(seed=1)
    other = cj.regress("k ~ x*z", data.assign(x=2000 + 10 * data.x, z=data.z * 1e4), "poisson").fit(seed=2)
    assert_healthy(other)
    assert_scaled(other["x"], one["x"], 0.1)
    assert_scaled(other["x:z"], one["x:z"], 1e-5)


def test_prediction_uses_the_fitted_transforms_and_takes_new_groups():
    data = simulated()
    fit = cj.regress("y ~ scale(x) + a + (1 + x | g)", data).fit(seed=1)
    predicted = fit.predict({"x": [2.0, 2.0], "a": "q", "g": [3, "new"]}, seed=2)["y"]
    fixed = (
        fit["Intercept"].mean()
        + fit["a[q]"].mean()
        + fit["scale(x)"].mean() * (2 - data.x.mean()) / data.x.std()
    )
    own = fit["Intercept|g"].mean()[3] + 2 * fit["x|g"].mean()[3]
    assert_moments(predicted, [fixed + own, fixed])
    assert predicted.sd()[1] > predicted.sd()[0]


def test_an_update_without_the_event_flag_names_it():
    data = simulated().assign(seen=lambda rows: rows.z > -1)
    fit = cj.regress("y | event(seen) ~ x", data).fit(seed=1)
    with pytest.raises(cj.ConjugoError, match="seen"):
        fit.update(data[["y", "x"]])


def test_updating_is_fitting_all_the_rows():
    data, formula = simulated().sort_values("g"), "y | weights(1 + (z > 0)) ~ x + a + offset(z/9) + (x || g)"
    priors = FLAT | {"sd": cj.HalfNormal(1), "sigma": cj.HalfNormal(2)}
    updated = cj.regress(formula, data[:150], priors=priors).fit(seed=1).update(data[150:])
    whole = cj.regress(formula, data, priors=priors).fit(seed=2)
    for name in ("Intercept", "x", "a[q]", "sd(x|g)", "sigma"):
        assert_scaled(updated[name], whole[name], 1)
