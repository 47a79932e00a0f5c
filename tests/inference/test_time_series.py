import itertools

import numpy as np
import pytest
from scipy import special, stats

import conjugo as cj
from conjugo import ir
from conjugo.codegen import compile_density
from conjugo.ir import markov
from support.checks import BOUND, assert_healthy
from support.posteriordb import Fields, assert_matches_reference


def garch(d):
    m = cj.Model()
    mu, alpha0 = m.param("mu", cj.Flat()), m.param("alpha0", cj.HalfFlat())
    shares = m.param("shares", cj.Dirichlet([1, 1, 1]))  # uniform on the triangle
    alpha1, beta1 = m.derive("alpha1", shares[0]), m.derive("beta1", shares[1])

    def step(variance, value):
        return alpha0 + alpha1 * (value - mu) ** 2 + beta1 * variance, variance

    m.observe("y", cj.Normal(mu, var=cj.scan(step, d.sigma1**2, d.y)[1]), d.y)
    return m


def positive_ordered(m, name, means):
    return m.param(name, cj.Truncated(cj.Normal(means, 1), low=0), ordered=True)


def two_levels(d):
    m = cj.Model()
    rows = [m.param(f"theta{row}", cj.Dirichlet([1, 1])) for row in (1, 2)]
    m.observe("y", cj.HiddenMarkov([0.5, 0.5], rows, cj.Normal(positive_ordered(m, "mu", [3, 10]), 1)), d.y)
    return m


def drives(d):
    m = cj.Model()
    rows = [m.param(f"theta{row + 1}", cj.Dirichlet(d.alpha[row])) for row in (0, 1)]
    emissions = [cj.Exponential(rate=positive_ordered(m, name, [0, 3])) for name in ("phi", "lambda")]
    m.observe("uv", cj.HiddenMarkov([0.5, 0.5], rows, *emissions), np.column_stack([d.u, d.v]))
    return m


MODELS = {
    "garch-garch11": garch,
    "hmm_example-hmm_example": two_levels,
    "bball_drive_event_0-hmm_drive_0": drives,
}


@pytest.mark.parametrize("name", MODELS)
def test_default_settings_match_the_reference(shared, name):
    folder = shared / "posteriors" / name
    fit = MODELS[name](Fields(folder)).fit(seed=1)
    assert_matches_reference(fit, folder)
    assert_healthy(fit)


def enumerate_paths(initial, transition, log_emission):
    """Every path, and its log joint density with the data."""
    length, size = log_emission.shape
    paths = np.array(list(itertools.product(range(size), repeat=length)))
    with np.errstate(divide="ignore"):
        prior = np.log(initial)[paths[:, 0]] + np.log(transition)[paths[:, :-1], paths[:, 1:]].sum(1)
    return paths, prior + log_emission[np.arange(length), paths].sum(1)


def assert_matches_enumeration(law, values, initial, transition, log_emission):
    paths, joint = enumerate_paths(initial, transition, log_emission)
    weights, visits = special.softmax(joint), np.eye(len(initial))[paths]
    assert law.logpdf(values) == pytest.approx(special.logsumexp(joint), rel=1e-12, abs=1e-12)
    np.testing.assert_allclose(
        law.state_probabilities(values), np.einsum("p,ptk->tk", weights, visits), atol=1e-9
    )
    counts = np.einsum("p,pti,ptj", weights, visits[:, :-1], visits[:, 1:])
    np.testing.assert_allclose(law.transition_counts(values), counts, atol=1e-9)
    assert joint[(paths == law.most_probable_path(values)).all(1)] == pytest.approx(joint.max())


@pytest.mark.parametrize("seed", range(60))
def test_sums_over_paths_match_enumeration(seed):
    random = np.random.default_rng(seed)
    size, length = random.integers(1, 5), random.integers(1, 7)
    rows = random.dirichlet(np.ones(size), size + 1)
    if seed % 2:  # some moves cannot happen
        rows *= (random.random(rows.shape) < 0.5) | (rows == rows.max(1, keepdims=True))
        rows /= rows.sum(1, keepdims=True)
    means = random.normal(size=(length, size) if seed % 5 == 0 else size) * [1, 15, 300][seed % 3]
    y = np.where(random.random(length) < 0.2, np.nan, random.choice(means.ravel(), length) + 1)
    emission = cj.Normal(means, 1) if seed % 4 else [cj.Normal(column, 1) for column in means.T]
    logs = np.nan_to_num(stats.norm.logpdf(y[:, None], means))
    assert_matches_enumeration(cj.HiddenMarkov(rows[0], rows[1:], emission), y, rows[0], rows[1:], logs)


START, MOVES = np.array([0.3, 0.7]), np.array([[0.9, 0.1], [0.4, 0.6]])


def test_several_measurements_a_step():
    rates, y = np.array([[1, 3], [2, 0.5]]), np.array([[1, 2], [np.nan, 0], [0.1, 4], [2, np.nan]])
    logs = np.nansum(np.log(rates) - rates * y[:, :, None], 1)
    for law in (
        cj.HiddenMarkov(START, MOVES, cj.Exponential(rate=rates[0]), cj.Exponential(rate=rates[1])),
        cj.HiddenMarkov(START, MOVES, cj.Exponential(rate=rates), time_axis=-2),
        cj.HiddenMarkov(START, MOVES, [cj.Exponential(rate=column) for column in rates.T], time_axis=-2),
    ):
        assert_matches_enumeration(law, y, START, MOVES, logs)
        assert law.draw(np.random.default_rng(0), (3, 5, 2)).shape == (3, 5, 2)


def test_multivariate_and_categorical_emissions():
    means, cov = np.array([[0, 1], [2, -1]]), np.array([[1, 0.5], [0.5, 2]])
    y = np.array([[0, 1], [np.nan, np.nan], [2, 0], [1, 1]])
    logs = np.nan_to_num(np.column_stack([stats.multivariate_normal(mean, cov).logpdf(y) for mean in means]))
    law = cj.HiddenMarkov(START, MOVES, cj.MultivariateNormal(means, cov=cov), length=4)
    assert_matches_enumeration(law, y, START, MOVES, logs)
    assert law.sample(3, seed=0).shape == (3, 4, 2)
    table = np.array([[0.5, 0.5, 0], [0.1, 0.2, 0.7]])
    with np.errstate(divide="ignore"):
        logs = np.log(table.T[[2, 0, 1]])
    assert_matches_enumeration(
        cj.HiddenMarkov(START, MOVES, cj.Categorical(table)), [2, 0, 1], START, MOVES, logs
    )


def test_leading_axes_are_separate_sequences():
    y, starts = np.random.default_rng(0).normal(size=(3, 5)), np.array([[0.5, 0.5], [1, 0], [0.1, 0.9]])
    law = cj.HiddenMarkov(starts, MOVES, cj.Normal([0, 1], 1))
    each = [
        cj.HiddenMarkov(start, MOVES, law.emission).logpdf(row) for start, row in zip(starts, y, strict=True)
    ]
    np.testing.assert_allclose(law.logpdf(y), each)
    assert law[2].logpdf(y[2]) == pytest.approx(each[2])


@pytest.mark.parametrize("moves", [np.eye(2), np.full((2, 2), 0.5)])
def test_a_long_sequence_does_not_underflow(moves):
    """With no moves, the state that is all but ruled out after the first half wins in the end."""
    y, mu = np.repeat([0.0, 50.0], [49_999, 50_001]), ir.variable("mu", (2,))
    logs = stats.norm.logpdf(y[:, None], [0, 50]) if moves[0, 1] else None
    if logs is None:
        expected, slope = np.log(0.5) + stats.norm.logpdf(y, 50).sum(), [0, (y - 50).sum()]
    else:
        expected, slope = (special.logsumexp(logs, 1) + np.log(0.5)).sum(), [0, 0]
    density = cj.HiddenMarkov([0.5, 0.5], moves, cj.Normal(mu, 1)).log_probability(y)
    value, gradient = compile_density(density, [mu]).instance()([0, 50])
    assert value == pytest.approx(expected, rel=1e-10)
    np.testing.assert_allclose(gradient, slope, rtol=1e-8, atol=1e-6)


def test_first_and_second_derivatives_match_the_scan_and_finite_differences():
    random = np.random.default_rng(1)
    theta, point = ir.variable("theta", (9,)), random.normal(size=9)
    moves = cj.softmax(theta[3:].reshape(3, 2)[:, [0, 1, 0]] * [1, 1, 0])
    y = np.where(random.random((2, 12)) < 0.2, np.nan, random.normal(size=(2, 12)))
    law = cj.HiddenMarkov(cj.softmax(theta[:3]), moves, cj.Normal(theta[:3], cj.exp(theta[4])))
    density, twin = law.log_probability(y).sum(), markov.likelihood_by_scan(*law.log_factors(y)).sum()
    run, slow = (compile_density(expr, [theta]).instance() for expr in (density, twin))
    np.testing.assert_allclose(np.hstack(run(point)), np.hstack(slow(point)), rtol=1e-10)
    direction = random.normal(size=9)
    above, below = run(point + 1e-5 * direction), run(point - 1e-5 * direction)
    assert run(point)[1] @ direction == pytest.approx((above[0] - below[0]) / 2e-5, rel=1e-6)
    curvature = compile_density(ir.gradient(density, [theta])[0] @ direction, [theta]).instance()(point)[1]
    np.testing.assert_allclose(curvature, (above[1] - below[1]) / 2e-5, rtol=1e-5, atol=1e-7)


def assert_frequencies(draws, outcomes, probabilities):
    """Within 5 standard errors: a false-alarm rate near 1e-6 for each outcome."""
    seen = (draws.reshape(-1, 1, outcomes.shape[1]) == outcomes).all(-1)
    errors = np.sqrt(probabilities * (1 - probabilities) / len(seen))
    assert (np.abs(seen.mean(0) - probabilities) <= BOUND * errors).all()


def test_draws_follow_the_density():
    law = cj.HiddenMarkov(START, MOVES, cj.Bernoulli([0.2, 0.9]), length=3)
    outcomes = np.array(list(itertools.product([0, 1], repeat=3)))
    assert_frequencies(law.sample(40_000, seed=1), outcomes, law.pdf(outcomes))


def test_states_of_a_fit_match_quadrature():
    y, m = np.array([0.2, 1.5, np.nan, 0.9]), cj.Model()
    m.observe("y", cj.HiddenMarkov(START, MOVES, cj.Normal(m.param("mu", cj.Normal(1, 1)) * [0, 1], 1)), y)
    fit = m.fit(seed=1)
    states = fit.states("y", seed=1)

    def given(mu):
        return enumerate_paths(START, MOVES, np.nan_to_num(stats.norm.logpdf(y[:, None], [0, mu])))

    paths, grid = given(0)[0], np.linspace(-6, 8, 141)
    exact = sum(np.exp(given(mu)[1]) * stats.norm.pdf(mu, 1) for mu in grid)
    exact /= exact.sum()
    # A probability has an sd of at most 0.5, and the bound is for 400 effective draws.
    assert_healthy(fit)
    np.testing.assert_allclose(states.probabilities[:, 1], exact @ paths, atol=BOUND * 0.5 / 20)
    assert states.most_probable.tolist() == paths[exact.argmax()].tolist()
    draws = fit["mu"].draws.reshape(-1, 1, 1)
    joint = given(0)[1] + np.nansum(paths * (y * draws - draws**2 / 2), -1)
    averaged = special.softmax(joint, 1).mean(0)
    np.testing.assert_allclose(states.probabilities[:, 1], averaged @ paths, atol=1e-12)
    assert states.paths.draws.shape == (4, 1000, 4)
    assert_frequencies(states.paths.draws, paths, averaged)
    filled = states.imputed.draws.reshape(-1, 4)
    noise = filled[:, 2] - draws.ravel() * states.paths.draws[..., 2].ravel()
    assert stats.kstest(noise, "norm").pvalue > 1e-6
    assert (filled[:, [0, 1, 3]] == y[[0, 1, 3]]).all()
    law = m.structure.observations[0].distribution.at_draws({"mu": np.array([0.0, 1e6])}, 2, (50,))
    assert (law.draw(np.random.default_rng(0), (2, 50)).max(1) > 1e5).tolist() == [False, True]


def test_components_of_a_mixture():
    y, m = np.array([0, 3, np.nan, 0.5]), cj.Model()
    share = m.param("share", cj.Beta(2, 2))
    m.observe("y", cj.Mixture([share, 1 - share], [cj.Normal(0, 1), cj.Normal(3, 1)]), y)
    m.observe("z", cj.Mixture([share, 1 - share], [cj.PointMass(0), cj.Normal(0, 1)]), y)
    fit = m.fit(seed=1)
    w = fit["share"].draws.reshape(-1, 1)
    expected = special.expit(np.nan_to_num(3 * y - 4.5) - special.logit(w)).mean(0)
    states = fit.states("y", seed=2)
    np.testing.assert_allclose(states.probabilities[:, 1], expected)
    assert states.most_probable.tolist() == (expected > 0.5).tolist()
    assert_frequencies(states.paths.draws[..., 3], np.array([[1]]), expected[3])
    np.testing.assert_allclose(fit.states("z").probabilities[:, 0], [1, 0, w.mean(), 0])


@pytest.mark.parametrize(
    ("arguments", "values", "message"),
    [
        ((START, MOVES.T, cj.Normal([0, 1], 1)), [0], "rows are probabilities"),
        ((START, np.eye(3), cj.Normal([0, 1], 1)), [0], "2 initial probabilities"),
        ((START, MOVES, cj.Normal([0, 1, 2], 1)), [0], "has 2 states"),
        ((START, MOVES, [cj.Normal(0, 1)]), [0], "has 2 states"),
        ((START, MOVES, [cj.Normal(0, 1), cj.Poisson(1)]), [0], "one kind"),
        ((START, MOVES, [1, 2]), [0], "proper distributions"),
        ((START, MOVES, cj.Poisson([1, 2])), [0, 1, -1], "y is -1 at row 2"),
        ((START, MOVES, cj.Normal([0, 1], 1)), [0, np.inf], "y is inf at row 1"),
        ((START, MOVES, cj.Normal([0, 1], 1)), 3, r"shape \(time\)"),
        ((START, MOVES, cj.Normal(np.zeros((3, 2)), 1)), [0, 1], r"shape \(3\)"),
        ((START, MOVES, cj.Normal(np.eye(2), 1)), np.zeros((9, 2)), "time_axis=-2"),
        ((MOVES, MOVES, cj.Normal([0, 1], 1)), [0, 1], "too few sequences"),
    ],
)
def test_bad_input_is_named(arguments, values, message):
    with pytest.raises(cj.ConjugoError, match=message):
        cj.Model().observe("y", cj.HiddenMarkov(*arguments), values)
