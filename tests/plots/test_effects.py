"""An effect plot draws what its labels say, at values that can occur."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import conjugo as cj

VERSION_1 = Path(__file__).parents[1] / "storage" / "version_1" / "responses"


def line(axes, label):
    (found,) = [one for one in axes.lines if one.get_label().strip() == label]
    return found.get_data()


def band_at(axes, x):
    (band,) = [one for one in axes.collections if "new rows" in one.get_label()]
    points = np.vstack([path.vertices for path in band.get_paths()])
    ends = points[np.isclose(points[:, 0], x), 1]
    return ends.min(), ends.max()


def note(figure):
    return " ".join(figure.get_supxlabel().split())


def ticks(axes):
    return [label.get_text() for label in axes.get_xticklabels()]


def assert_central(ends, means, sds):
    """Each end cuts off 2.5% of this mixture, within 5 standard errors of a share of its draws."""
    tails = [stats.norm.cdf(end, means, sds).mean() for end in ends]
    assert tails == pytest.approx([0.025, 0.975], abs=5 * np.sqrt(0.025 * 0.975 / means.size))


def test_the_band_for_new_rows_includes_every_group_effect():
    random, g, h = np.random.default_rng(1), np.repeat(np.arange(20), 10), np.tile(np.arange(10), 20)
    x = random.uniform(0, 4, 200)
    y = random.normal(0, 2, 20)[g] * x + random.normal(0, 3, 10)[h] + random.normal(0, 0.5, 200)
    fit = cj.regress("y ~ x + (0 + x | g) + (1 | h)", {"y": y, "x": x, "g": g, "h": h}).fit(seed=1)
    names = ("Intercept", "x", "sd(x|g)", "sd(Intercept|h)", "sigma")
    (a, b, slopes, levels, sigma), top = (fit[name].draws for name in names), x.max()
    figure = fit.plot("effect", "x")
    assert_central(
        band_at(figure.axes[0], top), a + b * top, np.sqrt((slopes * top) ** 2 + levels**2 + sigma**2)
    )
    assert "from a new g and a new h" in note(figure)
    axes = fit.plot("effect", "x", at={"g": 3}).axes[0]
    assert_central(band_at(axes, top), a + (b + fit["x|g"][3].draws) * top, np.hypot(levels, sigma))


def test_the_band_for_a_new_study_includes_the_variation_between_studies():
    random, x = np.random.default_rng(2), np.linspace(0, 1, 30)
    data = {"y": x + random.normal(0, 2, 30), "x": x, "s": np.full(30, 0.3), "study": np.arange(30)}
    fit = cj.regress("y | se(s) ~ x + (1 | study)", data).fit(seed=1)
    sds = np.hypot(fit["sd(Intercept|study)"].draws, 0.3)
    assert_central(band_at(fit.plot("effect", "x").axes[0], 0), fit["Intercept"].draws, sds)


@pytest.mark.parametrize("values", [[0, 1], [1, 2], [0.25, 0.5, 4.0], list(range(0, 40, 2))])
@pytest.mark.parametrize("formula", [True, False])
def test_a_column_is_drawn_and_held_only_at_values_that_it_can_take(values, formula):
    random, x = np.random.default_rng(3), np.resize(values, 60)
    data = {"x": x, "z": random.normal(size=60), "y": random.normal(x)}
    m = cj.Model()
    mean = sum(m.param(f"b_{name}", cj.Normal(0, 9)) * m.data(name, data[name]) for name in "xz")
    m.observe("y", cj.Normal(mean, 1), data["y"])
    fit = (cj.regress("y ~ x + z", data) if formula else m).fit(seed=1, draws=100)
    allowed = values if len(values) < 12 else range(40)
    axes = fit.plot("effect", "x").axes[0]
    assert set(line(axes, "median")[0]) <= set(allowed)
    if len(values) == 2:
        assert list(axes.get_xticks()) == values and axes.lines[-1].get_linestyle() == "None"
    curves = [one.get_label() for one in fit.plot("effect", "z", "x").axes[0].lines]
    assert len(curves) > 1 and {float(label.split("=")[1]) for label in curves} <= set(allowed)
    assert float(note(fit.plot("effect", "z")).split()[3][:-1]) in values


def test_a_version_1_file_is_drawn_at_its_own_values():
    axes = cj.load(VERSION_1 / "one_two.nc").plot("effect", "x").axes[0]
    assert list(line(axes, "median")[0]) == [1, 2] and axes.get_ylabel() == "chance that y is 2"


@pytest.mark.filterwarnings("ignore:Dropped")
def test_a_cell_with_no_rows_is_left_out():
    cells = [("a", "u", 10), ("a", "v", 20), ("b", "u", 30)]
    data = pd.DataFrame([(f, g, y + e) for f, g, y in cells for e in (-1, 0, 1)], columns=[*"fgy"])
    figure = cj.regress("y ~ f*g", data).fit(seed=1).plot("effect", "f", "g")
    assert line(figure.axes[0], "g = u")[1] == pytest.approx([10, 30], abs=0.5)
    assert line(figure.axes[0], "g = v")[1] == pytest.approx([20, np.nan], abs=0.5, nan_ok=True)
    assert "cells with no rows" in note(figure)


@pytest.mark.filterwarnings("ignore:Dropped")
def test_levels_that_never_meet_are_not_held_together():
    """The commonest levels are a and u."""
    data = pd.DataFrame([("a", "v"), ("a", "w"), ("b", "u"), ("c", "u")] * 4, columns=[*"fg"])
    data["x"], data["y"] = np.random.default_rng(4).normal(size=(2, len(data)))
    figure = cj.regress("y ~ x + f:g", data).fit(seed=1, draws=100).plot("effect", "x")
    assert note(figure).startswith("With f = a, g = v.")


@pytest.mark.parametrize("levels", [[0, 10, 25, 50], ["none", "mild", "bad", "worst"]])
def test_an_ordinal_response_is_drawn_on_its_own_scale(levels):
    random = np.random.default_rng(5)
    x = random.normal(size=80)
    codes = np.digitize(2 * x + random.logistic(size=80), [-1, 1])
    data = pd.DataFrame({"y": pd.Categorical.from_codes(codes, levels, ordered=True), "x": x})
    fit = cj.regress("y ~ x", data, family="ordinal").fit(seed=1, draws=250)
    axes = fit.plot("predictive").axes[0]
    assert ticks(axes) == list(map(str, levels))
    assert list(line(axes, "observed")[1]) == [*np.bincount(codes), 0]
    assert fit.plot("statistics").axes[1].get_xlabel() == f"share of category {levels[1]} of y"
    axes, predicted = fit.plot("effect", "x").axes[0], fit.predict({"x": [x.max()]})
    if isinstance(levels[0], str):
        assert line(axes, "bad")[1][-1] == pytest.approx(predicted.probability("y", "bad").median()[0])
    else:
        assert line(axes, "median")[1][-1] == pytest.approx(predicted.expected("y").median()[0])
        assert set(line(axes, "data")[1]) == {0, 10, 25}


def test_a_finite_prior_is_drawn_as_a_bar_at_each_value():
    m = cj.Model()
    m.observe("y", cj.Binomial(13, m.param("p", cj.Finite([0.7, 0.2, 0.01]))), 4)
    bars = m.fit().plot("p").axes[0].containers[0]
    weights = stats.binom.pmf(4, 13, [0.01, 0.2, 0.7])
    assert [bar.get_center()[0] for bar in bars] == pytest.approx([0.01, 0.2, 0.7])
    assert [bar.get_height() for bar in bars] == pytest.approx(weights / weights.sum())


def test_each_response_that_a_predictor_bears_on_has_a_panel():
    m, x = cj.Model(), np.linspace(0, 1, 20)
    shared, other = m.data("x", x), m.data("w", x[::-1])
    for name, column, slope in (("up", shared, 5), ("down", shared, -5), ("apart", other, 1)):
        m.observe(name, cj.Normal(m.param(f"b_{name}", cj.Normal(0, 10)) * column, 0.1), slope * column.value)
    fit = m.fit(seed=1)
    panels = fit.plot("effect", "x").axes
    assert [axes.get_ylabel() for axes in panels] == ["up", "down"]
    assert [round(axes.lines[-1].get_ydata()[-1]) for axes in panels] == [5, -5]
    assert [axes.get_ylabel() for axes in fit.plot("effect", "x", response="down").axes] == ["down"]


def test_each_level_has_its_own_rows_under_its_curve():
    x, g = np.linspace(0, 1, 40), np.array(["low", "high"] * 20)
    y = x + 10 * (g == "high") + np.random.default_rng(0).normal(0, 0.1, 40)
    axes = cj.regress("y ~ x + g", {"x": x, "g": g, "y": y}).fit(200, seed=1).plot("effect", "x", "g").axes[0]
    for curve in (line for line in axes.lines if line.get_label().startswith(" g = ")):
        (dots,) = (line for line in axes.lines if line is not curve and line.get_color() == curve.get_color())
        assert sorted(dots.get_ydata()) == sorted(y[g == curve.get_label().split()[-1]])
    assert len(axes.lines) == 4
