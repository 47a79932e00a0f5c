"""Phases at the mean time. The coordinates are held against the plain ones, and fits against quadrature."""

import numpy as np
import pytest
from scipy import special, stats

import conjugo as cj
from conjugo import ir
from conjugo.model import Space
from conjugo.reduce.geometry import geometry_of
from conjugo.results.convergence import convergence
from conjugo.results.findings import Kind
from support.checks import assert_chances, assert_healthy

DAYS = np.sort(np.random.default_rng(1).uniform(0, 200, 80))
Y = 0.5 * np.sin(2 * np.pi * DAYS / 11.3 + 1) + np.random.default_rng(2).normal(0, 1, len(DAYS))
GROUP = np.arange(len(DAYS)) % 3
JULIAN, YEARS = 2_459_000, 3000
NORMAL, RAYLEIGH, TURN = cj.Normal(0, 1), cj.Weibull(2, scale=np.sqrt(2)), cj.Uniform(0, 2 * np.pi)


def pair(m, u, _, a=NORMAL, b=NORMAL):
    return m.param("a", a) * cj.sin(u) + m.param("b", b) * cj.cos(u)


def one_vector(m, u, _):
    beta = m.param("beta", NORMAL, shape=2)
    return beta[1] * cj.sin(u) - beta[0] * cj.cos(u)


def design_matrix(m, u, _):
    return cj.stack([cj.cos(u), cj.sin(u)], axis=1) @ m.param("beta", NORMAL, shape=2)


def phase(m, u, _, prior=TURN):
    return m.param("amplitude", RAYLEIGH) * cj.cos(u - m.param("phase", prior))


def epoch(m, u, period):
    return m.param("amplitude", RAYLEIGH) * cj.sin(
        u - 2 * np.pi * m.param("t0", cj.Uniform(0, period)) / period
    )


def harmonics(m, u, _):
    angles = u[:, None] * np.arange(1, 3)
    return cj.sin(angles) @ m.param("a", NORMAL, shape=2) + cj.cos(angles) @ m.param("b", NORMAL, shape=2)


def pair_by_group(m, u, _):
    return m.param("a", NORMAL, shape=3)[GROUP] * cj.sin(u) + m.param("b", NORMAL, shape=3)[GROUP] * cj.cos(u)


def phase_by_group(m, u, _):
    return cj.sin(u + 2 * np.pi * m.param("phase", cj.Uniform(-0.5, 0.5), shape=3)[GROUP])


def two_phases(m, u, _):
    phases = m.param("phase", TURN, shape=2)
    return cj.sin(u + phases[1]) + cj.cos(3 * u + phases[0])


def model(signal, origin, **priors):
    m = cj.Model()
    period = m.param("period", cj.Uniform(3, 60))
    m.observe("y", cj.Normal(signal(m, 2 * np.pi * (origin + DAYS) / period, period, **priors), 1), Y)
    return m


SAME_POSTERIOR = [pair, one_vector, design_matrix, phase, epoch]
MOVED = [*SAME_POSTERIOR, harmonics, pair_by_group, phase_by_group, two_phases]


def densities(m):
    plain = Space(m.structure.parameters.values())
    centred = geometry_of(m.structure).epochs.centred(plain)

    def of(space):
        density = space.log_density(m.structure.log_joint)
        return lambda position: float(ir.evaluate([density], space.split(position))[0])

    return plain, centred, of(plain), of(centred)


@pytest.mark.parametrize("signal", MOVED)
def test_the_density_is_the_plain_one_times_the_jacobian(signal):
    plain, centred, plain_density, density = densities(model(signal, 30))

    def to_plain(rows):
        return plain.unconstrain(centred.constrain(rows), len(rows))

    for position in np.random.default_rng(3).normal(size=(4, plain.dimension)):
        steps = 1e-7 * np.eye(len(position))
        jacobian = (to_plain(position + steps) - to_plain(position - steps)) / 2e-7
        (moved,) = to_plain(position[None])
        assert not np.allclose(moved, position)
        assert density(position) == pytest.approx(
            plain_density(moved) + np.linalg.slogdet(jacobian)[1], abs=1e-4
        )
        assert centred.unconstrain(centred.constrain(position[None]), 1)[0] == pytest.approx(position)


@pytest.mark.parametrize("signal", MOVED)
def test_the_origin_of_time_leaves_no_trace(signal):
    (space, *_, near), (*_, far) = (densities(model(signal, origin)) for origin in (0, JULIAN))
    for position in np.random.default_rng(4).normal(size=(4, space.dimension)):
        assert far(position) == pytest.approx(near(position), abs=1e-5)


@pytest.mark.parametrize(
    ("signal", "priors"),
    [
        (pair, {"a": cj.Normal(1, 1)}),
        (pair, {"a": cj.Normal(0, 2)}),
        (pair, {"a": cj.StudentT(3, 0, 1e4), "b": cj.StudentT(3, 0, 1e4)}),
        (pair, {"a": cj.Uniform(-5, 5), "b": cj.Uniform(-5, 5)}),
        (phase, {"prior": cj.Uniform(0, 4)}),
        (phase, {"prior": cj.Truncated(NORMAL, 0, 2 * np.pi)}),
        (lambda m, u, _: m.param("a", NORMAL) * cj.sin(u) * (1 + m.param("b", NORMAL) * cj.cos(u)), {}),
    ],
)
def test_a_model_that_favours_some_phase_stays_as_written(signal, priors):
    assert not geometry_of(model(signal, YEARS, **priors).structure).epochs.moves


def test_a_range_just_short_of_a_turn_serves_only_a_near_origin():
    near, far = (model(phase, origin, prior=cj.Uniform(-3.14, 3.14)) for origin in (YEARS, JULIAN))
    assert geometry_of(near.structure).epochs.moves and not geometry_of(far.structure).epochs.moves


def written_twice(m, times, period):
    sin, cos = cj.sin(2 * np.pi * times / period), cj.cos(times * (2 * np.pi / period))
    m.observe("y", cj.Normal(m.param("a", NORMAL) * sin + m.param("b", NORMAL) * cos, 1), Y)
    return 1


def two_instruments(m, times, period):
    a, b = m.param("a", NORMAL), m.param("b", NORMAL)
    for name, rows in {"early": slice(30), "late": slice(30, None)}.items():
        angle = 2 * np.pi * times[rows] / period
        m.observe(name, cj.Normal(a * cj.sin(angle) + b * cj.cos(angle), 1), Y[rows])
    return 1


def two_bands(m, times, period):
    sin, cos = (wave(2 * np.pi * times / period) for wave in (cj.sin, cj.cos))
    for band in "rg":
        m.observe(
            band, cj.Normal(m.param(f"a{band}", NORMAL) * sin + m.param(f"b{band}", NORMAL) * cos, 1), Y
        )
    return 2


@pytest.mark.parametrize("observe", [written_twice, two_instruments, two_bands])
def test_a_pair_is_moved_however_its_angles_are_shared(observe):
    """Each function gives how many times it used the rows."""
    near, far = cj.Model(), cj.Model()
    for m, origin in ((near, 0), (far, JULIAN)):
        copies = observe(m, origin + DAYS, m.param("period", cj.Uniform(3, 60)))
    (space, *_, near_density), (*_, far_density) = densities(near), densities(far)
    for position in np.random.default_rng(4).normal(size=(4, space.dimension)):
        assert far_density(position) == pytest.approx(near_density(position), abs=1e-5)
    estimate = far.mle()
    assert estimate.ok and estimate.objective == pytest.approx(copies * truth()[2], abs=1e-3)


def test_a_helix_that_stays_is_not_ok_and_says_what_to_do():
    box = cj.Uniform(-5, 5)
    diagnostics = model(pair, 10 * YEARS, a=box, b=box).fit(seed=1, repair=False).diagnostics
    (finding,) = (one for one in diagnostics.findings if one.kind is Kind.UNCOVERED_MASS)
    assert finding.variables == ("period",) and "subtract their middle" in finding.text


def truth():
    """Periods, the log mass round each, the greatest likelihood, and the conditional means of a and b."""
    edges = 1 / np.linspace(1 / 3, 1 / 60, 20_001)
    periods = (edges[1:] + edges[:-1]) / 2
    angles = 2 * np.pi * DAYS / periods[:, None]
    design = np.stack([np.sin(angles), np.cos(angles)], 1)
    gram, shift, null = design @ design.swapaxes(1, 2), design @ Y, stats.norm.logpdf(Y).sum()
    shrunk, best = (np.linalg.solve(gram + k * np.eye(2), shift[..., None])[..., 0] for k in (1, 0))
    logs = null + ((shrunk * shift).sum(1) - np.linalg.slogdet(gram + np.eye(2))[1]) / 2
    return periods, logs + np.log(np.diff(edges) / 57), null + (best * shift).sum(1).max() / 2, shrunk


@pytest.mark.parametrize("signal", SAME_POSTERIOR)
def test_a_weak_cycle_on_julian_days_is_right_by_every_method(signal):
    """Each comparison is held to 5 standard errors."""
    m, (periods, logs, maximum, _) = model(signal, JULIAN), truth()
    points = [6, 11.1, 11.3, 11.5, 20]
    chances = [special.softmax(logs)[periods < point].sum() for point in points]
    assert chances[0] > 0.01 and chances[-1] < 0.99
    fit = m.fit(seed=1)
    assert_healthy(fit)
    assert_chances(fit["period"], points, chances)
    evidence, estimate = fit.evidence(), m.mle()
    assert abs(float(evidence) - special.logsumexp(logs)) < 5 * evidence.error + 1e-3 < 0.2
    assert estimate.ok and estimate.objective == pytest.approx(maximum, abs=1e-3)


def test_draws_are_reported_at_time_zero():
    m = model(pair, JULIAN)
    fit = m.fit(seed=1)
    angles = 2 * np.pi * (JULIAN + DAYS[5]) / fit["period"].draws
    fitted = fit["a"].draws * np.sin(angles) + fit["b"].draws * np.cos(angles)
    periods, logs, _, means = truth()
    near = 2 * np.pi * DAYS[5] / periods
    expected = special.softmax(logs) @ (means[:, 0] * np.sin(near) + means[:, 1] * np.cos(near))
    error = convergence(fitted[..., None]).mcse_mean[0]
    assert abs(fitted.mean() - expected) < 5 * error < abs(expected) / 2


@pytest.mark.parametrize("offset", [-0.03, 0.03, 3])
def test_the_normal_approximation_of_a_phase_goes_round_its_circle(offset):
    """The rows fit exactly, with the phase at the mean time near the end of its range or far from it."""
    m, centred = cj.Model(), DAYS - DAYS.mean()
    period, angle = m.param("period", cj.Uniform(3, 60)), 2 * np.pi * centred / 11.3 + offset
    curve = m.derive("curve", 2 * cj.sin(2 * np.pi * (YEARS + DAYS) / period + m.param("phase", TURN)))
    m.observe("y", cj.Normal(curve, 1), 2 * np.sin(angle))
    design = np.cos(angle)[:, None] * np.column_stack([centred, np.ones(len(DAYS))])
    leverages = np.diag(design @ np.linalg.pinv(design))
    row = np.argmax(leverages * (np.abs(centred) < 30))
    draws = m.mle().posterior["curve"].draws[..., row]
    assert draws.std() == pytest.approx(np.sqrt(leverages[row]), rel=0.06)


def test_a_period_is_maximised_with_the_phase_integrated_out():
    m, y = cj.Model(), Y + np.sin(2 * np.pi * DAYS / 11.3 + 1)
    period = m.param("period", cj.Uniform(10, 13))
    m.observe("y", cj.Normal(phase(m, 2 * np.pi * (JULIAN + DAYS) / period, period), 1), y)

    def marginal(period):
        covariance = np.eye(len(y)) + np.cos(2 * np.pi * np.subtract.outer(DAYS, DAYS) / period)
        return stats.multivariate_normal(cov=covariance).logpdf(y)

    periods = np.linspace(11.1, 11.5, 81)
    logs, estimate = list(map(marginal, periods)), m.empirical_bayes(hyper=["period"])
    assert estimate.ok and estimate["period"] == pytest.approx(periods[np.argmax(logs)], abs=0.005)
    assert estimate.objective == pytest.approx(max(logs), abs=0.1)


@pytest.mark.parametrize("signal", [pair, phase])
def test_the_normal_approximation_is_made_at_the_mean_time(signal):
    periods, logs, *_ = truth()
    near = np.abs(periods - 11.3) < 0.5
    sd = np.sqrt(np.cov(periods[near], aweights=special.softmax(logs[near]), ddof=0))
    found = model(signal, JULIAN).fit(sampler="laplace", seed=1)["period"]
    assert 0.6 * sd < found.sd() < 1.2 * sd  # the curvature at a weak peak makes it look narrower
