"""Smooths, series and maps through files, prediction, updating and questions, and their default priors."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import conjugo as cj
from conjugo import ir
from conjugo.model.structure import total
from support.checks import assert_healthy

pytestmark = pytest.mark.filterwarnings("ignore:.*only their order counts")

random, ROWS = np.random.default_rng(0), 120
t, x = np.arange(ROWS) // 4, random.uniform(0, 10, ROWS)
DATA = pd.DataFrame({"t": t, "x": x, "g": np.resize(list("abcd"), ROWS), "o": np.arange(ROWS) % 5})
DATA["y"] = random.normal(np.sin(x / 2) + np.cos(t / 4) + (DATA.o > 2), 0.5)
DATA = DATA.assign(k=random.poisson(np.exp(DATA.y)), u=t + random.uniform(0, 0.5, ROWS)).drop(
    [8, 9, 10, 11, 30]
)
OLD, NEW = DATA[:-20], DATA[-20:]
OBJECTS = {"W": [(area, area + 1) for area in range(5)]}


def regress(formula, data):
    return cj.regress(formula, data, "poisson" if formula[0] == "k" else "normal", objects=OBJECTS)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ s(x) + mo(o)",
        "y ~ gp(x, k=12)",
        "y ~ x + (1 | g) + ar(t, g, p=2)",
        "y ~ x + ar(u, g)",
        "k ~ x + ar(t, g)",
        "y ~ x + t + rw(t)",
        "k ~ x + car(o, W, type='icar')",
    ],
)
def test_a_saved_fit_predicts_updates_and_answers(tmp_path, formula):
    name = formula[0]
    regress(formula, OLD).fit(draws=100, seed=1).save(tmp_path / "fit.nc")
    fit = cj.load(tmp_path / "fit.nc")
    again = fit.predict(OLD.drop(columns=["y", "k"])[:40]).expected(name).draws
    np.testing.assert_allclose(again, fit.predict().expected(name).draws[..., :40], atol=1e-8)
    assert np.isfinite([*fit.predict(NEW)[name].sd(), fit.effect("x").sd()]).all()
    assert np.isfinite(fit.means(weights="equal").mean()) and fit.plot("effect", "x").axes

    updated = fit.update(NEW)
    model, values = updated.posterior.model, updated.posterior.values
    assert model.observations[0].shape == (len(DATA),)
    if "s(" not in formula and "gp(" not in formula:  # those keep the basis of the first rows
        point = {key: draws[0] for key, draws in values(model.parameters).items()}
        likelihoods = [total(one.observations) for one in (model, regress(formula, DATA).structure)]
        assert np.ptp(ir.evaluate(likelihoods, point)) < 1e-8


@pytest.mark.parametrize(
    "right",
    ["s(x)", "s(t, by=x)", "t2(x, t)", "gp(x, by=u)", "mo(o) * x", "ar(t, g)", "rw(t) + season(t, 4)"],
)
def test_default_priors_give_the_same_model_in_any_units(right):
    moved = DATA.assign(y=1e6 * DATA.y - 3e7, x=DATA.x / 1e4, u=DATA.u * 500, t=7 * DATA.t + 2000)
    one, other = (regress(f"y ~ {right}", rows).prior_predictive(draws=50, seed=1) for rows in (DATA, moved))
    spreads = [np.median(np.abs(drawn["y"].draws - np.median(drawn["y"].draws))) for drawn in (one, other)]
    assert spreads[1] / 1e6 == pytest.approx(spreads[0], rel=0.15)


def awkward_cases():
    """A formula, a family, its rows and the true mean of each."""
    generator, u = np.random.default_rng(4), np.linspace(0, 1, 400)
    level, spike = np.append(0, np.arange(399) % 4 + 1), 1e3 * (np.arange(400) // 4 == 50)
    normal = {
        "s(x, k=60)": np.sin(60 * u),
        "s(x)": 1e4 * u + u**2,
        "gp(x, k=16)": 100 * u,
        "gp(x, k=40)": np.sin(40 * u),
        "mo(o)": -10.0 * (level == 0),
        "rw(t)": spike / 100 + np.arange(400) // 4,
    }
    columns = {"x": 1e9 + 1e3 * u, "o": level, "t": np.arange(400) // 4}
    for right, mean in normal.items():
        yield right, "normal", columns | {"y": 1e-5 * generator.normal(mean, 0.2)}, 1e-5 * mean
    chance, rate = expit(40 * (u - 0.2) * (u - 0.8)), np.exp(12 * np.sin(3 * u) - 2)
    yield "s(x)", "bernoulli", columns | {"y": 1 * (generator.random(400) < chance)}, chance
    yield "s(x, k=15)", "poisson", columns | {"y": generator.poisson(rate)}, rate


@pytest.mark.parametrize(
    ("right", "family", "rows", "truth"),
    list(awkward_cases()),
    ids=lambda one: one if isinstance(one, str) else "",
)
def test_default_priors_let_the_curve_follow_awkward_data(right, family, rows, truth):
    """A smooth's intervals hold on average over the curve (Nychka 1988). At 99.9% nearly all rows are in."""
    fit = cj.regress(f"y ~ {right}", rows, family).fit(seed=1)
    assert_healthy(fit)
    low, high = fit.predict().expected("y").interval(0.999)
    inside = (low < truth) & (truth < high)
    assert inside.mean() > 0.95 and inside[0]
