"""Samplers that cross between modes, on a mixture of normals. Each share is held to 5 standard errors."""

import numpy as np
import pytest
from scipy import special, stats

from conjugo.engines import PythonTarget, sample
from conjugo.engines.jumps import Jumps
from conjugo.engines.population import sample_population
from conjugo.numerics.mixture import StudentMixture
from conjugo.numerics.modes import Mode
from conjugo.numerics.normal import NormalFit
from conjugo.results.convergence import convergence

WEIGHTS, CENTRES, SDS = np.array([0.7, 0.3]), np.array([[0.0, 0.0], [40.0, -9.0]]), np.array([1.0, 0.6])


def parts(points):
    return np.log(WEIGHTS) + stats.norm.logpdf(points[..., None, :], CENTRES, SDS[:, None]).sum(-1)


def density(points):
    return special.logsumexp(parts(points), -1)


def misleading_modes():
    """Off centre, of the wrong widths and with the weights reversed, none of which may bias the draws."""
    widths = np.array([[3.0, 0.3], [0.1, 2.0]])
    return [
        Mode(centre, height, sd, NormalFit.diagonal(centre, sd))
        for centre, height, sd in zip(CENTRES + 0.5, (-4.0, 0.0), widths, strict=True)
    ]


def assert_right(draws):
    points = np.array([-1.5, 0, 1, 20, 39.5, 40.5])
    chances = stats.norm.cdf(points[:, None], CENTRES[:, 0], SDS) @ WEIGHTS
    below = (draws[..., :1] < points).astype(float)
    effective = convergence(below).ess_bulk
    assert effective.min() > 500
    assert np.all(np.abs(below.mean((0, 1)) - chances) < 5 * np.sqrt(chances * (1 - chances) / effective))


def test_the_mixture_has_the_density_and_draws_of_its_components():
    mixture = StudentMixture.over(misleading_modes())
    twins = [
        stats.multivariate_t(centre, root @ root.T, df=5)
        for centre, root in zip(mixture.centres, mixture.roots, strict=True)
    ]
    points = mixture.sample(5000, np.random.default_rng(1))
    expected = np.log(mixture.weights @ [twin.pdf(points) for twin in twins])
    assert mixture.log_density(points) == pytest.approx(expected, abs=1e-10)
    margin = stats.t(5, mixture.centres[:, 0], mixture.roots[:, 0, 0])
    assert stats.kstest(points[:, 0], lambda x: margin.cdf(x[:, None]) @ mixture.weights).pvalue > 1e-6


def test_walkers_correct_a_poor_first_mixture():
    run = sample_population(density, misleading_modes(), chains=4, draws=5000, seed=np.random.SeedSequence(1))
    assert_right(run.positions)
    assert run.extend(100).positions.shape == (4, 5100, 2)


def test_inexact_jumps_keep_the_target():
    def terms(x):
        return WEIGHTS / SDS**2 * np.exp(-((x - CENTRES) ** 2).sum(1) / (2 * SDS**2)) + 1e-300

    def gradient(x):
        return terms(x) / terms(x).sum() / SDS**2 @ (CENTRES - x)

    target = PythonTarget(lambda x: np.log(terms(x).sum()), gradient, dimension=2)
    jumps = Jumps([np.array([[40.3, -9.0], [39.5, -8.8]])])
    assert_right(sample(target, draws=1000, seed=1, starts=np.zeros((4, 2)), jumps=jumps).positions)
