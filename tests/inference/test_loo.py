"""Leave-one-out against exact answers, and the export to ArviZ."""

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo.inference.loo.importance import leave_out, smoothed

Y = np.random.default_rng(0).normal(1, 1, 25)


def normal_mean(y, **options):
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(0, 1)), 1), y, **options)
    return m


def exact_rows(y):
    return stats.norm.logpdf(y, (y.sum() - y) / len(y), np.sqrt(1 + 1 / len(y)))


def assert_exact(found, y):
    """A row's Monte Carlo error is about sd(log likelihood) / sqrt(draws); the bound is 6 of those."""
    errors = np.hypot(y - y.sum() / (len(y) + 1), 0.3) / np.sqrt((len(y) + 1) * 4000)
    assert (abs(found - exact_rows(y)) < 6 * errors).all()


def test_against_exact_leave_one_out():
    found = normal_mean(Y).fit(seed=1).loo()
    assert_exact(found.pointwise, Y)
    assert found.elpd == pytest.approx(found.pointwise.sum())
    assert found.se == pytest.approx(np.sqrt(25 * found.pointwise.var()))
    fitted = stats.norm.logpdf(Y, Y.sum() / 26, np.sqrt(1 + 1 / 26)).sum()
    assert found.p == pytest.approx(fitted - exact_rows(Y).sum(), rel=0.12)  # 5 errors of a variance
    assert found.problems == [] and (found.pareto_k < 0.7).all() and "25 rows" in repr(found)


def test_missing_rows_are_left_out_and_responses_joined():
    m = cj.Model()
    mu = m.param("mu", cj.Normal(0, 1))
    m.observe("a", cj.Normal(mu, 1), np.r_[Y[:3], np.nan, Y[3:12]])
    m.observe("b", cj.Normal(mu, 1), Y[12:24].reshape(3, 4))
    m.observe("c", cj.Normal(mu, 1), Y[24])
    m.observe("d", cj.Normal(mu, 1), [np.nan])
    assert_exact(m.fit(seed=1).loo().pointwise, Y)


def test_a_weight_counts_as_copies_of_a_row():
    weights = np.arange(25) % 3
    weighted, copied = normal_mean(Y, weights=weights), normal_mean(np.repeat(Y, weights))
    first, second = weighted.fit(seed=1).loo(), copied.fit(seed=1).loo()
    assert [first.elpd, first.se, first.p] == pytest.approx([second.elpd, second.se, second.p])


def test_rows_taken_in_blocks_keep_their_own_likelihoods():
    """So many draws do not fit in one block. The ratios vary little, so smoothing them changes little."""
    generator, m, size = np.random.default_rng(1), cj.Model(), 240
    g, x, y = np.arange(size) % 4, generator.normal(size=(size, 2)), generator.normal(0, 2, size)
    group, inputs = m.group("g", g), m.data("x", x)
    line = m.param("a", cj.Normal(0, 1), dims="g")[group] + inputs @ m.param("b", cj.Normal(0, 1), shape=2)
    m.observe("y", cj.Normal(line - line.mean() + cj.cumsum(line) / size, 2), np.r_[np.nan, y[1:]])
    m.observe("k", cj.Categorical(logit=line[:, None] * np.arange(3)), np.arange(size) % 3)
    m.observe("v", cj.MultivariateNormal(line[:, None] * inputs, cov=np.eye(2) * 9 + 1), x[::-1])
    fit = m.fit(seed=1, draws=5000)
    lines = fit["a"].draws.reshape(-1, 4)[:, g] + fit["b"].draws.reshape(-1, 2) @ x.T
    means = lines - lines.mean(1, keepdims=True) + lines.cumsum(1) / size
    logs = [
        stats.norm.logpdf(y, means, 2)[:, 1:],
        lines * (np.arange(size) % 3) - np.log(1 + np.exp(lines) + np.exp(2 * lines)),
        stats.multivariate_normal.logpdf(x[::-1] - lines[..., None] * x, cov=np.eye(2) * 9 + 1),
    ]
    expected = np.concatenate([-np.log(np.exp(-part).mean(0)) for part in logs])
    assert fit.loo().pointwise == pytest.approx(expected, abs=1e-3)


def test_an_outlier_is_named_and_then_refitted():
    y = np.r_[Y[:20], 30]
    fit = normal_mean(np.r_[np.nan, y]).fit(seed=1)
    plain, found = fit.loo(refits=0), fit.loo()
    assert "y[21]" in plain.problems[0] and "fit.loo(refits=1)" in plain.problems[0]
    assert plain.pareto_k[20] > 0.7 and not plain.refitted.any()
    assert found.problems == [] and "without each of y[21]" in repr(found)
    assert np.flatnonzero(found.refitted).tolist() == [20]
    assert found.pointwise[20] == pytest.approx(exact_rows(y)[20], rel=1e-9)


def test_a_refit_with_no_closed_form_is_bridged():
    x, y = np.r_[np.linspace(-1, 1, 12), 7], np.r_[Y[:12] - 1, 9]
    m = cj.Model()
    m.observe("y", cj.Logistic(m.param("b", cj.Normal(0, 2)) * x, 0.5), y)
    slopes = np.linspace(-8, 8, 4001)
    each = stats.logistic.pdf(y, slopes[:, None] * x, 0.5)
    others = stats.norm.pdf(slopes, 0, 2) * each[:, :-1].prod(1)
    found = m.fit(seed=1).loo()
    assert found.refitted[-1] and found.problems == []
    assert found.pointwise[-1] == pytest.approx(np.log(others @ each[:, -1] / others.sum()), abs=0.25)


def test_smoothing_many_rows_at_once_matches_one_at_a_time():
    random = np.random.default_rng(3)
    logs = -random.chisquare(1, (1000, 40)) * np.geomspace(1e-3, 300, 40)
    logs[:, 0], logs[:, 1], logs[0, 2] = 1, random.integers(2, size=1000), -np.inf
    shares = np.where(np.arange(40) % 7 == 6, 0.3, 1)
    found = smoothed(logs, shares, 0.8)
    left_out, fitted, shapes = np.array(
        [leave_out(*pair, 0.8) for pair in zip(logs.T, shares, strict=True)]
    ).T
    np.testing.assert_allclose([found.left_out, found.fitted], [left_out, fitted], atol=1e-9)
    np.testing.assert_allclose(found.pareto_k, np.where(shapes == -np.inf, 0, shapes), atol=1e-8)


@pytest.mark.parametrize("weight", [1, 0.4])
def test_many_rows_are_scored_from_fewer_draws_but_an_influential_one_is_not(weight):
    random = np.random.default_rng(4)
    x = np.r_[random.normal(size=5999), 45]
    y, m = random.normal(x), cj.Model()
    m.observe(
        "y", cj.Normal(m.param("b", cj.Normal(0, 1)) * m.data("x", x), 1), y, weights=np.full(6000, weight)
    )
    precisions = 1 + weight * (x @ x - x**2)
    exact = stats.norm.logpdf(y, x * weight * (x @ y - x * y) / precisions, np.sqrt(1 + x**2 / precisions))
    found = m.fit(seed=1).loo()
    assert 0 < found.thinning_error < 0.3 and "fewer draws" in repr(found)
    assert abs(found.elpd - weight * exact.sum()) < 5 * found.thinning_error + 0.1
    assert found.pareto_k[-1] > 0 == found.pareto_k[:-1].max()
    np.testing.assert_allclose(found.pointwise, weight * exact, atol=0.08)


@pytest.mark.parametrize("gaps", [[], [3, 4, 17]])
@pytest.mark.parametrize("dense", [False, True])
def test_a_series_is_left_out_an_element_at_a_time(dense, gaps):
    m, y, covariance = cj.Model(), Y.copy(), 0.6 ** abs(np.subtract.outer(*[np.arange(25)] * 2)) / 0.64
    y[gaps], mu = np.nan, m.param("mu", cj.Normal(0, 1))
    m.observe(
        "y", cj.MultivariateNormal(mu * np.ones(25), cov=covariance) if dense else cj.AR([0.6], 1, mu), y
    )
    seen = ~np.isnan(y)
    precision = np.linalg.inv(covariance[seen][:, seen] + 1)
    exact = stats.norm.logpdf(precision @ y[seen] / np.diag(precision), 0, np.diag(precision) ** -0.5)
    fit = m.fit(seed=1)
    np.testing.assert_allclose(fit.loo().pointwise, exact, atol=0.03)
    assert cj.compare({"series": fit, "rows": normal_mean(y).fit(seed=1)}).to_frame()["se_diff"].max() > 0


def test_identical_rows_are_scored_once():
    y = np.tile(Y, 400)
    found = normal_mean(y).fit(seed=1).loo()
    assert found.thinning_error == 0
    assert_exact(found.pointwise, y)


def test_rows_that_take_few_values():
    m, y = cj.Model(), np.array([1, 0, 1, 1, 0, 1])
    m.observe("y", cj.Bernoulli(cj.where(m.param("z", cj.Bernoulli(0.5)), 0.7, 0.4)), y)
    m.observe("constant", cj.Normal(0, 1), [0.5])
    likelihoods = stats.bernoulli.pmf(y, [[0.4], [0.7]])
    exact = np.log(likelihoods.prod(1).sum() / (likelihoods.prod(1)[:, None] / likelihoods).sum(0))
    found = m.fit(seed=1).loo()
    assert found.pointwise == pytest.approx([*exact, stats.norm.logpdf(0.5)], abs=0.03)  # 5 errors
    assert found.problems == []


def test_refusals():
    with pytest.raises(cj.ConjugoError, match="no rows"):
        normal_mean([np.nan]).fit(seed=1).loo()
    with pytest.raises(cj.ConjugoError, match="at least 100 draws"):
        normal_mean(Y).fit(seed=1, draws=5).loo()


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Glyph")
@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (("chain", "sd(a|g) km/h $x^$", "y/n", "draw"), ["$\\nothing$", "é/,]"]),
        (("~mu", "..", "posterior", "g/h"), [1.5, 2]),
    ],
)
def test_arviz_reads_the_export_whatever_the_names(names, labels):
    import arviz
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    m = cj.Model()
    group, mu = m.group(names[3], labels * 6), m.param(names[0], cj.Normal(0, 1))
    effects = m.param(names[1], cj.Normal(mu, 1), dims=names[3])
    m.observe(names[2], cj.StudentT(4, effects[group], 1), np.r_[np.nan, Y[:11]])
    fit = m.fit(seed=1, draws=400)
    exported = fit.to_arviz(log_likelihood=True)
    means = arviz.summary(exported, round_to="none")["mean"].to_numpy(float)
    assert means == pytest.approx(fit.summary()["mean"].to_numpy())
    theirs = arviz.loo(exported, pointwise=True)
    assert theirs.n_data_points == 11
    assert (theirs.elpd if hasattr(theirs, "elpd") else theirs.elpd_loo) == pytest.approx(
        fit.loo(refits=0).elpd, abs=0.01
    )
    arviz.plot_trace(exported)
    pyplot.gcf().canvas.draw()
