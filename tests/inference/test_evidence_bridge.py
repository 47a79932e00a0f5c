"""Bridge sampling: whether its error is honest, and mixtures with renumbered components."""

import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

import conjugo as cj
from conjugo.inference.evidence.bridge import bridge
from conjugo.inference.evidence.target import EvidenceDensity
from conjugo.reduce.geometry import geometry_of


def assert_calibrated(scores):
    """Their mean and their sum of squares suit standard normals, each with a false-alarm rate of 1e-4."""
    scores = np.array(scores)
    assert abs(scores.mean()) < 3.9 / math.sqrt(len(scores))
    low, high = stats.chi2.interval(1 - 1e-4, len(scores))
    assert low < scores @ scores < high


def test_the_error_covers_the_truth_over_repeated_fits():
    m = cj.Model()
    m.observe("y", cj.Poisson(m.param("rate", cj.Gamma(0.7, rate=1), shape=4)), [0, 1, 5, 0])
    truth = stats.nbinom.logpmf([0, 1, 5, 0], 0.7, 0.5).sum()
    found = [m.fit(seed=seed, draws=500).evidence("bridge") for seed in range(30)]
    assert max(one.error for one in found) < 0.01
    assert_calibrated([(one.log - truth) / one.error for one in found])


@pytest.mark.parametrize(("prior", "size"), [(cj.Cauchy(0, 1), 3), (cj.Laplace(0, 1), 12)])
def test_the_error_allows_for_autocorrelation_and_heavy_tails(prior, size, monkeypatch):
    """The target is a prior, whose integral is 1, and the draws are a slow Markov chain with that law."""
    monkeypatch.setattr("conjugo.numerics.cost.bridge_proposals", lambda *_: 4000)
    m, scores = cj.Model(), []
    m.param("a", prior, shape=size)
    target = EvidenceDensity(m.plan(reduce=False), geometry_of(m.structure), np.random.default_rng(0))
    for seed in range(60):
        generator = np.random.default_rng(seed)
        normals = generator.normal(size=(4, 1000, size))
        for at in range(1, 1000):
            normals[:, at] = 0.9 * normals[:, at - 1] + math.sqrt(0.19) * normals[:, at]
        log, error = bridge(target, target, prior.quantile(special.ndtr(normals)), [], generator)
        scores.append(log / error)
    assert_calibrated(scores)


def test_many_correlated_dimensions():
    generator, m = np.random.default_rng(0), cj.Model()
    design, y = generator.normal(size=(70, 80)), generator.normal(size=70)
    m.observe("y", cj.Normal(design @ m.param("beta", cj.Normal(0, 1), shape=80), 1), y)
    found = m.fit(seed=1).evidence("bridge")
    truth = stats.multivariate_normal.logpdf(y, cov=design @ design.T + np.eye(70))
    assert found.error < 0.01 and abs(found.log - truth) < 5 * found.error + 1e-8


ROWS = np.array([-9.3, -8.1, -8.8, 0.2, 0.9, 9.4, 8.3, 10.1])


def enumerated(centres, concentrations):
    """The evidence of a normal mixture with sd 1 and means Normal(centre, 8), summed over all labels."""
    size = len(centres)
    members = np.array(list(itertools.product(range(size), repeat=len(ROWS))))[:, :, None] == np.arange(size)
    gaps = members * (ROWS[:, None] - np.array(centres))
    counts, widths = members.sum(1), 1 + 64 * members.sum(1)
    squares = (gaps**2).sum(1) - 64 * gaps.sum(1) ** 2 / widths
    logs = -(squares + np.log(widths) + counts * math.log(2 * math.pi)) / 2
    logs += special.gammaln(counts + concentrations) - special.gammaln(concentrations)
    total = sum(concentrations)
    return special.logsumexp(logs.sum(1)) + math.lgamma(total) - math.lgamma(total + len(ROWS))


def mixture(spelling, centres, concentrations):
    m, size = cj.Model(), len(centres)
    if spelling == "scalars":
        means = [m.param(f"mu{at}", cj.Normal(centre, 8)) for at, centre in enumerate(centres)]
    else:
        prior = cj.Normal(centres if any(centres) else 0, 8)
        means = m.param("mu", prior, shape=size, ordered=spelling == "ordered")
    if size == 2:
        share = m.param("share", cj.Beta(*concentrations))
        weights = cj.stack([share, 1 - share])
    else:
        weights = m.param("weights", cj.Dirichlet(concentrations))
    if spelling == "labels":
        m.observe("y", cj.Normal(means[m.param("z", cj.Categorical(weights), shape=len(ROWS))], 1), ROWS)
    else:
        m.observe("y", cj.Mixture(weights, [cj.Normal(means[at], 1) for at in range(size)]), ROWS)
    return m


@pytest.mark.parametrize(
    ("spelling", "centres", "concentrations"),
    [
        ("vector", [0, 0, 0], [2, 2, 2]),
        ("ordered", [0, 0, 0], [2, 2, 2]),
        ("scalars", [0, 0, 0], [2, 2, 2]),
        ("labels", [0, 0, 0], [2, 2, 2]),
        ("vector", [-2, 0, 3], [2, 3, 2]),
    ],
)
def test_every_numbering_of_a_mixture_counts(spelling, centres, concentrations):
    found = mixture(spelling, centres, concentrations).fit(seed=1, chains=2, draws=2000).evidence("bridge")
    assert found.problems == [] and found.error < 0.02
    assert abs(found.log - enumerated(centres, concentrations)) < 5 * found.error


def test_two_components_with_one_weight():
    y = np.r_[np.linspace(-6, -4, 12), np.linspace(4, 6, 7)]
    found = []
    for ordered in (False, True):
        m = cj.Model()
        mu = m.param("mu", cj.Normal(0, 5), shape=2, ordered=ordered)
        sds = [m.param(name, cj.LogNormal(0, 0.3)) for name in ("first", "second")]
        share = m.param("share", cj.Beta(2, 2))
        m.observe("y", cj.Mixture([share, 1 - share], [cj.Normal(mu[at], sds[at]) for at in (0, 1)]), y)
        found.append(m.fit(seed=1).evidence())
    assert found[0].problems == found[1].problems == []
    assert abs(found[0].log - found[1].log) < 5 * math.hypot(found[0].error, found[1].error) < 0.05
