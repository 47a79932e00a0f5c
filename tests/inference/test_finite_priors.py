"""Priors on a list of values, and estimates that stay in a prior's support, against sums written out."""

import itertools

import numpy as np
import pytest
from scipy import integrate, stats

import conjugo as cj
from conjugo.reduce.discrete.positions import as_written, by_positions
from support.checks import assert_healthy

Y = np.array([1.4, 1.6, 0.3, 1.8, 1.1])
GAPS = cj.Mixture([0.5, 0.5], [cj.Uniform(0, 1), cj.Uniform(2, 3)])


def located(prior, y=Y, sd=1.0, **options):
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("a", prior, **options), sd), y)
    return m


def likelihood(values, y=Y, sd=1.0):
    return stats.norm.pdf(y, np.array(values)[:, None], sd).prod(1)


def near(draws, truth):
    """Within 5 standard errors, taken from 40 batch means: a false alarm in about 1e-5 of runs."""
    means = np.reshape(draws, (40, -1)).mean(1)
    return abs(means.mean() - truth) < 5 * means.std(ddof=1) / np.sqrt(40)


@pytest.mark.parametrize("seed", range(6))
def test_any_list_of_values_gives_the_sum_written_out(seed):
    random = np.random.default_rng(seed)
    values = random.choice(random.normal(0.5, 2, 5).round(seed % 3), 7)  # unsorted, with repeats
    p, distinct = random.dirichlet(np.ones(7)), np.unique(values)
    m, weights = located(cj.Finite(values, p)), p * likelihood(values)
    fit, chances = m.fit(seed=1), weights / weights.sum()
    merged = np.array([chances[values == value].sum() for value in distinct])
    assert fit.plan.exact == ["a"]
    assert fit["a"].exact.pdf(distinct) == pytest.approx(merged, abs=1e-12)
    assert fit.evidence().log == pytest.approx(np.log(weights.sum()))
    assert fit.predict(1)["y"].exact.pdf(0.7) == pytest.approx(chances @ stats.norm.pdf(0.7, values))
    assert np.isin(fit["a"].draws, values).all()
    assert m.mle()["a"] == values[likelihood(values).argmax()]
    assert m.map()["a"] == m.empirical_bayes()["a"] == distinct[merged.argmax()]


@pytest.mark.parametrize(
    ("prior", "values", "p"),
    [
        (cj.Finite([2.5, -1, 0.5]), [2.5, -1, 0.5], [1, 1, 1]),
        (cj.Finite([1, 10**12, -3]), [1, 1e12, -3], [1, 1, 1]),
        (cj.Finite([0.5, 1.25, 2.5], [0.5, 0, 0.5]), [0.5, 2.5], [1, 1]),
        (cj.Truncated(cj.Finite([2.5, -1, 0.5, 1.3]), high=1.2), [-1, 0.5], [1, 1]),
        (cj.Mixture([0.8, 0.2], [cj.Finite([0.5, 2.6]), cj.PointMass(0.7)]), [0.5, 2.6, 0.7], [2, 2, 1]),
    ],
)
def test_priors_made_of_separate_points(prior, values, p):
    m, weights = located(prior), np.array(p) / sum(p) * likelihood(values)
    assert m.fit(seed=1)["a"].mean() == pytest.approx(weights @ values / weights.sum())
    assert m.fit(seed=1).evidence().log == pytest.approx(np.log(weights.sum()))
    assert m.mle()["a"] == values[likelihood(values).argmax()]


def test_each_element_of_a_long_vector_is_exact_and_grows_with_new_groups(tmp_path):
    values, p, y = np.array([1.5, -0.25, 0.1]), np.array([0.2, 0.3, 0.5]), np.linspace(-2, 3, 60)
    m = cj.Model()
    g = m.group("g", np.repeat(np.arange(60), 2))
    m.observe("y", cj.Normal(m.param("a", cj.Finite(values, p), dims="g")[g], 1), np.repeat(y, 2))
    weights = p * stats.norm.pdf(y[:, None], values) ** 2
    m.fit(seed=1).save(tmp_path / "fit.nc")
    fit = cj.load(tmp_path / "fit.nc")
    assert fit["a"].mean() == pytest.approx(weights @ values / weights.sum(1))
    assert np.array_equal(m.map()["a"], values[weights.argmax(1)])
    assert near(fit.predict({"g": [99]}, seed=1)["y"].draws, p @ values)
    new = p * stats.norm.pdf(2, values)
    assert fit.update({"g": [99], "y": [2]})["a"][99].mean() == pytest.approx(new @ values / new.sum())


def test_several_grids_are_estimated_jointly():
    means, sds, y = [0.1, 0.9, 1.0, 1.1, 2.2], [0.05, 0.6, 0.8, 1.1], np.array([0.1, 0.255])
    m = cj.Model()
    mean, sd = m.param("mean", cj.Finite(means)), m.param("sd", cj.Finite(sds))
    m.derive("ratio", mean / sd)
    m.observe("y", cj.Normal(mean, sd), y)
    pairs = np.array(list(itertools.product(means, sds)))
    weights = np.array([stats.norm.pdf(y, *pair).prod() for pair in pairs])
    found, best = m.mle(), pairs[weights.argmax()]
    assert (found["mean"], found["sd"], found["ratio"]) == (*best, best[0] / best[1])
    assert m.fit()["sd"].mode() != best[1]  # so the marginal modes would be wrong
    assert m.fit()["ratio"].mean() == pytest.approx(weights @ (pairs[:, 0] / pairs[:, 1]) / weights.sum())


@pytest.mark.parametrize("options", [{}, {"sampler": "gibbs"}, {"reduce": False}])
def test_a_grid_beside_a_continuous_unknown(options, tmp_path):
    values, p = np.array([1.75, -0.5, 0.8]), np.array([0.5, 0.3, 0.2])
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("a", cj.Finite(values, p)), m.param("s", cj.HalfNormal(1))), Y)
    weights = p * integrate.quad_vec(lambda s: likelihood(values, sd=s) * stats.halfnorm.pdf(s), 1e-3, 9)[0]
    m.fit(seed=1, **options).save(tmp_path / "fit.nc")
    fit = cj.load(tmp_path / "fit.nc")
    assert_healthy(fit)
    assert near(fit["a"].draws, weights @ values / weights.sum())
    assert fit.evidence().log == pytest.approx(np.log(weights.sum()), abs=1e-4)
    summaries = [fit["a"].mode(), *fit["a"].quantile(np.linspace(0, 1, 4001)), *np.ravel(fit["a"].hpd())]
    assert np.isin(summaries, values).all()
    for found in (m.mle(), m.map(), m.empirical_bayes(), m.map2()):
        assert np.isin([found["a"], *found.interval("a")], values).all()


def test_a_grid_of_scales_over_a_conjugate_mean_is_exact():
    sds, m = np.array([2.5, 0.3, 0.7]), cj.Model()
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(0, 2)), m.param("s", cj.Finite(sds))), Y)
    weights = np.array([stats.multivariate_normal.pdf(Y, cov=4 + sd**2 * np.eye(5)) for sd in sds])
    means = Y.sum() / (5 + sds**2 / 4)
    assert m.fit()["s"].mean() == pytest.approx(weights @ sds / weights.sum())
    assert near(m.fit(seed=1)["mu"].draws, weights @ means / weights.sum())
    assert m.mle(fixed={"s": 0.7}).se["mu"] == pytest.approx(0.7 / np.sqrt(5))
    with pytest.raises(cj.ConjugoError, match=r"s cannot be fixed at 0\.5: it must be one of"):
        m.mle(fixed={"s": 0.5})


def test_unknown_probabilities_of_unsorted_values():
    y, m = np.repeat([2.5, -1.5], [30, 10]), cj.Model()
    p = m.param("p", cj.Dirichlet([1, 1]))
    m.observe("y", cj.Normal(m.param("a", cj.Finite([2.5, -1.5], p), shape=40), 0.1), y)
    for found in (m.mle(), m.em()):
        assert found["p"] == pytest.approx([0.75, 0.25], abs=1e-6) and np.array_equal(found["a"], y)
    assert near(m.fit(seed=1)["p"].draws[..., 0], 31 / 42)


def test_a_grid_that_only_a_prior_reads_has_no_maximum_likelihood_estimate():
    m = cj.Model()
    effects = m.param("a", cj.Normal(0, m.param("tau", cj.Finite([0.1, 1.1, 9.5]))), shape=5)
    m.observe("y", cj.Normal(effects, 0.2), Y)
    assert m.mle().left_out == ["tau"] and m.empirical_bayes()["tau"] == 1.1


def test_bad_lists_are_refused():
    m = cj.Model()
    with pytest.raises(cj.ConjugoError, match="must be finite"):
        cj.Finite([1, np.nan])
    with pytest.raises(cj.ConjugoError, match="must be numbers, but depend on a"):
        cj.Finite(m.param("a", cj.Normal(0, 1), shape=2))
    with pytest.raises(cj.ConjugoError, match=r"one of \[0\.5, 1\.5\]"):
        m.observe("y", cj.Finite([0.5, 1.5]), [0.5, 1.0])


@pytest.mark.parametrize(("centre", "best"), [(1.4, 1), (1.6, 2), (2.4, 2.4), (0.9, 0.9)])
def test_no_estimate_falls_in_a_gap(centre, best):
    m = located(GAPS, [centre])
    for found in (m.mle(), m.map(), m.empirical_bayes()):
        assert found["a"] == pytest.approx(best) and found.ok == (centre == best)
        assert not any(1 < end < 2 for end in found.interval("a"))
    assert m.map().objective == pytest.approx(stats.norm.logpdf(centre, best) + np.log(0.5))


def test_elements_choose_their_own_side_of_a_gap():
    assert located(GAPS, [1.2, 2.5, 0.4], shape=3).mle()["a"] == pytest.approx([1, 2.5, 0.4])
    with pytest.raises(cj.ConjugoError, match="a has gaps"):
        located(GAPS, np.ones(20), shape=20).mle()
    with pytest.raises(cj.ConjugoError, match="point mass beside a density"):
        located(cj.Mixture([0.5, 0.5], [cj.PointMass(0), cj.Normal(0, 1)])).map()


def test_each_element_keeps_to_its_own_limits():
    low, high = np.array([0, 1, 0.5, 1, -5]), np.array([1.5, 1.7, 9, 9, 1.6])
    found = located(cj.Uniform(low, high)).mle()
    first, last = np.delete(found.interval("a"), 2, axis=1)
    assert (first >= np.delete(low, 2)).all() and (last <= np.delete(high, 2)).all()
    assert found["a"][2] == 0.5 and np.isnan(found.se["a"][2]) and found.boundary == ["a"]


def test_the_interval_of_a_variance_in_a_matrix_is_positive():
    m, rows = cj.Model(), np.random.default_rng(1).normal(size=(4, 2))
    m.observe("y", cj.MultivariateNormal(np.zeros(2), m.param("S", cj.InverseWishart(4, np.eye(2)))), rows)
    assert (np.diag(m.mle().interval("S")[0]) > 0).all()


def test_ordered_values_and_limits_that_are_unknown():
    found = located(cj.Uniform(0, 1.5), ordered=True, shape=5).mle()
    assert found["a"] == pytest.approx([1.1, 1.1, 1.1, 1.45, 1.45], abs=1e-4)  # pooled adjacent violators
    m = cj.Model()
    top = m.param("top", cj.Uniform(0, 5))
    m.observe("y", cj.Normal(cj.stack([top, m.param("a", cj.Uniform(0, top))]), 1), [1, 2])
    found = m.mle()
    assert found["a"] <= found["top"] == pytest.approx(1.5, abs=1e-4)
    assert not any(end < 0 or end > 5 for end in found.interval("a"))


def test_an_integrated_unknown_is_not_reported_in_a_gap():
    found = located(GAPS, [1.45]).empirical_bayes(hyper=[])
    assert 1 < found.posterior["a"].mean() < 2 and not 1 < found["a"] < 2


def test_truncations_and_mixtures_of_a_list_know_all_its_values():
    assert cj.Truncated(cj.Finite([2.5, 0.5, 1.5]), high=2).mean() == pytest.approx(1)
    mixed = cj.Mixture([0.5, 0.5], [cj.Finite([0.5, 1.5]), cj.PointMass(3)])
    assert mixed.hpd(0.99) == [(0.5, 0.5), (1.5, 1.5), (3, 3)]
    beside = cj.Mixture([0.5, 0.5], [cj.Finite([0.5, 1.5]), cj.Normal(0, 1)])
    assert beside.pdf([0.5, 1]) == pytest.approx([0.25, stats.norm.pdf(1) / 2])


@pytest.mark.parametrize("name", ["b", "sd(x|g)", "b'"])
def test_a_position_is_reported_by_the_name_of_its_unknown(name):
    m = cj.Model()
    m.param(name, cj.Finite([0.1, 0.5], [0.5, 0.5]))
    (position,) = by_positions(m.structure).parameters
    assert position != name == as_written(position) == as_written(name)


def test_a_refusal_and_em_name_the_unknown_as_it_was_written():
    m = cj.Model()
    b = m.param("b", cj.Finite([0.1, 0.5], [0.5, 0.5]))
    m.observe("y", cj.Normal(b, m.param("s", cj.HalfNormal(1))), [0.2, 0.45])
    with pytest.raises(cj.ConjugoError, match=r"^b is discrete"):
        m.fit(sampler="laplace")
    assert "E step: b." in str(m.em())
