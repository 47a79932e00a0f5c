"""What the forest plot of a meta-analysis and the plot of a series draw."""

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo.plots.series import series_names
from conjugo.plots.studies import meta_analyses

Y, ERRORS = np.array([28, 8, -3, 7, -1, 1, 18, 12.0]), np.array([15, 10, 16, 11, 9, 11, 10, 18.0])


def texts(figure):
    """The numbers beside each line of a forest plot, by its label."""
    axes = figure.axes[0]
    pairs = zip(axes.get_yticklabels(), axes.child_axes[0].get_yticklabels(), strict=True)
    return {
        left.get_text(): [float(one.strip("[,]")) for one in right.get_text().split()]
        for left, right in pairs
    }


def test_the_pooled_effect_and_prediction_interval_match_the_closed_form():
    m = cj.Model()
    mu = m.param("mu", cj.Normal(0, 100))
    m.observe("y", cj.Normal(m.param("theta", cj.Normal(mu, 5), shape=8), ERRORS), Y)
    found, weights = texts(m.fit(seed=1).plot()), 1 / (25 + ERRORS**2)
    variance = 1 / (weights.sum() + 1e-4)
    for label, extra in {"pooled effect": 0, "prediction interval": 25}.items():
        exact = stats.norm(variance * weights @ Y, np.sqrt(variance + extra)).ppf([0.5, 0.025, 0.975])
        np.testing.assert_allclose(found[label], exact, atol=1)  # five errors of a tail quantile
    np.testing.assert_allclose(found["0"], [28, 28 - 1.96 * 15, 28 + 1.96 * 15], atol=0.1)


def test_what_counts_as_a_meta_analysis():
    data = {"y": Y, "s": ERRORS, "study": list("abcdefgh"), "x": np.arange(8)}
    assert list(texts(cj.regress("y | se(s) ~ x + (1 | study)", data).fit(seed=1).plot("forest")))[:2] == [
        "a",
        "b",
    ]
    assert "prediction interval" not in texts(cj.regress("y | se(s) ~ 1", data).fit(seed=1).plot())
    m = cj.Model()
    effects = m.param("tau", cj.HalfNormal(5)) * m.param("z", cj.Normal(0, 1), shape=8)
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(0, 5)) + effects, ERRORS), Y)
    assert meta_analyses(m.structure) == ["y"]
    for formula in ("y | se(s) ~ x", "y ~ 1"):
        with pytest.raises(cj.ConjugoError, match="not a meta-analysis"):
            cj.regress(formula, data).fit(seed=1).plot("studies")


def test_a_series_is_drawn_against_its_times_in_order():
    m, years = cj.Model(), 2000 + np.random.default_rng(1).permutation(20)
    year, y = m.group("year", years), np.sin(years / 3)
    level = m.param("level", cj.RandomWalk(0.5, start=cj.Normal(0, 1)), dims="year")
    m.observe("y", cj.Normal(level[year], 0.05), y)
    fit = m.fit(seed=1)
    assert series_names(m.structure) == ["y", "level"]
    median, data = fit.plot("series").axes[0].lines
    np.testing.assert_array_equal(data.get_xydata(), np.column_stack([years, y])[years.argsort()])
    np.testing.assert_allclose(median.get_xydata(), data.get_xydata(), atol=0.05)
    np.testing.assert_allclose(fit.plot("level").axes[0].lines[0].get_xydata(), data.get_xydata(), atol=0.05)


def test_a_recurrence_makes_a_series_and_independent_effects_do_not():
    for combine, expected in ((cj.cumsum, ["y", "z"]), (cj.exp, [])):
        m = cj.Model()
        m.observe("y", cj.Normal(combine(m.param("z", cj.Normal(0, 1), shape=8)), 1), Y)
        assert series_names(m.structure) == expected
