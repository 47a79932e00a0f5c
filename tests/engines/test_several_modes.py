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
    assert not run.uncovered
    assert run.extend(100).positions.shape == (4, 5100, 2)


def test_a_helix_that_the_mixture_cannot_follow_is_reported():
    def helix(points):
        x, a, b = points.T
        return -(x**2 + ((a - np.cos(40 * x)) / 0.1) ** 2 + ((b - np.sin(40 * x)) / 0.1) ** 2) / 2

    top, sd = np.array([0.0, 1, 0]), np.array([0.0025, 0.1, 0.1])
    modes = [Mode(top, 0.0, sd, NormalFit.diagonal(top, sd))]
    run = sample_population(helix, modes, chains=4, draws=1000, seed=np.random.SeedSequence(1))
    assert run.uncovered and run.extend(100).uncovered


def test_refits_leave_a_light_component_near_its_first_shape():
    first = free = anchored = StudentMixture.over(misleading_modes())
    points = np.vstack([np.random.default_rng(1).normal(size=(500, 2)), np.tile(first.centres[1], (5, 1))])
    for _ in range(20):
        free, anchored = free.refitted(points), anchored.refitted(points, first)
    assert (
        free.log_volumes[1] < first.log_volumes[1] - 3 and anchored.log_volumes[1] > first.log_volumes[1] - 1
    )
    assert anchored.log_volumes[0] == pytest.approx(free.log_volumes[0], abs=0.3)


def test_inexact_jumps_keep_the_target():
    def terms(x):
        return WEIGHTS / SDS**2 * np.exp(-((x - CENTRES) ** 2).sum(1) / (2 * SDS**2)) + 1e-300

    def gradient(x):
        return terms(x) / terms(x).sum() / SDS**2 @ (CENTRES - x)

    target = PythonTarget(lambda x: np.log(terms(x).sum()), gradient, dimension=2)
    jumps = Jumps([np.array([[40.3, -9.0], [39.5, -8.8]])])
    assert_right(sample(target, draws=1000, seed=1, starts=np.zeros((4, 2)), jumps=jumps).positions)
