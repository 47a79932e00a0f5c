"""The five levels side by side."""

import numpy as np
import pytest

import conjugo as cj

EFFECTS, ERRORS = np.array([45.0, 8, -23, 7, -1, 1, 28, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def schools(scale_prior, centred=True):
    m = cj.Model()
    m.dimension("school", [*"ABCDEFG", r"$\frac$"])
    mu, tau = m.param("mu", cj.Normal(0, 20)), m.param("tau", scale_prior)
    if centred:
        theta = m.param("theta", cj.Normal(mu, tau), dims="school")
    else:
        theta = m.derive("theta", mu + tau * m.param("z", cj.Normal(0, 1), dims="school"))
    m.observe("y", cj.Normal(theta, ERRORS), EFFECTS)
    return m


@pytest.mark.parametrize("centred", [True, False])
def test_each_level_is_what_its_own_method_gives(centred):
    m = schools(cj.HalfCauchy(10), centred)
    ladder = m.ladder(seed=1)
    frame = ladder.to_frame()
    rows = frame[frame.index.str.startswith("theta")]
    assert rows["mle", "estimate"].tolist() == pytest.approx(EFFECTS)
    assert rows["map", "estimate"].tolist() == pytest.approx(EFFECTS * 100 / (100 + ERRORS**2))
    assert rows["empirical_bayes", "estimate"].tolist() == pytest.approx(m.empirical_bayes()["theta"])
    assert rows["map2", "high"].tolist() == pytest.approx(m.map2().interval("theta")[1])
    low, high = ladder["full"]["theta"].interval()
    assert ladder.narrower("theta")["mle"] == pytest.approx(
        np.median(1 - 2 * 1.959964 * ERRORS / (high - low)), rel=1e-5
    )
    assert ladder.narrower("theta")["mle"] < 0 < ladder.narrower("theta")["map2"]
    assert "prior medians: mu = 0, tau = 10" in str(ladder) and np.isnan(
        frame.loc["tau", ("mle", "estimate")]
    )


def test_an_undefined_level_says_why():
    m = schools(cj.HalfFlat())
    ladder = m.ladder(seed=1)
    assert list(ladder.undefined) == ["map"] and "no median" in str(ladder)
    with pytest.raises(cj.ConjugoError, match="no median"):
        ladder["map"]
    assert m.ladder(fixed={"tau": 4}, seed=1)["map"]["tau"] == 4
    with pytest.raises(cj.ConjugoError, match="Did you mean 'tau'"):
        m.ladder(fixed={"tua": 4})


def test_a_model_with_no_hierarchy():
    m = cj.Model()
    m.observe("y", cj.Binomial(10, m.param("p", cj.Beta(2, 2))), 7)
    ladder = m.ladder(seed=1)
    estimates = ladder.to_frame().loc["p"].xs("estimate", level=1).tolist()
    assert estimates == pytest.approx([0.7, 8 / 12, np.nan, np.nan, 9 / 14], nan_ok=True)
    assert "no hyperparameters" in str(ladder)


def test_a_formula_with_correlated_effects(shared):
    ladder = cj.regress("reaction ~ days + (days | subject)", shared / "data/sleepstudy.csv").ladder(seed=1)
    assert not ladder.undefined and ladder["map"]["cor(Intercept,days|subject)"] == 0
    spreads = ladder.to_frame().filter(like="days|subject[", axis=0).xs("estimate", axis=1, level=1).std()
    assert spreads["mle"] > spreads["empirical_bayes"]


def test_the_plot_draws_every_group_and_keeps_labels_as_text(tmp_path):

    ladder = schools(cj.HalfCauchy(10)).ladder(seed=1)
    figure = ladder.plot()
    figure.savefig(tmp_path / "ladder.png", dpi=40)
    assert sorted(line.get_ydata()[0] for line in figure.axes[0].lines[:8]) == pytest.approx(sorted(EFFECTS))
