import numpy as np
import pytest
from scipy import special, stats

from conjugo.numerics.quadrature import Panels, log_integrate

SCAN = np.linspace(-10, 10, 81)
KNOTS = np.arange(81) % 8 == 0


def integrate(function, count=1, noise=0.0):
    def integrand(problems, places):
        return function(problems, places), noise

    return log_integrate(integrand, count, SCAN, KNOTS, tolerance=1e-10, most_panels=500)


def test_pairs_of_peaks_of_any_width_and_height():
    random = np.random.default_rng(1)
    centres, sds = random.uniform([-7, 2], [-2, 7], (200, 2)), 10 ** random.uniform(-4, -0.5, (200, 1))
    log_masses = random.normal(0, 3, (200, 2)) + random.normal(0, 1000, (200, 1))

    def mixture(problems, places):
        logs = stats.norm.logpdf(places[..., None], centres[problems], sds[problems])
        return special.logsumexp(logs + log_masses[problems], axis=-1)

    found = integrate(mixture, 200)
    assert found.logs == pytest.approx(special.logsumexp(log_masses, axis=1), abs=1e-9)
    assert found.errors.max() < 2e-10


def test_an_edge_between_the_points_of_the_scan():
    found = integrate(lambda _, x: np.where(x > 0.1234, -x, -np.inf))
    assert np.exp(found.logs[0]) == pytest.approx(np.exp(-0.1234) - np.exp(-10), rel=1e-9)


def test_noise_is_reported_and_not_chased():
    def rough(_, x):
        return -(x**2) / 2 + 1e-4 * np.sin(1e9 * x)

    found = integrate(rough, noise=1e-4)
    assert found.noise[0] == pytest.approx(1e-4)
    assert found.logs[0] == pytest.approx(np.log(2 * np.pi) / 2, abs=1e-4)
    assert len(found.panels.starts) < 30


def test_running_integrals_keep_their_digits_in_both_tails():
    knots = np.linspace(-14, 14, 113)
    panels = Panels(knots[:-1], knots[1:])
    below, above = panels.running_integrals(stats.norm.pdf(panels.nodes))
    inner = np.abs(panels.nodes) < 11
    assert below[inner] == pytest.approx(special.ndtr(panels.nodes[inner]), rel=1e-10, abs=0)
    assert above[inner] == pytest.approx(special.ndtr(-panels.nodes[inner]), rel=1e-10, abs=0)
