"""K-fold scores and R² against closed forms and plain NumPy. Each bound is at least five errors."""

import numpy as np
import pytest
from scipy import stats

import conjugo as cj

RANDOM = np.random.default_rng(1)
GROUPS, X = np.repeat(np.arange(6), [2, 3, 4, 5, 5, 5]), RANDOM.normal(size=24)
Y = RANDOM.normal(size=6)[GROUPS] + X + RANDOM.normal(size=24)


def grouped(sd=1.0, **options):
    m = cj.Model()
    group = m.group("g", GROUPS)
    effects = m.param("e", cj.Normal(0, sd), dims="g")
    m.observe(
        "y", cj.Normal(effects[group] + m.param("b", cj.Normal(0, 2)) * m.data("x", X), 1), Y, **options
    )
    return m.fit(seed=1)


def exact_scores(kept):
    """Of every row, given so many copies of each."""
    design = np.column_stack([np.eye(6)[GROUPS], X])
    covariance = np.linalg.inv(design.T * kept @ design + np.diag([1] * 6 + [0.25]))
    variances = 1 + (design @ covariance * design).sum(1)
    return stats.norm.logpdf(Y, design @ covariance @ design.T @ (kept * Y), np.sqrt(variances))


@pytest.mark.parametrize("by", [None, "g", GROUPS, {"school": list(np.array(list("abcdef"))[GROUPS])}])
def test_each_row_is_predicted_from_the_other_folds(by):
    found = grouped().kfold(3, by)
    exact = sum((found.folds == fold) * exact_scores(found.folds != fold) for fold in range(3))
    np.testing.assert_allclose(found.pointwise, exact, atol=0.2)
    assert found.problems == [] and np.ptp(np.bincount(found.folds)) <= 2 * (by is not None)
    if by is not None:
        assert all(len(set(found.folds[group == GROUPS])) == 1 for group in range(6))
        assert found.se == pytest.approx(np.linalg.norm(np.bincount(GROUPS, exact - exact.mean())), rel=0.15)


def test_the_copies_of_a_row_go_to_the_folds_at_random():
    """Each of 39 free chances costs about (k / (k - 1) + 1) / 2, and nothing if the folds are alike."""
    counts = np.random.default_rng(2).poisson(200, 40)
    m = cj.Model()
    m.observe("y", cj.Categorical(m.param("p", cj.Dirichlet(np.ones(40)))), np.arange(40), weights=counts)
    best = counts @ np.log(counts / counts.sum())
    assert best - m.fit(seed=1).kfold(10).elpd == pytest.approx(39 * (10 / 9 + 1) / 2, abs=12)


def test_as_many_folds_as_copies_leave_one_out():
    weights = np.where(np.arange(24) % 6, 0, 2.0)
    found = grouped(weights=weights).kfold(8)
    exact = [2 * exact_scores(weights - np.eye(24)[row])[row] for row in range(0, 24, 6)]
    np.testing.assert_allclose(found.pointwise, exact, atol=0.2)


def test_folds_are_compared_in_pairs():
    first, second = grouped().kfold(3, "g"), grouped(0.1).kfold(3, "g")
    found = cj.compare({"wide": first, "narrow": second})
    gaps, frame = first.pointwise - second.pointwise, found.to_frame()
    assert frame["elpd"].tolist() == [first.elpd, second.elpd] and "each g held out whole" in repr(found)
    assert frame["se_diff"].max() == pytest.approx(np.linalg.norm(np.bincount(GROUPS, gaps - gaps.mean())))
    with pytest.raises(cj.ConjugoError, match="different folds"):
        cj.compare({"a": first, "b": grouped().kfold(3)})
    with pytest.raises(cj.ConjugoError, match="for every one"):
        cj.compare({"a": first, "b": grouped()})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 1}, "k must"),
        ({"by": "school"}, "no column 'school'.*It has g, x"),
        ({"by": [1, 2]}, "24 rows of y, but the data have 2"),
        ({"by": np.zeros(24)}, "two groups"),
        ({"by": ["g", "x"]}, "one column"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(cj.ConjugoError, match=message):
        grouped().kfold(**options)


def by_hand(means, y):
    explained = means.var(-1)
    return explained / (explained + (y - means).var(-1))


def test_r2_in_each_draw_with_weights_as_copies():
    weights = np.arange(24) % 3
    fit = grouped(weights=weights)
    means = fit["e"].draws[..., GROUPS] + fit["b"].draws[..., None] * X
    np.testing.assert_allclose(fit.r2().draws, by_hand(means.repeat(weights, -1), Y.repeat(weights)))


@pytest.mark.parametrize("censored", [None, Y > 1])
def test_r2_of_a_family_with_no_expression_for_its_mean(censored):
    m = cj.Model()
    sides = None if censored is None else 1 * censored
    m.observe("t", cj.LogNormal(m.param("b", cj.Normal(0, 1)) * X, 1), np.exp(Y), censored=sides)
    fit = m.fit(seed=1)
    means = np.exp(fit["b"].draws[..., None] * X + 0.5)
    modelled = means.var(-1) / (means.var(-1) + (np.e - 1) * (means**2).mean(-1))
    np.testing.assert_allclose(fit.r2().draws, by_hand(means, np.exp(Y)) if censored is None else modelled)


def test_r2_is_refused_where_there_is_no_mean():
    m = cj.Model()
    m.observe("y", cj.Cauchy(m.param("b", cj.Normal(0, 1)) * X, 1), Y)
    with pytest.raises(cj.ConjugoError, match="no R²"):
        m.fit(seed=1).r2()
